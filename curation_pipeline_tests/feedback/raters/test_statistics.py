"""Likelihoods, the panel and the raters' standing, on simulated answers and against other solvers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from curation_pipeline.feedback.kinds import KINDS, likelihoods, rating_noise
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood, fit_latent_scores
from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters

SCALES = {
    "likes": lambda seen: (seen > 1.6) * 1.0,
    "stars": lambda seen: (seen + 3).round().clip(1, 5),
    "continuous": lambda seen: 50 + 10 * seen,
}


def singles(kind, item, target, rater):
    return SourceAnswers(KINDS[kind], np.arange(len(item) + 1), item, target, rater)


def votes(pairs, won, rater):
    return SourceAnswers(
        KINDS["pair"], 2 * np.arange(len(won) + 1), pairs.ravel(), np.column_stack([won, 1 - won]).ravel(), rater
    )


def suspicion(predicted, ratings):
    found = likelihoods.rating_likelihood(predicted, ratings)
    return expit(found.evidence.if_wrong - found.evidence.if_right + logit(found.mistake_share)) * found.p_harmful


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("noise", [0.3, 1.5])
def test_honest_ratings_are_not_suspect_however_rare_or_noisy(scale, noise):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=2000)
    assert (suspicion(truth, SCALES[scale](truth + rng.normal(0, noise, 2000))) > 0.3).mean() < 0.002


@pytest.mark.parametrize("mistake", [lambda stars, _: 6 - stars, lambda stars, rng: rng.permutation(stars)])
def test_suspicion_is_calibrated(mistake):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=40_000)
    right = SCALES["stars"](truth + rng.logistic(0, 0.2, 40_000))
    ratings = np.where(rng.random(40_000) < 0.15, mistake(right, rng), right)
    found = suspicion(truth, ratings)
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.1)):
        own = (found >= low) & (found < high)
        assert (ratings != right)[own].mean() == pytest.approx(found[own].mean(), abs=0.05)


@pytest.mark.parametrize("scale", SCALES)
def test_the_gradients_are_those_of_the_densities(scale):
    rng = np.random.default_rng(0)
    truth, spread, weight = rng.normal(size=200), rng.uniform(0.7, 1.4, 200), rng.random(200)
    ratings = SCALES[scale](truth + rng.normal(size=200))
    own = (
        rating_noise.logistic_model(truth, ratings, spread)
        if scale == "continuous"
        else rating_noise.ordered_logit_model(truth, ratings, spread, np.unique(ratings))
    )
    expected = approx_fprime(own.start, lambda values: weight @ own.honest(values, slice(None))[0])
    np.testing.assert_allclose(own.honest(own.start, slice(None))[1](weight), expected, rtol=1e-3, atol=1e-3)


@given(seed=st.integers(0, 1000), scale=st.sampled_from(list(SCALES)), wild=st.sampled_from([999, -999, 1e12]))
def test_only_the_wild_value_is_wild(seed, scale, wild):
    ratings = SCALES[scale](np.append(np.random.default_rng(seed).normal(size=40), [2, -2]))
    low, high = outlier_bounds(np.append(ratings, wild))
    assert (low <= ratings.min(), ratings.max() <= high, low <= wild <= high) == (True, True, False)


def test_a_rare_one_and_a_long_tail_of_counts_are_not_wild():
    assert outlier_bounds(np.array([9, 10] * 20 + [1]))[0] <= 1
    for ratings in (np.append(np.zeros(999), 1), np.append(np.random.default_rng(0).pareto(1, 500).round(), 1e5)):
        assert outlier_bounds(ratings)[1] >= ratings.max()


def test_the_panel_of_votes_is_penalised_bradley_terry():
    rng = np.random.default_rng(0)
    truth, pairs = rng.normal(size=30), np.array([rng.choice(30, 2, replace=False) for _ in range(1500)])
    won = (truth[pairs[:, 0]] - truth[pairs[:, 1]] > rng.logistic(size=1500)) * 1.0
    panel, _ = fit_latent_scores(votes(pairs, won, np.full(1500, -1)))
    features = np.eye(30)[pairs[:, 0]] - np.eye(30)[pairs[:, 1]]
    expected = LogisticRegression(C=panel._prior_variance, fit_intercept=False, tol=1e-8).fit(features, won).coef_[0]
    np.testing.assert_allclose(panel.score - panel.score.mean(), expected, atol=0.01)
    assert panel._prior_variance == pytest.approx(truth.var(), rel=0.35)


def test_the_panel_of_ratings_beats_the_mean_covers_the_truth_and_leaves_a_rating_out_exactly():
    rng = np.random.default_rng(0)
    predicted, item, rater = rng.normal(0, 0.8, 500), np.repeat(np.arange(500), 3), rng.permutation(1500) % 30
    truth = predicted + rng.normal(0, 0.5, 500)
    ratings = truth[item] + rng.normal(0, 0.5, 30)[rater] + rng.normal(size=1500)
    voice = SourceLikelihood(singles("rating", item, ratings, rater), np.ones(1500))
    panel = LatentScoreModel([voice], 500, predicted)
    assert (panel.score - truth).std() < 0.7 * (ratings.reshape(500, 3).mean(1) - truth).std()
    assert 0.92 < (np.abs(panel.score - truth) < 1.96 * np.sqrt(panel.variance + voice.level_variance)).mean() < 0.98
    others = np.flatnonzero((item == 0) & (rater != rater[0]))
    weights = np.append(1 / voice.noise[others], 1 / panel._prior_variance)
    expected = np.average(np.append((ratings - voice.bias)[others], panel._prior_mean[0]), weights=weights)
    assert panel.leave_rater_out(voice)[0][0] == pytest.approx(expected)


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
