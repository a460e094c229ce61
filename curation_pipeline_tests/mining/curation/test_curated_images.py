"""The rules of `curated_images`, on a project that is really run."""

import shutil

import pytest

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline_tests.support.projects import QUICK_TRAINING, read_rows


@pytest.fixture
def keep(rated):
    shutil.copy(rated.photos / "s0_1.png", rated.photos / "s0_1 copy.png")
    rated.set(**QUICK_TRAINING).run("curated_images")

    def keep(**rules):
        run_stages(load_config(rated.file, {"curate": rules}), ["curated_images"])
        return [row["path"] for row in rated.rows("curated_images")]

    return keep


@pytest.mark.slow
def test_each_rule_follows_the_ratings(rated, keep):
    rating = {row["image"]: float(row["rating"]) for row in read_rows(rated.root / "rating.csv")}
    rating["s0_1 copy.png"] = rating["s0_1.png"]
    ranked = sorted(rating, key=rating.get, reverse=True)

    def ratings(names):
        return [rating[name] for name in names]

    assert ratings(keep(topk=7)) == ratings(ranked[:7])
    assert [row["score"] for row in rated.rows("curated_images")] == pytest.approx(ratings(ranked[:7]))
    assert set(keep(min_score=4)) == {name for name in ranked if rating[name] >= 4}
    assert (len(keep()), len(keep(min_percentile=90))) == (31, 6)
    assert ratings(keep(best_per_prompt=1)) == sorted((max(scene.values()) for scene in rated.scenes), reverse=True)
    distinct = keep(topk=99, drop_issues=["near_duplicate"])
    picture = {
        row["path"]: row["path"] if row["cluster"] is None else row["cluster"] for row in rated.rows("image_issues")
    }
    assert len(distinct) == len({picture[name] for name in distinct}) == len(set(picture.values()))
    assert "s0_1.png" in distinct
