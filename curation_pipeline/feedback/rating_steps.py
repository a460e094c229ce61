"""Tells a rating scale of ordered steps, such as whole stars, from a continuous one."""

import numpy as np

MOST_STEPS = 15  # a scale with more distinct values than this is continuous
_MIN_RATINGS_PER_STEP = 3  # on average, for steps that are not whole or half numbers


def discrete_steps(ratings: np.ndarray) -> np.ndarray | None:
    """Returns the sorted distinct values of these ratings [n] if they are steps, and None if they are continuous.

    They are steps if there are few of them, and they are whole or half numbers or are each used again and again.
    """
    values = np.unique(ratings)
    are_whole_or_half = (values * 2 % 1 == 0).all()
    are_used_often = len(ratings) >= _MIN_RATINGS_PER_STEP * len(values)
    if len(values) <= MOST_STEPS and (are_whole_or_half or are_used_often):
        return values
    return None
