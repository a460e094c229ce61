"""Classes that a data set stores as numbers are read by their names."""

import json

import datasets
import pytest

from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline_tests.feedback.folder import judgements_of
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.sources import png, write_files

BY_LABEL = {"kind": "class", "columns": {"class": "label"}}


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path, "hf:unused")


def read(box, *columns, **settings):
    """Returns these columns of each judgement."""
    return [tuple(row[name] for name in columns) for row in judgements_of(box.set(**settings).root)]


def run(box, *columns, **settings):
    """Like `read`, but through the assets, which store their results and their memos."""
    box.set(**settings).run("judgements")
    return [tuple(row[name] for name in columns) for row in box.rows("judgements")]


def write_shard(path, names, labels, seed=0):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    images = [{"bytes": png(seed + number), "path": None} for number in range(len(labels))]
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict({"image": images, "label": labels}, features).to_parquet(path)


def sort_into(box, *folders):
    write_files(box.root / "data", {f"{folder}/{seed}.png": png(seed) for seed, folder in enumerate(folders)})


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.slow
def test_class_folders_through_hf_have_their_names(box, streaming):
    sort_into(box, "train/owl", "train/hen", "valid/owl", "test/hen")
    found = read(box, "split", "label", images=[{"path": "hf://data", "streaming": streaming}], feedback=[BY_LABEL])
    assert sorted(found) == [("test", "hen"), ("train", "hen"), ("train", "owl"), ("val", "owl")]


@pytest.mark.slow
def test_a_new_class_in_another_split_renames_nothing(box):
    sort_into(box, "train/owl", "train/hen", "test/owl")
    assert run(box, "label", images=[{"path": "hf://data", "split": "test"}], feedback=[BY_LABEL]) == [("owl",)]
    write_files(box.root / "data", {"train/ant/9.png": png(9)})
    for memo in (box.root / "work").rglob("*.json"):
        if "checksum" in json.loads(memo.read_text()):
            memo.unlink()  # as a new release discards the parsed feedback, and keeps the scan
    assert run(box, "label", split={"val": 0.2}) == [("owl",)]


def test_each_parquet_file_has_its_own_names(box):
    write_shard(box.root / "set" / "a.parquet", ["bad", "good"], [0, 1, -1])
    write_shard(box.root / "set" / "b.parquet", ["good"], [0], seed=5)
    assert read(box, "label", "status", images=["set/*.parquet"], feedback=[BY_LABEL]) == [
        ("bad", "ok"),
        ("good", "ok"),
        (None, "unlabelled"),
        ("good", "ok"),
    ]
    scored = read(box, "target", feedback=[BY_LABEL | {"scores": {"Bad": 0, "good": 5}, "loss": "huber"}])
    assert scored == [([0],), ([5],), ([],), ([5],)]


@pytest.mark.slow
def test_a_data_sets_card_names_its_classes(box):
    write_shard(box.root / "set" / "data" / "train-00000-of-00001.parquet", ["x", "y"], [1, 0])
    for first in ("cat", "cow"):
        label = {"name": "label", "dtype": {"class_label": {"names": {"0": first, "1": "dog"}}}}
        card = {"dataset_info": {"features": [{"name": "image", "dtype": "image"}, label]}}
        (box.root / "set" / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        assert run(box, "label", images=["hf://set"], feedback=[BY_LABEL]) == [("dog",), (first,)]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (BY_LABEL | {"class_map": "names.txt"}, [("good", []), ("bad", [])]),
        (BY_LABEL | {"where": {"label": 1}}, [("good", [])]),
        (BY_LABEL | {"scores": {"0": 3, "1": 7}}, [("0", [3]), ("1", [7])]),
        ({"kind": "rating", "columns": {"rating": "label"}}, [("0", [0]), ("1", [1])]),
    ],
)
def test_settings_that_were_written_for_the_numbers_mean_what_they_did(box, entry, expected):
    write_shard(box.root / "a.parquet", ["bad", "good"], [0, 1])
    (box.root / "names.txt").write_text("good\nbad\n")
    assert read(box, "label", "target", images=["a.parquet"], feedback=[entry]) == expected


@pytest.mark.parametrize("names", [["ant", "bee", "cow"], ["1", "2", "3"]])
@pytest.mark.slow
def test_decisions_about_the_numbers_still_hold(box, names):
    write_shard(box.root / "a.parquet", names, [0, 1, 2, 2, 1])
    (box.root / "numbers.txt").write_text("0\n1\n2\n")
    released = run(box, "sample_id", "split", images=["a.parquet"], feedback=[BY_LABEL | {"class_map": "numbers.txt"}])
    decisions = [
        {"action": "fix", "was": "0", "label": "2"},
        {"action": "drop", "was": "1"},
        {"action": "fix", "was": names[2], "label": names[0]},
        {"action": "drop", "was": "0"},  # its label has changed since
    ]
    saved = [decision | {"sample_id": sample} for decision, (sample, _) in zip(decisions, released, strict=False)]
    (box.root / "review_decisions.json").write_text(json.dumps({"decisions": saved}))
    assert run(box, "sample_id", "split", feedback=[BY_LABEL]) == released
    assert run(box, "decision", "label") == [
        ("fix", names[2]),
        ("drop", names[1]),
        ("fix", names[0]),
        (None, names[2]),
        (None, names[1]),
    ]
    shown = PipelineResults(box.project.config, latest_outputs(box.project.config)).decisions()[released[0][0]]
    assert (shown.was, shown.label) == (names[0], names[2])
