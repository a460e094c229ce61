"""Finds wild ratings: outliers that are on no scale with the rest, as 999 is among stars."""

import numpy as np

from curation_pipeline.feedback.rating_steps import discrete_steps

_MIN_RATINGS = 8
_MAX_OUTLIER_SHARE = 0.1  # at each end
_MIN_GAP_FACTOR = 3.0  # times the other ratings' range, or their largest magnitude if that is more
_MIN_GAP_AMONG_WHOLE_NUMBERS = 10.0  # so that no value of a ten-point scale is an outlier
_LONG_TAIL_DEVIATIONS = 5.0
_NO_BOUNDS = (-np.inf, np.inf)


def outlier_bounds(ratings: np.ndarray) -> tuple[float, float]:
    """Returns the lowest and highest value between which ratings [n] are ordinary. Those beyond are wild outliers.

    The ordinary range starts as the middle 80% of the ratings, and grows to take in every value that no wide gap
    divides from it. So a rare value next to the others is no outlier. The bounds are infinite for very few ratings,
    for ratings that are nearly all alike, and for a long tail, such as counts of likes have.
    """
    in_order = np.sort(ratings)
    if len(in_order) < _MIN_RATINGS:
        return _NO_BOUNDS
    trimmed_count = max(int(_MAX_OUTLIER_SHARE * len(in_order)), 1)
    middle = in_order[trimmed_count:-trimmed_count]
    min_gap = _MIN_GAP_AMONG_WHOLE_NUMBERS if (middle % 1 == 0).all() else 0.0

    values = np.unique(in_order)
    lowest = middle[0]
    highest = middle[-1]
    while True:
        gap = max(_MIN_GAP_FACTOR * max(highest - lowest, abs(lowest), abs(highest)), min_gap)
        bounds = (float(lowest - gap), float(highest + gap))
        lowest_within = values[np.searchsorted(values, bounds[0], "left")]
        highest_within = values[np.searchsorted(values, bounds[1], "right") - 1]
        if lowest_within == lowest and highest_within == highest:
            break
        lowest = lowest_within
        highest = highest_within

    ordinary = in_order[(in_order >= lowest) & (in_order <= highest)]
    if _has_long_tail(ordinary) or lowest == highest:
        return _NO_BOUNDS
    return bounds


def _has_long_tail(ratings: np.ndarray) -> bool:
    """Whether ratings [n] are continuous, not a few steps, and one is over five standard deviations from their mean."""
    is_continuous = discrete_steps(ratings) is None
    return is_continuous and np.abs(ratings - ratings.mean()).max() > _LONG_TAIL_DEVIATIONS * ratings.std()
