import numpy as np
import pytest

from curation_pipeline.reward.fitting.lbfgs import minimise

OPTIMUM = np.linspace(-30, 30, 50, dtype=np.float32)
ORIGIN = np.zeros_like(OPTIMUM)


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
    objective = Quadratic(np.logspace(-1, 1, 50))
    value, _ = objective(minimise(objective, ORIGIN, 150, is_large=is_large))
    assert value < tolerance


def test_a_curvature_of_one_takes_one_step_and_a_start_at_the_optimum_none():
    objective = Quadratic(np.ones(50))
    np.testing.assert_allclose(minimise(objective, ORIGIN, 150, is_large=True), OPTIMUM, atol=1e-5)
    assert objective.evaluations == 2
    assert np.array_equal(minimise(objective, OPTIMUM, 150, is_large=True), OPTIMUM)
    assert objective.evaluations == 3
