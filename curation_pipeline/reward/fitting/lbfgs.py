"""Minimising a smooth objective by L-BFGS, in units in which its curvature is about one."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch

Objective = Callable[[torch.Tensor], tuple[float, torch.Tensor]]
"""From a point [n] to the value there, a summed loss in nats, and its gradient [n]."""

_HISTORY = 10
# A gain in nats. Sampling noise alone is worth half a nat for each weight, and a large sum is not exact to much less.
_NEGLIGIBLE = 2e-3
_SUFFICIENT, _MOST_TRIALS = 1e-4, 12


def descend_quickly(objective: Objective, start: torch.Tensor, steps: int) -> torch.Tensor:
    """For large tasks: nearly always one evaluation a step, and none once the next step promises next to nothing."""
    point, (value, gradient) = start.numpy(), _evaluate(objective, start.numpy())
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_HISTORY)
    for _ in range(steps):
        direction = _newton_direction(gradient, history)
        slope, length = float(gradient @ direction), 1.0
        if not -slope / 2 > _NEGLIGIBLE:
            break
        for _ in range(_MOST_TRIALS):
            new_value, new_gradient = _evaluate(objective, point + length * direction)
            if new_value <= value + _SUFFICIENT * length * slope:
                break
            # To the lowest point of a parabola through what is known.
            excess = new_value - value - length * slope
            length *= max(-slope * length / (2 * excess), 0.1) if np.isfinite(excess) else 0.1
            if -slope * length < _NEGLIGIBLE:
                return torch.from_numpy(point)
        else:
            break
        moved, turned = length * direction, new_gradient - gradient
        if moved @ turned > 1e-10:
            history.append((moved, turned))
        point, value, gradient = point + moved, new_value, new_gradient
    return torch.from_numpy(point)


def descend_finely(objective: Objective, start: torch.Tensor, steps: int, **options: float) -> torch.Tensor:
    """For small tasks, where a light penalty can leave the objective far from round. `options` are torch's."""
    point = start.clone()
    optimiser = torch.optim.LBFGS([point], max_iter=steps, line_search_fn="strong_wolfe", **options)  # type: ignore[arg-type]

    def evaluate() -> float:
        value, point.grad = objective(point)
        return value

    optimiser.step(evaluate)
    return point


def _evaluate(objective: Objective, point: np.ndarray) -> tuple[float, np.ndarray]:
    value, gradient = objective(torch.from_numpy(point))
    return value, gradient.numpy()


def _newton_direction(gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The two-loop recursion, over pairs of a step and the change in the gradient that came with it."""
    direction, shares = -gradient, []
    for moved, turned in reversed(history):
        shares.append(moved @ direction / (moved @ turned))
        direction -= shares[-1] * turned
    if history:
        moved, turned = history[-1]
        direction *= moved @ turned / (turned @ turned)
    for (moved, turned), share in zip(history, reversed(shares), strict=True):
        direction += (share - turned @ direction / (moved @ turned)) * moved
    return direction


def minimise(objective: Objective, start: torch.Tensor, max_steps: int, *, is_large: bool) -> torch.Tensor:
    """Returns the point [n] at which L-BFGS ends. For a large task it stops as soon as steps gain next to nothing."""
    if is_large:
        return descend_quickly(objective, start, max_steps)
    return descend_finely(objective, start, max_steps, history_size=5)
