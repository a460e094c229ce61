import shutil

import pytest


@pytest.fixture
def keep(rated):
    shutil.copy(rated.photos / "s0_1.png", rated.photos / "copy.png")
    rated.set(review={"duplicate_cosine": 0.99999}).run("image_scores")
    return lambda **rules: (
        rated.run("curated_images", curate=rules, evaluation={"compare": False}).table("curated_images").to_pylist()
    )


def test_each_rule(rated, keep):
    ranked = sorted(rated.rows("image_scores"), key=lambda row: -row["score"])
    assert keep(topk=7) == ranked[:7]
    assert keep(min_score=4) == [row for row in ranked if row["score"] >= 4]
    assert (len(keep()), len(keep(min_percentile=90))) == (31, 6)
    assert keep(best_per_prompt=1) == [
        next(r for r in ranked if r["prompt"] == p) for p in dict.fromkeys(r["prompt"] for r in ranked)
    ]
    assert len(keep(topk=99, drop_near_duplicates=True)) == 60
