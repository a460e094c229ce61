"""Minimising a smooth objective with SciPy's L-BFGS."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a float32 point [n] to the value there, a summed loss in nats, and its gradient [n]."""

# Gains in nats, below which the search ends. Sampling noise alone is worth half a nat for each weight.
_MIN_GAIN = 1e-4
_MIN_GAIN_IF_LARGE = 2e-3  # a large sum of float32 losses is not exact to much less
_GRADIENT_TOLERANCE = 2e-3  # a small problem also ends when no element of its gradient is larger
_MAX_LINE_SEARCH_TRIALS = 12


def minimise(objective: Objective, start: np.ndarray, max_steps: int, *, is_large: bool) -> np.ndarray:
    """Returns the point [n] at which L-BFGS ends, setting out from `start` [n].

    The objective should be in units in which its curvature is about one. Most steps then take one evaluation.

    Args:
        is_large: Whether each evaluation is a costly pass over many rows. The search then ends as soon as the next
            step promises next to nothing. Otherwise it goes on until a step has in fact gained next to nothing, since
            with few rows a light penalty can leave the curvature far from one.
    """
    min_gain = _MIN_GAIN_IF_LARGE if is_large else _MIN_GAIN
    problem = _RescaledProblem(objective, start)
    if not problem.step_unit**2 / 2 > min_gain:  # what a Newton step would gain
        return start
    last_value = problem.start_value
    last_squared_gradient = problem.squared_gradient

    def stop_if_converged(intermediate_result: OptimizeResult) -> None:  # SciPy looks for this argument's name
        nonlocal last_value, last_squared_gradient
        gain = last_value - intermediate_result.fun
        if is_large:  # what a step can gain shrinks with the square of the gradient
            gain *= min(problem.squared_gradient / last_squared_gradient, 1)
        if gain < min_gain:
            raise StopIteration
        last_value = intermediate_result.fun
        last_squared_gradient = problem.squared_gradient

    options = {
        "maxiter": max_steps,
        "maxls": _MAX_LINE_SEARCH_TRIALS,
        "gtol": 0 if is_large else _GRADIENT_TOLERANCE * problem.step_unit,
        "ftol": 0,  # SciPy's test is relative to the value, which grows with the rows
    }
    origin = np.zeros(len(start))
    result = minimize(
        problem.evaluate, origin, jac=True, method="L-BFGS-B", callback=stop_if_converged, options=options
    )
    return problem.point_at(result.x)


class _RescaledProblem:
    """An objective as a function of the distance from its start, in units of the gradient's length there.

    SciPy's first trial step always has a length of one. In these units that is the Newton step for a curvature of one.
    """

    def __init__(self, objective: Objective, start: np.ndarray) -> None:
        self._objective = objective
        self._start = start
        self.start_value, self._start_gradient = objective(start)
        self.step_unit = float(np.linalg.norm(self._start_gradient))
        self.squared_gradient = self.step_unit**2  # at the latest evaluation, in the objective's own units

    def point_at(self, distance: np.ndarray) -> np.ndarray:
        """Returns the objective's own point [n] for one of SciPy's."""
        return self._start + (self.step_unit * distance).astype(np.float32)

    def evaluate(self, distance: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the value and the gradient [n] for SciPy. The start is not evaluated a second time."""
        if distance.any():
            value, gradient = self._objective(self.point_at(distance))
        else:
            value = self.start_value
            gradient = self._start_gradient
        self.squared_gradient = float(gradient @ gradient)
        return value, gradient.astype(np.float64) * self.step_unit
