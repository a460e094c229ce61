import pytest
import torch

from curation_pipeline.reward.fitting.lbfgs import minimise

OPTIMUM = torch.linspace(-30, 30, 50)


class Quadratic:
    """An objective with the given curvatures around `OPTIMUM`, which counts its evaluations."""

    def __init__(self, curvatures):
        self.curvatures = curvatures
        self.evaluations = 0

    def __call__(self, point):
        self.evaluations += 1
        gradient = self.curvatures * (point - OPTIMUM)
        return float(gradient @ (point - OPTIMUM)) / 2, gradient


@pytest.mark.parametrize(("is_large", "tolerance"), [(False, 1e-3), (True, 2e-2)])
def test_it_reaches_the_optimum_where_the_curvature_is_uneven(is_large, tolerance):
    objective = Quadratic(torch.logspace(-1, 1, 50))
    value, _ = objective(minimise(objective, torch.zeros(50), 150, is_large=is_large))
    assert value < tolerance


def test_a_curvature_of_one_takes_one_step_and_a_start_at_the_optimum_none():
    objective = Quadratic(torch.ones(50))
    torch.testing.assert_close(minimise(objective, torch.zeros(50), 150, is_large=True), OPTIMUM)
    assert objective.evaluations == 2
    assert torch.equal(minimise(objective, OPTIMUM, 150, is_large=True), OPTIMUM)
    assert objective.evaluations == 3
