"""How honest ratings spread around a prediction: one noise model for stepped scales, and one for continuous ones.

Each model gives every rating's log-probability together with its gradient, so that its parameters can be fitted.
In both, `predicted` [n] is a standardised prediction of each rating, and `spread` [n] is how uncertain that prediction
is, relative to the median one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

EFFECTIVELY_INFINITE = 1e4  # in log-odds; infinity itself would turn gradients into NaN
_HISTOGRAM_BINS = 40
_SQRT_TWO_PI = 2.507
_MAX_PREDICTION_FOR_WIDTH = 3  # in standard deviations; further out, the width of the noise stops changing

Gradient = Callable[[np.ndarray], np.ndarray]
"""From a weight for each row [rows] to the gradient [parameters] of the weighted sum of their log-probabilities."""

LogDensity = Callable[[np.ndarray, slice], tuple[np.ndarray, Gradient]]
"""From the parameters and a slice of the ratings to their log-probabilities [rows], and the gradient of those."""


class NoiseModel(NamedTuple):
    """The ways in which n ratings can have come about, as functions of the parameters that are to be fitted."""

    honest: LogDensity
    backwards: LogDensity | None  # for an honest rating with the scale's ends swapped; None on a continuous scale
    log_marginal: np.ndarray  # [n]: the log-probability of each rating's value among all ratings, whatever the image
    start: np.ndarray  # [parameters]: where fitting starts
    bounds: list[tuple[float, float]]  # the lowest and the highest value of each parameter


def ordered_logit_model(
    predicted: np.ndarray, ratings: np.ndarray, spread: np.ndarray, steps: np.ndarray
) -> NoiseModel:
    """Returns the ordered logit model for ratings [n] that each take one of a few sorted `steps`, such as stars.

        P(rating <= step k) = sigmoid((cut[k] - slope * predicted) / spread)

    The parameters are the slope, the first cut point, and the logs of the gaps between cut points. Since the cut
    points are fitted, a rare step is expected to be rare.
    """
    given_step = np.searchsorted(steps, ratings)
    step_frequencies = np.bincount(given_step) / len(ratings)

    def log_density(step_by_row: np.ndarray, parameters: np.ndarray, rows: slice) -> tuple[np.ndarray, Gradient]:
        slope = parameters[0]
        gaps = np.exp(parameters[2:])
        inner_cuts = parameters[1] + np.cumsum([0, *gaps])
        cuts = np.concatenate([[-EFFECTIVELY_INFINITE], inner_cuts, [EFFECTIVELY_INFINITE]])
        step = step_by_row[rows]
        low = (cuts[step] - slope * predicted[rows]) / spread[rows]
        high = (cuts[step + 1] - slope * predicted[rows]) / spread[rows]
        # sigmoid(high) - sigmoid(low) = sigmoid(high) * sigmoid(-low) * gap_factor, which stays exact in the tails.
        gap_factor = -np.expm1(low - high)

        def gradient(weight: np.ndarray) -> np.ndarray:
            d_log_gap_factor = (1 - gap_factor) / gap_factor
            d_high = weight * (expit(-high) + d_log_gap_factor) / spread[rows]
            d_low = weight * (-expit(low) - d_log_gap_factor) / spread[rows]
            d_cuts = (np.bincount(step + 1, d_high, len(cuts)) + np.bincount(step, d_low, len(cuts)))[1:-1]
            # The first cut point, and each gap, moves all the cut points from there upwards.
            d_cuts_upwards = np.cumsum(d_cuts[::-1])[::-1]
            d_slope = -(d_high + d_low) @ predicted[rows]
            return np.concatenate([[d_slope, d_cuts_upwards[0]], d_cuts_upwards[1:] * gaps])

        return log_expit(high) + log_expit(-low) + np.log(gap_factor), gradient

    start_cuts = 2 * logit(np.cumsum(step_frequencies)[:-1])
    # Gaps are bounded above. An image may always lie between two steps, so however good the model is, a rating that is
    # one step off must stay within the honest spread.
    log_gap_bounds = [(-6.0, np.log(6.0))] * (len(steps) - 2)
    return NoiseModel(
        honest=partial(log_density, given_step),
        backwards=partial(log_density, len(steps) - 1 - given_step),
        log_marginal=np.log(step_frequencies)[given_step],
        start=np.concatenate([[2.0, start_cuts[0]], np.log(np.diff(start_cuts))]),
        bounds=[(0, 15), (-60, 60), *log_gap_bounds],
    )


def logistic_model(predicted: np.ndarray, ratings: np.ndarray, spread: np.ndarray) -> NoiseModel:
    """Returns a regression with logistic noise, for ratings [n] on a continuous scale.

        standardised rating ~ Logistic(slope * predicted + intercept, width)
        width = spread * exp(log_width + log_width_slope * predicted)

    The parameters are slope, intercept, log_width and log_width_slope, in this order.
    """
    standardised = (ratings - ratings.mean()) / ratings.std()

    def log_density(parameters: np.ndarray, rows: slice) -> tuple[np.ndarray, Gradient]:
        prediction = predicted[rows]
        residual, width = logistic_residuals(parameters, prediction, standardised[rows], spread[rows])

        def gradient(weight: np.ndarray) -> np.ndarray:
            influence = np.tanh(residual / 2)  # minus the derivative of the log-density in the residual
            d_centre = weight * influence / width
            d_log_width = weight * (influence * residual - 1)
            d_log_width_slope = d_log_width @ prediction.clip(-_MAX_PREDICTION_FOR_WIDTH, _MAX_PREDICTION_FOR_WIDTH)
            return np.array([d_centre @ prediction, d_centre.sum(), d_log_width.sum(), d_log_width_slope])

        return log_expit(residual) + log_expit(-residual) - np.log(width), gradient

    return NoiseModel(
        honest=log_density,
        backwards=None,
        log_marginal=np.log(_kernel_density(standardised)),
        start=np.array([0.8, 0, -1.4, 0]),
        bounds=[(0, 3), (-3, 3), (np.log(0.03), 1), (-0.7, 0.7)],
    )


def logistic_residuals(
    parameters: np.ndarray, predicted: np.ndarray, standardised: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns [n] each standardised rating's residual under `logistic_model`, in widths, and [n] those widths."""
    slope, intercept, log_width, log_width_slope = parameters[:4]
    clipped = predicted.clip(-_MAX_PREDICTION_FOR_WIDTH, _MAX_PREDICTION_FOR_WIDTH)
    width = spread * np.exp(log_width + log_width_slope * clipped)
    return (standardised - slope * predicted - intercept) / width, width


def _kernel_density(values: np.ndarray) -> np.ndarray:
    """Returns a Gaussian kernel density estimate [n] at each of the standardised values [n].

    It smooths a histogram, so that the cost is linear. The bandwidth follows Scott's rule, and is at least one bin.
    """
    counts, edges = np.histogram(values, _HISTOGRAM_BINS)
    centres = (edges[1:] + edges[:-1]) / 2
    bandwidth = max(len(values) ** -0.2, edges[1] - edges[0])
    kernel = np.exp(-0.5 * ((centres[:, None] - centres) / bandwidth) ** 2)
    density_at_centres = kernel @ counts / (len(values) * bandwidth * _SQRT_TWO_PI)
    return np.interp(values, centres, density_at_centres)
