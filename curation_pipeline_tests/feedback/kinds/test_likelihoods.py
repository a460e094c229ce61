"""The mixture of honest ratings and mistakes, on simulated ratings."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, logit

from curation_pipeline.feedback.kinds import likelihoods, rating_noise
from curation_pipeline_tests.feedback.kinds.scales import SCALES


def suspicion(predicted, ratings):
    fit = likelihoods.rating_likelihood(predicted, ratings)
    return expit(fit.evidence.if_wrong - fit.evidence.if_right + logit(fit.mistake_share)) * fit.p_harmful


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
    suspicions = suspicion(truth, ratings)
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.1)):
        in_bin = (suspicions >= low) & (suspicions < high)
        assert (ratings != right)[in_bin].mean() == pytest.approx(suspicions[in_bin].mean(), abs=0.05)


@pytest.mark.parametrize("scale", SCALES)
def test_the_gradients_are_those_of_the_densities(scale):
    rng = np.random.default_rng(0)
    truth, spread, weight = rng.normal(size=200), rng.uniform(0.7, 1.4, 200), rng.random(200)
    ratings = SCALES[scale](truth + rng.normal(size=200))
    model = (
        rating_noise.logistic_model(truth, ratings, spread)
        if scale == "continuous"
        else rating_noise.ordered_logit_model(truth, ratings, spread, np.unique(ratings))
    )
    expected = approx_fprime(model.start, lambda values: weight @ model.honest(values, slice(None))[0])
    np.testing.assert_allclose(model.honest(model.start, slice(None))[1](weight), expected, rtol=1e-3, atol=1e-3)
