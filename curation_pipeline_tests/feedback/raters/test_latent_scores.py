"""The latent score model, on simulated answers and against other solvers."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood, fit_latent_scores
from curation_pipeline_tests.feedback.raters.simulated import singles, votes


def test_scores_from_votes_are_penalised_bradley_terry():
    rng = np.random.default_rng(0)
    truth, pairs = rng.normal(size=30), np.array([rng.choice(30, 2, replace=False) for _ in range(1500)])
    won = (truth[pairs[:, 0]] - truth[pairs[:, 1]] > rng.logistic(size=1500)) * 1.0
    model, _ = fit_latent_scores(votes(pairs, won, np.full(1500, -1)))
    features = np.eye(30)[pairs[:, 0]] - np.eye(30)[pairs[:, 1]]
    expected = LogisticRegression(C=model._prior_variance, fit_intercept=False, tol=1e-8).fit(features, won).coef_[0]
    np.testing.assert_allclose(model.score - model.score.mean(), expected, atol=0.01)
    assert model._prior_variance == pytest.approx(truth.var(), rel=0.35)


def test_scores_from_ratings_beat_the_mean_cover_the_truth_and_leave_a_rating_out_exactly():
    rng = np.random.default_rng(0)
    predicted, item, rater = rng.normal(0, 0.8, 500), np.repeat(np.arange(500), 3), rng.permutation(1500) % 30
    truth = predicted + rng.normal(0, 0.5, 500)
    ratings = truth[item] + rng.normal(0, 0.5, 30)[rater] + rng.normal(size=1500)
    source = SourceLikelihood(singles("rating", item, ratings, rater), np.ones(1500))
    model = LatentScoreModel([source], 500, predicted)
    assert (model.score - truth).std() < 0.7 * (ratings.reshape(500, 3).mean(1) - truth).std()
    assert 0.92 < (np.abs(model.score - truth) < 1.96 * np.sqrt(model.variance + source.level_variance)).mean() < 0.98
    others = np.flatnonzero((item == 0) & (rater != rater[0]))
    weights = np.append(1 / source.noise[others], 1 / model._prior_variance)
    expected = np.average(np.append((ratings - source.bias)[others], model._prior_mean[0]), weights=weights)
    assert model.leave_rater_out(source)[0][0] == pytest.approx(expected)
