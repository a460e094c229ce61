"""The built-in formats, each on a file in its own shape."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from curation_pipeline_tests.feedback.folder import judgements_of
from curation_pipeline_tests.support.projects import Sandbox, encoded, picture, rotated

NAMES = ["0.jpg", "1.jpg", "2.jpg"]


@pytest.fixture
def box(tmp_path):
    box = Sandbox(tmp_path, "hf:unused")
    for number, name in enumerate(NAMES):
        picture(number).save(box.photos / name)
    return box


def read(box, **entry):
    return judgements_of(box.set(feedback=[entry]).root)


@pytest.mark.parametrize(
    ("format", "records", "expected"),
    [
        (
            "hpd_v1",
            [{"file_path": NAMES, "human_preference": 2, "user_hash": "u"}],
            {"kind": "choice", "target": [0, 0, 1], "rater": "u"},
        ),
        ("hpd_v2", [{"file_path": NAMES[:2], "human_preference": [0, 1]}], {"kind": "pair", "target": [0, 1]}),
        (
            "hpd_v2",
            [{"image_path": NAMES, "rank": [2, 0, 1], "raw_annotations": [{"rank": [0, 1, 2]}]}],
            {"kind": "ranking", "target": [2, 0, 1]},
        ),
        ("hpd_v3", [{"path1": "0.jpg", "path2": "1.jpg", "choice_dist": None, "confidence": None}], {"target": [1, 0]}),
        (
            "hpd_v3",
            [{"path1": "0.jpg", "path2": "1.jpg", "choice_dist": [6, 2], "confidence": 0.9}],
            {"target": [0.75, 0.25]},
        ),
        (
            "imagereward",
            [{"id": "1", "generations": NAMES, "ranking": [1, 4, 4]}],
            {"kind": "ranking", "target": [1, 4, 4]},
        ),
        (
            "imagereward",
            [
                {"prompt_id": "1", "image_path": n, "rank": r, "overall_rating": 5}
                for n, r in zip(NAMES, (3, 1, 2), strict=True)
            ],
            {"target": [3, 1, 2]},
        ),
    ],
)
def test_json_formats(box, format, records, expected):
    (box.root / "a.json").write_text(json.dumps([record | {"prompt": "a cat"} for record in records]))
    (row,) = read(box, format=format, path="a.json")
    assert {name: row[name] for name in (*expected, "status", "prompt")} == expected | {
        "status": "ok",
        "prompt": "a cat",
    }


@pytest.mark.slow
def test_pickapic_brings_its_own_images(box):
    labels = [(1, 0, True), (0.5, 0.5, True), (0, 0, False)]
    rows = [
        {
            "caption": "c",
            "jpg_0": encoded(picture(10 + n)),
            "jpg_1": encoded(picture(20 + n)),
            "label_0": float(a),
            "label_1": float(b),
            "has_label": has,
            "are_different": True,
            "user_id": 7,
        }
        for n, (a, b, has) in enumerate(labels)
    ]
    pq.write_table(pa.Table.from_pylist(rows), box.root / "votes.parquet")
    box.set(feedback=[{"format": "pickapic", "path": "*.parquet"}]).run("judgements")
    found = box.rows("judgements")
    assert [(row["status"], row["label"]) for row in found] == [("ok", "a"), ("ok", "tie"), ("unlabelled", None)]
    assert len(box.rows("raw_images")) == 3 + 6


def test_ava_is_the_mean_vote(box):
    (box.root / "AVA.txt").write_text("1 2 0 1 0 0 0 0 0 0 0 3 1 22 1396\n")
    assert read(box, format="ava", path="AVA.txt")[0]["target"] == [8]


def test_quality_tags_are_labels_and_never_prompts(box):
    (box.photos / "0.txt").write_text("1girl, best quality, sky")
    (box.photos / "1.txt").write_text("worst_quality")
    found = [(row["label"], row["prompt"], row["status"]) for row in read(box, format="quality_tags")]
    assert found == [("8.5", "1girl, sky", "ok"), ("0", None, "ok"), (None, None, "unlabelled")]
    assert [row["label"] for row in read(box, format="quality_tags", tags={"best": 9}, default_rating=5)] == [
        "9",
        "0",
        "5",
    ]


def test_a_rating_from_the_users_function(box):
    (box.root / "rate.py").write_text("def by_name(record):\n    return 6 / int(record['path'][0])\n")
    found = read(box, function="rate.py:by_name")
    assert [row["label"] for row in found] == [None, "6", "3"]
    assert "ZeroDivisionError" in found[0]["reason"]


def test_a_mask_turns_with_its_image(box):
    (box.photos / "turned.jpg").write_bytes(rotated(picture(5, size=(60, 40)), 6))
    upright = np.zeros((40, 60), bool)
    upright[:10, :20] = True
    Image.fromarray(np.rot90(upright)).save(box.root / "mask.png")
    Image.new("1", (10, 90)).save(box.root / "other.png")
    (box.root / "masks.csv").write_text("image,mask\nturned.jpg,mask.png\nturned.jpg,other.png\nturned.jpg,gone.png\n")
    rows = read(box, kind="mask", path="masks.csv")
    assert np.array_equal(Image.open(pa.BufferReader(rows[0]["attachment"])), upright)
    assert "the mask is 10 x 90" in rows[1]["reason"]
    assert "'gone.png' cannot be read" in rows[2]["reason"]
