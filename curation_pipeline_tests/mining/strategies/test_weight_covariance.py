"""The moves of judgements, against the inverse of the precision matrix written out."""

import numpy as np
import pytest
import torch

from curation_pipeline.mining.strategies import weight_covariance
from curation_pipeline.mining.strategies.quadratic_losses import expand_losses
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.reward.generated import Study


@pytest.mark.parametrize(
    ("kind", "max_changed_items", "inversions"), [("rating", 256, 0), ("rating", 15, 2), ("pair", 256, 4)]
)
def test_moves_follow_a_subset_that_grows_and_shrinks(tmp_path, monkeypatch, kind, max_changed_items, inversions):
    monkeypatch.setattr(weight_covariance, "_MAX_CHANGED_ITEMS", max_changed_items)
    inverted = []
    invert = torch.cholesky_inverse
    monkeypatch.setattr(torch, "cholesky_inverse", lambda factor: inverted.append(factor) or invert(factor))
    study = Study(tmp_path, images=80)
    learner = study.learner(study.rows(200, kind))
    design, rows, regularisation = learner.design, learner.task.train, Regularisation(l2=0.01)
    fit = learner.fit(rows, regularisation)
    penalties = regularisation.penalties(design)
    pool_factor = torch.randn(len(penalties), len(penalties), generator=torch.Generator().manual_seed(0))
    pool_factor = pool_factor.triu() + 10 * torch.eye(len(penalties))
    covariance = weight_covariance.WeightCovariance(design, learner.task, rows, penalties, pool_factor)
    losses = expand_losses(design, rows, fit)
    x = losses.direction.double().numpy()

    for subset in (slice(0, 3), slice(0, 12), slice(5, 90), slice(40, 80)):
        covariance.clear()
        covariance.add(expand_losses(design, rows[subset], fit))
        moves = covariance.moves(losses)

        precision = np.diag(penalties) + x[subset].T * losses.curvature[subset].numpy() @ x[subset]
        steps = np.linalg.solve(precision, x.T).T
        expected = steps @ pool_factor.numpy().T
        tolerance = {"rtol": 1e-3, "atol": 1e-3 * np.abs(expected).max()}
        np.testing.assert_allclose(moves.output_variance, (steps * x).sum(1), rtol=1e-3)
        np.testing.assert_allclose(moves.squared_lengths(), np.square(expected).sum(1), rtol=1e-2)
        np.testing.assert_allclose(moves.take(torch.tensor([7, 2])), expected[[7, 2]], **tolerance)
        np.testing.assert_allclose(moves.times(torch.eye(len(penalties))), expected, **tolerance)
        if covariance.keeps_moves:
            np.testing.assert_allclose(covariance.times_gradient(losses), steps.T @ losses.gradient.numpy(), atol=1e-3)
    assert len(inverted) == inversions


def test_rounding_errors_do_not_grow_over_many_exchanges():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 40))
    identity = np.eye(40)
    item_moves = weight_covariance._ItemMoves(*map(torch.from_numpy, (features, np.ones(40), identity)))
    for _ in range(500):
        curvatures = rng.integers(1, 4, size=30) * 2.0
        assert item_moves.update_if_cheap(curvatures)
    expected = features @ np.linalg.inv(identity + features.T * curvatures @ features)
    np.testing.assert_allclose(item_moves.moves, expected, atol=1e-9)
