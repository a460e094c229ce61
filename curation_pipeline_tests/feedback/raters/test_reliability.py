"""Which simulated raters are found not to look."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters
from curation_pipeline_tests.feedback.kinds.scales import SCALES
from curation_pipeline_tests.feedback.raters.simulated import singles, votes


@pytest.mark.parametrize("kind", ["rating", "pair", "class"])
def test_raters_who_do_not_look_are_found_and_honest_ones_are_not(kind):
    """Rater 0 answers at random, and rater 1 always the same."""
    rng = np.random.default_rng(0)
    truth, rater = rng.normal(size=80), np.repeat(np.arange(20), 80)
    item, bias = np.tile(np.arange(80), 20), rng.normal(0, 0.5, 20)
    seen = np.where(rater == 0, rng.normal(size=1600), truth[item] + rng.normal(0, 0.7, 1600))
    if kind == "pair":
        other = (item + rng.integers(1, 80, 1600)) % 80
        won = np.where(rater == 1, 1.0, seen > np.where(rater == 0, 0, truth[other]))
        standing = judge_raters(votes(np.column_stack([item, other]), won, rater))
        assert standing.left_share[1] == 1
    else:
        stars = np.where(rater == 1, 2, SCALES["stars"](seen + bias[rater] * (kind == "rating")))
        standing = judge_raters(singles(kind, item, stars, rater))
        assert kind == "class" or np.corrcoef(standing.bias[2:], bias[2:])[0, 1] > 0.9
    assert np.flatnonzero(standing.blind >= UNRELIABLE_THRESHOLD).tolist() == [0, 1]
    assert roc_auc_score(np.arange(20) > 1, np.nan_to_num(standing.agreement)) == 1


def test_no_one_is_blamed_for_a_file_that_names_the_winner_first_or_where_no_one_agrees():
    rng = np.random.default_rng(0)
    truth, rater = rng.normal(size=40), np.repeat(np.arange(10), 60)
    pairs = np.array([rng.choice(40, 2, replace=False) for _ in range(600)])
    pairs = np.take_along_axis(pairs, np.argsort(-truth[pairs] + rng.normal(0, 0.5, (600, 2))), 1)
    assert judge_raters(votes(pairs, np.ones(600), rater)).blind.max() < 0.5
    assert np.isnan(judge_raters(singles("rating", pairs[:, 0], rng.normal(size=600), rater)).blind).all()
