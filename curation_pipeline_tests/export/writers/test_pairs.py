"""Pairs for Diffusion-DPO are confident, follow the user's labels, and are of one aspect."""

import hashlib
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.mining.curation.labels import current_consensus
from curation_pipeline_tests.support.projects import (
    QUICK_TRAINING,
    read_rows,
    write_rows,
)


def sha(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def box(ran, tmp_path):
    return ran.copy_to(tmp_path / "pets")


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


def test_images_rated_worst_are_not_kept_and_win_no_pair_although_the_model_likes_them(box, tmp_path):
    spoilt = [max(scene, key=scene.get) for scene in box.scenes[:6]]
    box.edit("rating.csv", lambda rows: [row | {"rating": 1} if row["image"] in spoilt else row for row in rows])
    for scene in box.scenes:
        for name, rating in scene.items():
            caption = (box.photos / name).with_suffix(".txt")
            caption.write_text(f"{caption.read_text()}, {'best' if rating > 3 else 'low'} quality\n")
    stages = ["raw_images", "judgements", "prompt_embeddings", "image_scores", "curated_images"]
    for more in ([], ["sample_losses", "review_queue"]):  # with an outdated consensus, and with a new one
        run_stages(box.project.config, [*stages, *more])
        work = WorkFolder(box.project.config.work_path)
        assert (current_consensus(work.latest("review_queue"), work.latest("judgements")) is not None) == bool(more)
        assert not {row["path"] for row in box.rows("curated_images")} & set(spoilt)
        shutil.rmtree(tmp_path / "pairs", ignore_errors=True)
        box.cli("export", tmp_path / "pairs" / "dpo.parquet", "--format", "pickapic")
        path = {row["image_id"]: row["path"] for row in box.rows("raw_images")}
        pairs = pq.read_table(tmp_path / "pairs" / "dpo.parquet").to_pylist()
        winners = [path[row["image_0_uid" if row["label_0"] else "image_1_uid"]] for row in pairs]
        assert len(winners) > 15
        assert not set(winners) & set(spoilt)
        assert [row["caption"] for row in pairs] == [(box.photos / w).with_suffix(".txt").read_text() for w in winners]
    liked_by_model = {row["path"] for row in box.rows("image_scores") if row["percentile"] > 50}
    assert liked_by_model >= set(spoilt)


@pytest.mark.slow
def test_a_file_of_pairs_holds_one_aspect(rated, tmp_path):
    rows = read_rows(rated.root / "rating.csv")
    write_rows(rated.root / "gloom.csv", [row | {"rating": 6 - float(row["rating"])} for row in rows])
    feedback = [*rated.settings["feedback"], {"kind": "rating", "path": "gloom.csv", "aspect": "gloom"}]
    rated.set(feedback=feedback, **QUICK_TRAINING).run("image_scores")
    for aspect, named in (("quality", None), ("gloom", "gloom")):
        rated.set(curate={"aspect": named})
        rated.cli("export", tmp_path / f"{aspect}.parquet", "--table", "image_scores", "--format", "pickapic")
        assert set(pq.read_table(tmp_path / f"{aspect}.parquet")["aspect"].to_pylist()) == {aspect}
