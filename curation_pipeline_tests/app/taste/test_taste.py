"""The app's quick model and its learning curve, on simulated ratings."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from curation_pipeline.app.taste.curve import learning_curve
from curation_pipeline.app.taste.features import ImageFeatures
from curation_pipeline.app.taste.head import PriorScore, Regression, TasteHead, TrainingRows


def rated(count, width, noise, seed=0):
    """Returns a regression on random features, and a noisy rating of each image that is linear in them."""
    rng = np.random.default_rng(seed)
    columns = (rng.normal(size=(count, width)) / width**0.5).astype(np.float32)
    ratings = columns @ rng.normal(size=width) + noise * rng.normal(size=count)
    rows = np.arange(count)
    regression = Regression(ImageFeatures(rows, columns, columns, width))
    return regression, TrainingRows(rows, np.full(count, -1), ratings[:, None], np.zeros(count, int), rows)


def curve_of(regression, rows):
    return learning_curve(TasteHead.fit(regression, rows), rows, np.arange(len(regression.features.ids)))


@pytest.mark.parametrize("count", [20, 200])
def test_the_head_is_ridge_regression_and_ignores_the_level_of_a_second_scale(count):
    regression, rows = rated(count, 50, 0.5)
    head, ratings = TasteHead.fit(regression, rows), rows.target[:, 0]
    ridge = Ridge(head.penalty).fit(regression.features.columns, ratings / ratings.std())
    assert head.outputs[:, 0] == pytest.approx(regression.features.columns @ ridge.coef_, abs=1e-4)
    assert regression.ridge_weights(rows, head.penalty)[:, 0] == pytest.approx(ridge.coef_, abs=1e-4)
    two = rows._replace(scale=rows.first % 2)
    harsher = two._replace(target=two.target - 3 * two.scale[:, None])
    assert TasteHead.fit(regression, harsher).outputs == pytest.approx(TasteHead.fit(regression, two).outputs, abs=1e-4)


def test_the_curve_says_whether_more_labels_help():
    assert curve_of(*rated(11, 5, 0.1)) is None
    assert curve_of(*rated(150, 100, 0.1)).verdict.startswith("More labels still help")
    flat = curve_of(*rated(600, 5, 1.0))
    assert flat.verdict.startswith("More labels have nearly stopped helping")
    # For normal variables, the share of pairs in order follows from their correlation.
    _, rows = rated(600, 5, 1.0)
    correlation = np.sqrt(1 - 1 / rows.target.var())
    assert flat.points[-1] == (480, pytest.approx(0.5 + np.arcsin(correlation) / np.pi, abs=0.03))


def test_noise_seldom_looks_like_skill_even_when_each_answer_is_repeated():
    verdicts = []
    for seed in range(20):
        regression, rows = rated(40, 60, 1000, seed)
        repeated = rows.take(np.tile(np.arange(40), 3))._replace(answer=np.arange(120))
        verdicts.append(curve_of(regression, repeated).verdict)
    assert sum("not yet clearly better than guessing" in verdict for verdict in verdicts) >= 17


def test_the_curve_leaves_out_a_score_that_has_seen_the_answers():
    regression, rows = rated(60, 60, 1000)
    knowing = PriorScore(rows.target[:, 0] / rows.target.std(), 0.8, may_know_answers=True)
    assert curve_of(Regression(regression.features, [knowing]), rows).points[-1][1] < 0.65
