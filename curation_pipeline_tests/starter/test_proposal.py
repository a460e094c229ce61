"""What `curation init` finds in a folder, and what it says of the rest."""

import json
import re
import tarfile

import pytest

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.errors import ConfigError
from curation_pipeline.starter.checking import check_project
from curation_pipeline.starter.proposal import initialise_project
from curation_pipeline_tests.images.test_sources import write_parquet
from curation_pipeline_tests.starter.label_files import rating, rows
from curation_pipeline_tests.support.projects import ALL_KINDS, REPOSITORY, picture


@pytest.mark.slow
def test_every_kind_is_recognised_and_the_proposal_checks_out(rated, here):
    rated.with_feedback(*ALL_KINDS)
    (rated.root / "notes.csv").write_text("a,b\n1,2\n")
    proposal = initialise_project(rated.root, here)
    assert (proposal.images, [entry["kind"] for entry in proposal.feedback]) == ([str(rated.photos)], sorted(ALL_KINDS))
    assert "notes.csv is left out" in proposal.notes[0]
    assert {verdict.level for verdict in check_project(load_config(here))} == {"pass"}
    assert sorted(path.name for path in here.iterdir()) == ["curation.yaml", "dagster.yaml", "workspace.yaml"]
    assert all(
        (here / name).read_text() == (REPOSITORY / name).read_text() for name in ("dagster.yaml", "workspace.yaml")
    )
    with pytest.raises(ConfigError, match="already exists"):
        initialise_project(rated.root, here)


def test_shards_with_labels_inside(rated, here):
    for number in range(2):
        write_parquet(
            here / "data" / f"part-{number}.parquet", sorted(rated.photos.glob("*.png"))[:4], label=[0, 1, 1, 0]
        )
    proposal = initialise_project(here / "data", here)
    assert (proposal.images, proposal.feedback[0]["columns"]["class"]) == (["data/part-*.parquet"], "label")


def test_rejected_assignments_are_counted(init):
    table = rows("AssignmentStatus,Input.url,Answer.q", lambda n: f"{'Approved' if n else 'Rejected'},p{n}.png,{n % 3}")
    assert "rejected assignments are used too (1 of 6)" in init({"batch.csv": table})[1]
    assert "None of 6 feedback records" in init.checked


def test_a_table_keeps_the_split_of_its_images_folders(init):
    names = [f"{folder}/p{n}.png" for n, folder in enumerate(["train", "train", "other", "test", "test", "valid"])]
    entries, _ = init({"a.csv": rows("image,rating", lambda n: f"p{n}.png,{n}")}, names)
    assert entries == [{"kind": "rating"}]
    assert "3 train, 1 val, 2 test" in init.checked


def test_exports_of_one_label_studio_project_count_once(init):
    result = [{"from_name": "q", "to_name": "image", "type": "rating", "value": {"rating": 3}}]
    tasks = [
        {"id": n, "data": {"image": f"p{n}.png"}, "annotations": [{"id": n, "completed_by": 1, "result": result}]}
        for n in range(6)
    ]
    files = {f"project-1-at-2024-0{count}-01.json": json.dumps(tasks[:count]) for count in (3, 6)}
    assert init(files)[0] == [{"format": "label_studio"}]
    assert sum(map(int, re.findall(r"(\d+) (?:train|val|test)", init.checked))) == 6


def test_caption_files_with_quality_tags(init):
    captions = {f"photos/p{n}.caption": f"a fox, {'low' if n % 2 else 'best'} quality" for n in range(6)}
    assert init(captions) == ([{"format": "quality_tags"}], "")


def test_whatever_is_passed_over_is_named(init):
    passed = ["more.zip", "paper.pdf", "README.txt", "captions/p0.txt", "old.xls", ".cache/1.png"]
    _, notes = init(dict.fromkeys(passed, "some words") | {"old.xls": b"\xd0\xcf\x11\xe0"})
    assert [name for name in passed if name.removesuffix("1.png") not in notes] == []


def test_a_table_names_the_members_of_a_tar(init, tmp_path):
    (tmp_path / "data").mkdir()
    with tarfile.open(tmp_path / "data" / "set.tar", "w") as archive:
        for number in range(6):
            picture(number).save(tmp_path / "one.png")
            archive.add(tmp_path / "one.png", f"p{number}.png")
    assert init({"labels.csv": rows("image,rating", lambda n: f"p{n}.png,{n}")}, [])[0] == [{"kind": "rating"}]


@pytest.mark.parametrize("batch", ["a batch.csv", "more.csv"])
def test_a_batch_with_one_rating_throughout_is_taken_beside_a_file_with_the_same_column(init, batch):
    first = rows("image,stars", lambda n: f"p{n}.png,{n % 5 + 1}")
    entries, notes = init({"first.csv": first, batch: rows("image,stars", lambda n: f"p{n}.png,1")})
    assert entries == [rating(rating="stars")] * 2
    assert "left out" not in notes
