import hashlib
import json
import tarfile
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from curation_pipeline.core.errors import ConfigError
from curation_pipeline_tests.images.test_sources import write_tar
from curation_pipeline_tests.support.projects import ALL_KINDS, encoded, picture, read_rows


def sha(data):
    return hashlib.sha256(data).hexdigest()


def test_a_folder_that_datasets_loads_and_that_is_never_overwritten(mixed, tmp_path):
    import datasets

    mixed.cli("export", tmp_path / "kept")
    kept = mixed.rows("curated_images")
    assert {path.name: sha(path.read_bytes()) for path in tmp_path.glob("kept/*.png")} == {
        row["path"]: row["image_id"] for row in kept
    }
    loaded = datasets.load_dataset("imagefolder", data_dir=str(tmp_path / "kept"), split="train")
    assert sorted(loaded["score"]) == sorted(row["score"] for row in kept)
    with pytest.raises(ConfigError, match="already exists"):
        mixed.cli("export", tmp_path / "kept")


@pytest.mark.parametrize("table", ["curated_images", "hard_subset"])
def test_parquet_webdataset_and_folder_hold_every_row(mixed, tmp_path, table):
    import datasets

    for name in ("a.parquet", "a.tar", "a"):
        mixed.cli("export", tmp_path / name, "--table", table)
    count = len(mixed.rows(table))
    loaded = datasets.load_dataset("parquet", data_files=str(tmp_path / "a.parquet"), split="train")
    assert (len(loaded), (loaded[0].get("image") or loaded[0]["images"][0]).size) == (count, (48, 48))
    with tarfile.open(tmp_path / "a.tar") as archive:
        assert len({name.partition(".")[0] for name in archive.getnames()}) == count
    assert len((tmp_path / "a" / "metadata.jsonl").read_text().splitlines()) == count


def test_hostile_names_stay_inside_the_folder_and_formulas_stay_text(rated, tmp_path):
    names = ["../../up.png", "/abs.png", "A.png", "a.jpg"]
    write_tar(rated.root / "more.tar", {name: encoded(picture(n)) for n, name in enumerate(names)} | {"a.txt": b"=1+1"})
    rated.set(images=["photos", "more.tar"]).run("image_scores")
    rated.cli("export", tmp_path / "deep" / "er" / "out", "--table", "image_scores")
    assert len([path for path in (tmp_path / "deep" / "er" / "out").iterdir() if path.suffix in (".png", ".jpg")]) == 64
    assert not list(tmp_path.glob("deep/*.png"))
    rated.cli("export", tmp_path / "a.csv", "--table", "image_scores")
    assert [row["prompt"] for row in read_rows(tmp_path / "a.csv") if row["path"] == "a.jpg"] == ["'=1+1"]


@pytest.mark.parametrize("table", ["curated_images", "hard_subset"])
def test_pairs_are_confident_right_and_on_both_sides(mixed, tmp_path, table):
    mixed.cli("export", tmp_path / "pairs.parquet", "--table", table, "--format", "pickapic")
    brightness = {sha(path.read_bytes()): np.median(Image.open(path)) for path in mixed.photos.glob("*.png")}
    rows = pq.read_table(tmp_path / "pairs.parquet").to_pylist()
    assert {row["label_0"] for row in rows} == {0, 1}
    assert all(
        (brightness[sha(row["jpg_0"])] > brightness[sha(row["jpg_1"])]) == row["label_0"] == 1 - row["label_1"]
        for row in rows
    )


ANSWERS = {
    "rating": lambda data: {"from_name": "rating", "value": {"number": 2.5}},
    "pair": lambda data: {"from_name": "winner", "value": {"choices": ["tie"]}},
    "choice": lambda data: {"from_name": "winner", "value": {"choices": ["1"]}},
    "class": lambda data: {"from_name": "class", "value": {"choices": [data["options"][0]["value"]]}},
    "ranking": lambda data: {
        "from_name": "ranks",
        "value": {"ranker": {"ranks": [item["id"] for item in reversed(data["items"])]}},
    },
    "mask": lambda data: {"from_name": "review", "value": {"choices": ["drop"]}},
}


def answered(folder):
    tasks = [task for file in sorted(folder.glob("*.json")) for task in json.loads(file.read_text())]
    return [
        task | {"annotations": [{"completed_by": 1, "result": [ANSWERS[task["data"]["kind"]](task["data"])]}]}
        for task in tasks
    ]


def test_label_studio_answers_come_back_as_decisions_and_as_feedback(mixed, tmp_path):
    box = mixed.copy_to(tmp_path / "copy")
    box.run("review_queue", review={"threshold": 1e-30})
    box.cli("export", tmp_path / "review", "--table", "review_queue", "--format", "label_studio")
    for kind in ALL_KINDS:
        data = json.loads((tmp_path / "review" / f"{kind}.json").read_text())[0]["data"]
        used = [
            value
            for tag in ElementTree.parse(tmp_path / "review" / f"{kind}.xml").iter()
            for value in tag.attrib.values()
        ]
        assert {value[1:] for value in used if value.startswith("$")} <= set(data)
    rankings = [task["data"] for task in json.loads((tmp_path / "review" / "ranking.json").read_text())]
    for data in rankings:
        shown = [json.loads(data["was"])[int(item["title"])] for item in data["items"]]
        assert shown == sorted(shown)
    (box.root / "review_decisions.json").write_text(json.dumps(answered(tmp_path / "review")))
    box.cli("export", tmp_path / "next", "--table", "label_next", "--format", "label_studio")
    (box.root / "new.json").write_text(json.dumps(answered(tmp_path / "next")))
    box.run(
        "judgements",
        feedback=[*box.settings["feedback"], {"format": "label_studio", "path": "new.json", "aspect": "quality"}],
    )
    decided = {
        (row["kind"], row["label"][:5] if row["kind"] != "mask" else row["status"])
        for row in box.rows("judgements")
        if row["decision"] and row["kind"] != "ranking"
    }
    fixed = {row["sample_id"]: json.loads(row["label"]) for row in box.rows("judgements") if row["kind"] == "ranking"}
    for data in rankings:
        assert np.argsort(fixed[data["sample_id"]]).tolist() == np.argsort(json.loads(data["was"]))[::-1].tolist()
    assert decided == {
        ("rating", "2.5"),
        ("pair", "tie"),
        ("choice", "1"),
        ("class", "dark"),
        ("mask", "set_aside"),
    }
    new = [
        (row["image_ids"], row["label"], row["prompt"]) for row in box.rows("judgements") if row["source"] == "new.json"
    ]
    assert new == [(row["image_ids"], "2.5", row["prompt"]) for row in box.rows("label_next")]


def test_score_gives_the_pipelines_scores_and_lists_what_it_cannot_read(mixed, tmp_path):
    (tmp_path / "bad.png").touch()
    mixed.cli("score", mixed.photos, tmp_path / "bad.png", "-o", tmp_path / "scores.parquet")
    *rows, bad = sorted(pq.read_table(tmp_path / "scores.parquet").to_pylist(), key=lambda row: bool(row["reason"]))
    expected = {(row["path"], row["aspect"]): row["score"] for row in mixed.rows("image_scores")}
    assert {(row["path"], row["aspect"]): row["score"] for row in rows} == pytest.approx(expected, abs=0.02)
    assert (bad["path"], bad["reason"]) == ("bad.png", "the file is empty")
    assert len(mixed.cli("score", mixed.photos / "s0_0.png", "--aspect", "tone").stdout.splitlines()) == 2
