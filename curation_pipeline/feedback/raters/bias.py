"""How much higher or lower than the others each rater rates.

A rater whose ratings are low may be harsh, or may have been given bad images. Other raters of the same images can tell
which. A model can only in part: it expects too little difference from any set of images that is unlike the rest.
"""

from typing import NamedTuple

import numpy as np

_MISSED_OF_A_DIFFERENCE = 2.0  # how far a model may be off for a set of images, in times the difference that it sees
_TINY = 1e-9


class Residuals(NamedTuple):
    """Arrays [n], for ratings that have a rater. Values are in the units of the ratings."""

    rater: np.ndarray
    residual: np.ndarray  # the rating, less what the model and the other raters expect
    precision: np.ndarray  # of the residual
    is_shared: np.ndarray  # whether another rater rated the image
    lean: np.ndarray  # how far the model alone moves that expectation from an average image's


def fit_biases(residuals: Residuals) -> tuple[np.ndarray, float]:
    """Returns [n] the bias of each rating's rater, and the variance of biases among raters.

    That variance is learned from raters who share images. Where none do, nobody has a bias.
    """
    rater, residual, precision, is_shared, lean = residuals
    total_precision = np.bincount(rater, precision) + _TINY

    def by_rater(values: np.ndarray) -> np.ndarray:
        return np.bincount(rater, precision * values) / total_precision

    mean_lean = by_rater(lean)
    lean_by_chance = by_rater((lean - mean_lean[rater]) ** 2) / np.bincount(rater).clip(1)
    selection = (mean_lean**2 - lean_by_chance).clip(0)
    error = 1 / total_precision + _MISSED_OF_A_DIFFERENCE**2 * selection  # the variance of each rater's mean residual

    apparent = by_rater(residual)
    apparent -= np.average(apparent, weights=1 / error)
    say = by_rater(is_shared) / error
    variance = max(float(say @ (apparent**2 - error) / (say.sum() + _TINY)), 0.0)
    return (apparent * variance / (variance + error))[rater], variance
