import shutil

import pytest
import torch
import yaml

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.errors import ConfigError, InputError
from curation_pipeline.starter import features
from curation_pipeline.starter.checking import check_project
from curation_pipeline.starter.proposal import initialise_project
from curation_pipeline_tests.images.test_sources import write_parquet
from curation_pipeline_tests.support.projects import ALL_KINDS, REPOSITORY, picture


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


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


@pytest.mark.parametrize(
    ("side", "count", "machine", "wanted"),
    [
        (48, 3, ("cpu", "avx_vnni"), (0, "auto")),
        (500, 3, ("cpu", "avx_vnni"), (1, "auto")),
        (48, 500, ("cpu", "avx_vnni"), (0, "int8")),
        (48, 500, ("cpu", "avx512_vnni"), (0, "int8")),
        (48, 500, ("cpu", "avx2"), (0, "auto")),
        (48, 500, ("cuda", "avx512_vnni"), (0, "auto")),
    ],
)
def test_features_are_proposed_for_the_images_and_the_machine(here, monkeypatch, side, count, machine, wanted):
    device, instructions = machine
    monkeypatch.setattr(features, "pick_device", lambda _: torch.device(device))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True}, raising=False)
    (here / "0.jpg").write_bytes(b"")
    for number in range(count):
        picture(number, size=(side, side)).save(here / f"a{number}.jpg")
    notes, config = initialise_project(here, here, best_features=True).notes, load_config(here)
    assert (config.detail, config.compute.precision) == wanted
    assert len(notes) == (wanted != (0, "auto"))


@pytest.mark.parametrize(
    ("column", "caption", "wanted"),
    [(None, "a cat", False), (None, "a cat, at dusk", True), ("a cat, at dusk", "a cat", True)],
)
def test_phrases_are_proposed_for_prompts_that_have_several(rated, here, column, caption, wanted):
    for file in rated.photos.glob("*.txt"):
        file.write_text(caption)
    rated.edit("rating.csv", lambda rows: [row | ({"prompt": column} if column else {}) for row in rows])
    notes = initialise_project(rated.root, here, best_features=True).notes
    assert load_config(here).phrases == any("'phrases'" in note for note in notes) == wanted


def test_columns_with_the_users_own_names(rated, here):
    rated.edit(
        "rating.csv",
        lambda rows: [
            {
                "id": n,
                "File Name": r["image"],
                "mos_quality": r["rating"],
                "std_quality": 0.5,
                "mos_align": n % 3,
                "caption": "x",
            }
            for n, r in enumerate(rows)
        ],
    )
    initialise_project(rated.root, here)
    feedback = yaml.safe_load((here / "curation.yaml").read_text())["feedback"]
    assert [(entry["aspect"], entry["columns"]) for entry in feedback] == [
        (aspect, {"image": "File Name", "rating": f"mos_{aspect}", "prompt": "caption"})
        for aspect in ("quality", "align")
    ]


def test_shards_with_labels_inside(rated, here):
    for number in range(2):
        write_parquet(
            here / "data" / f"part-{number}.parquet", sorted(rated.photos.glob("*.png"))[:4], label=[0, 1, 1, 0]
        )
    proposal = initialise_project(here / "data", here)
    assert (proposal.images, proposal.feedback[0]["columns"]["class"]) == (["data/part-*.parquet"], "label")


def test_check_lists_problems_loads_no_model_and_stores_nothing(rated):
    rated.set(encoder="hf:never/loaded")
    for path in rated.photos.glob("s[0-4]_*.png"):
        path.unlink()
    result = rated.cli("check")
    assert result.exit_code == 1
    assert "rating.csv, line 3: no image is named 's0_1.png'" in result.stdout
    assert not (rated.root / "work").exists()
    shutil.rmtree(rated.photos)
    with pytest.raises(InputError, match="matches no file"):
        rated.cli("check")
