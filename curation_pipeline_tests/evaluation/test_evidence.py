"""The Bayes factor that tells a lead from luck."""

import numpy as np
import pytest
from scipy.linalg import block_diag, null_space
from scipy.stats import multivariate_normal

from curation_pipeline.evaluation.evidence import LinearModel


@pytest.mark.parametrize("group_sizes", [[24], [2] * 12, [3, 4, 6, 9, 2]])
def test_it_is_the_ratio_of_two_marginal_likelihoods(group_sizes):
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (24, 5))
    labels = features[:, :1] + rng.normal(size=(24, 1))

    # Without the groups' means, the labels are normal. The noise's variance is integrated out on a logarithmic grid.
    contrasts = block_diag(*(null_space(np.ones((1, size))) for size in group_sizes))
    inputs = contrasts.T @ features
    gram = inputs @ inputs.T * len(inputs) / np.square(inputs).sum()

    def likelihood(ratio):
        shape = np.eye(len(gram)) + ratio * gram
        variances = np.logspace(-2, 2, 60)
        return sum(multivariate_normal(cov=variance * shape).pdf(labels[:, 0] @ contrasts) for variance in variances)

    expected = np.mean([likelihood(2.0**power) for power in range(-3, 3)]) / likelihood(0)
    found = LinearModel.of(features, np.array(group_sizes)).log_bayes_factor(labels)
    assert found == pytest.approx(np.log10(expected), abs=1e-3)


def test_two_classes_count_as_one_score_and_equal_labels_show_nothing():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 4))
    is_cat = (features[:, :1] > 0.5).astype(float)
    model = LinearModel.of(features, np.array([30]))
    assert model.log_bayes_factor(np.hstack([is_cat, 1 - is_cat])) == pytest.approx(model.log_bayes_factor(is_cat))
    assert model.log_bayes_factor(np.full((30, 1), 4.0)) == 0


def test_random_stars_seldom_pass_however_often_they_are_looked_at():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 40)) / np.arange(1, 41)
    models = {count: LinearModel.of(features[:count], np.array([count])) for count in range(10, 61, 2)}

    def ever_passes(stars):
        return any(model.log_bayes_factor(stars[:count]) > 2 for count, model in models.items())

    assert sum(ever_passes(rng.integers(1, 6, (60, 1))) for _ in range(100)) <= 2
    assert ever_passes(np.round(3 + features[:, :1] + rng.normal(0, 0.7, (60, 1))))
