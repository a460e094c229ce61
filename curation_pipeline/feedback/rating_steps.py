"""Telling a scale of ordered steps from a continuous one."""

import numpy as np

MOST_STEPS = 15  # a scale with no more values than this, each used again and again, is taken for ordered steps


def discrete_steps(ratings: np.ndarray) -> np.ndarray | None:
    """The values of a scale of whole stars or the like, in order. None for a continuous one."""
    values = np.unique(ratings)
    on_a_grid = (values * 2 % 1 == 0).all()
    return values if len(values) <= MOST_STEPS and (on_a_grid or len(ratings) >= 3 * len(values)) else None
