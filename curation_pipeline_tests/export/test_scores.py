"""`curation score`, on files outside a run."""

import pyarrow.parquet as pq
import pytest


def test_score_gives_the_pipelines_scores_and_lists_what_it_cannot_read(mixed, tmp_path):
    (tmp_path / "bad.png").touch()
    mixed.cli("score", mixed.photos, tmp_path / "bad.png", "-o", tmp_path / "scores.parquet")
    *rows, bad = sorted(pq.read_table(tmp_path / "scores.parquet").to_pylist(), key=lambda row: bool(row["reason"]))
    expected = {(row["path"], row["aspect"]): row["score"] for row in mixed.rows("image_scores")}
    assert {(row["path"], row["aspect"]): row["score"] for row in rows} == pytest.approx(expected, abs=0.02)
    assert (bad["path"], bad["reason"]) == ("bad.png", "the file is empty")
    assert len(mixed.cli("score", mixed.photos / "s0_0.png", "--aspect", "tone").stdout.splitlines()) == 2
