"""A number that cannot be used never turns into a default, and an optional field never costs its record."""

from math import inf, nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation_pipeline_tests.feedback.folder import Folder

NAMES = ["0.png", "1.png", "2.png"]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, *NAMES)


@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.csv"])
def test_weights(folder, name):
    records = [{"image": "0.png", "rating": 3, "weight": weight} for weight in (None, 2.5, nan, inf, -1.0, 1e300)]
    folder.write("a.json", records)
    pq.write_table(pa.Table.from_pylist(records), folder.root / "a.parquet")
    (folder.root / "a.csv").write_text(
        "image,rating,weight\n" + "".join(f"0.png,3,{r['weight'] or ''}\n" for r in records)
    )
    rows = folder.read({"kind": "rating", "path": name})
    assert [row["weight"] for row in rows if row["status"] == "ok"] == [1, 2.5]
    assert [row["reason"].split(": ", 1)[1] for row in rows[2:]] == [
        "'weight' is not a number: 'nan'",
        "'weight' is not a number: 'inf'",
        "'weight' is negative",
        "'weight' is 1e+300, over the limit of 1e+30",
    ]


def test_a_weight_in_a_later_row_of_a_ranking(folder):
    records = [{"group": "g", "image": NAMES[n], "rank": n, "weight": weight} for n, weight in enumerate((1, nan))]
    (row,) = folder.write("a.json", records).read({"kind": "ranking", "path": "a.json"})
    assert "'weight' is not a number" in row["reason"]


def test_a_soft_label_does_not_harden(folder):
    records = [{"path1": "0.png", "path2": "1.png", "confidence": confidence} for confidence in (0.75, None, nan)]
    rows = folder.write("a.json", records).read({"format": "hpd_v3", "path": "a.json"})
    assert [row["label"] for row in rows] == ["p_a=0.75", "a", None]
    assert "'p_a' is not a number" in rows[2]["reason"]


@pytest.mark.parametrize("key", ["rank", "annotation"])
def test_hpd_v2_takes_what_it_can_of_each_raters_ranks(folder, key):
    good = {key: [0, 2, 1], "user_hash": "u"}
    given = [[good], [{key: None}, {key: [0, "x", 1]}, {key: [0]}, 7, good], {key: [[0, 2, 1]]}, None, "none", nan]
    records = [{"image_path": NAMES, key: [2, 0, 1], "raw_annotations": annotations} for annotations in given]
    rows = folder.write("test.json", records).read({"format": "hpd_v2", "path": "test.json"})
    assert {(row["status"], row["label"]) for row in rows} == {("ok", "[2, 0, 1]")}
    assert [row["other_answers"] for row in rows] == [[[0, 2, 1]]] * 3 + [[]] * 3
