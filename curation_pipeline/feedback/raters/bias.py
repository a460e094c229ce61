"""Estimates how much higher or lower than the others each rater rates, as a random effect (empirical Bayes).

A rater whose ratings are low may be harsh, or may have been given bad images. Other raters of the same images can tell
which. A *model* that predicts ratings from the images can tell only in part, since it underestimates how far an unusual
set of images differs from the rest.
"""

from typing import NamedTuple

import numpy as np

# For a set of images that the model sees as d better or worse than average, its error has a deviation of this times d.
_MODEL_ERROR_PER_SHIFT = 2.0
_TINY = 1e-9


class Residuals(NamedTuple):
    """How far each of n ratings lies from what was expected. All arrays are [n], and distances are in rating units."""

    rater: np.ndarray  # the rater's number, from zero
    residual: np.ndarray  # the rating, less what the model and the other raters expect
    precision: np.ndarray  # one over the residual's variance
    is_shared: np.ndarray  # whether another rater rated the image
    model_shift: np.ndarray  # how far the model alone moves the expectation from that for an average image


def fit_biases(residuals: Residuals) -> tuple[np.ndarray, float]:
    """Returns [n] the bias of each rating's rater, and the variance of biases among raters.

    A bias is the rater's mean residual, shrunk towards zero by variance / (variance + that mean's own variance). The
    variance of biases is estimated by the method of moments from raters who share images. Where none do, it is zero,
    and nobody has a bias.
    """
    rater, residual, precision, is_shared, model_shift = residuals
    total_precision = np.bincount(rater, precision) + _TINY

    def mean_by_rater(values: np.ndarray) -> np.ndarray:
        return np.bincount(rater, precision * values) / total_precision

    # How far each rater's images differ from the average by the model, beyond what a random draw would.
    mean_shift = mean_by_rater(model_shift)
    squared_shift_by_chance = mean_by_rater((model_shift - mean_shift[rater]) ** 2) / np.bincount(rater).clip(1)
    excess_squared_shift = (mean_shift**2 - squared_shift_by_chance).clip(0)

    mean_residual = mean_by_rater(residual)
    error_variance = 1 / total_precision + _MODEL_ERROR_PER_SHIFT**2 * excess_squared_shift  # of that mean
    mean_residual -= np.average(mean_residual, weights=1 / error_variance)

    rater_weight = mean_by_rater(is_shared) / error_variance
    excess_variance = rater_weight @ (mean_residual**2 - error_variance) / (rater_weight.sum() + _TINY)
    bias_variance = max(float(excess_variance), 0.0)
    bias = mean_residual * bias_variance / (bias_variance + error_variance)
    return bias[rater], bias_variance
