"""95% intervals that stay honest for few rows and few groups.

Resampling whole units gives a standard error. That is widened by Student's t for the number of units, and is never
taken to be smaller than theory allows for so many rows: four right answers out of four resample to no error at all.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

MetricsFunction = Callable[[np.ndarray], dict[str, float]]
"""From positions of rows, which may repeat, to metrics by name. NaN where one is undefined."""

LEAD = "lead"  # a metric whose name starts so is a difference between two others
_ROWS_RESAMPLED = 2_000_000  # large sets get fewer resamples, which still fix a standard error to a tenth
_FEWEST_RESAMPLES = 50
_CORRELATIONS = ("srcc", "plcc")
_SHARES = ("accuracy", "agreement", "recall_at")
_OVERLAPS = ("iou", "inversion_score")
_POSITIVE = ("rmse", "log_loss", "calibration_error", "_rank")
_NEARLY_ONE = 1 - 1e-6


class Figure(NamedTuple):
    metric: str
    value: float | None  # None where it is undefined, as a correlation is when all ratings tie
    low: float | None
    high: float | None
    n: int


def bootstrap(
    measure: MetricsFunction,
    groups: np.ndarray,
    resamples: int,
    worth: float | None = None,
    widen: tuple[float, float] = (1, 1),
) -> list[Figure]:
    """`groups` has each row's unit: [n], or [n, 2] where a row joins two, as a vote does two images of one pool.

    `worth` is how many independent rows these are worth at most. `widen` multiplies the standard error below the value,
    and above it for a metric of which more is better.
    """
    rows = len(groups)
    ends = np.unique(groups, return_inverse=True)[1].reshape(rows, -1)
    sizes = np.bincount(ends.ravel())
    rng, draws, positions = np.random.default_rng(0), [], np.arange(rows)
    first, joining = ends[:, 0].copy(), np.flatnonzero(ends[:, 0] != ends[:, -1])
    second = ends[joining, -1]
    for _ in range(min(resamples, max(_ROWS_RESAMPLED // rows, _FEWEST_RESAMPLES)) if len(sizes) > 1 else 0):
        drawn = np.bincount(rng.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
        times = drawn[first]
        times[joining] *= drawn[second]
        if times.any():
            draws.append(measure(positions.repeat(times)))
    # A few large units among small ones are fewer than they number.
    t = float(stdtrit(max(sizes.sum() ** 2 / (sizes**2).sum() - 1, 1), 0.975))
    figures = []
    for name, value in measure(np.arange(rows)).items():
        defined = np.array([draw[name] for draw in draws if not math.isnan(draw[name])])
        if math.isnan(value) or len(defined) < 2:
            figures.append(Figure(name, None if math.isnan(value) else float(value), None, None, rows))
        else:
            unbias = math.sqrt(len(sizes) / (len(sizes) - 1))
            above = widen[0] if name.startswith(LEAD) or name.endswith(_POSITIVE) else widen[1]
            low, high = (
                _interval(name, value, defined, unbias, t * factor, worth or rows)[end]
                for end, factor in enumerate((widen[0], above))
            )
            figures.append(Figure(name, float(value), float(min(low, value)), float(max(high, value)), rows))
    return figures


def _interval(name: str, value: float, draws: np.ndarray, unbias: float, t: float, rows: float) -> tuple[float, float]:
    error = unbias * float(draws.std())
    if name.startswith(LEAD):
        # Rows that all lean one way, or two heads that happen to agree on every row, resample to no error at all.
        of_shares = any(share in name for share in _SHARES)
        least = math.sqrt(((abs(value) if of_shares else value**2) + 2 * of_shares / rows) / rows)
        half = max(t * error, 1.96 * least)
        return value - half, value + half
    if name.startswith(_CORRELATIONS):
        if rows <= 3:
            return -1.0, 1.0
        centre, *scattered = np.arctanh(np.clip([value, *draws], -_NEARLY_ONE, _NEARLY_ONE))
        # By quantiles, since a resample in perfect order lies at infinity.
        spread = float(np.diff(np.quantile(scattered, [0.1, 0.9]))[0]) / 2.563
        half = t * max(unbias * spread, 1.03 / math.sqrt(rows - 3))
        return math.tanh(min(centre, _surest(rows)) - half), math.tanh(centre + half)
    if any(share in name for share in _SHARES + _OVERLAPS):
        by_error = value * (1 - value) / error**2 if error > 1e-9 and 0 < value < 1 else rows
        return _wilson(value, by_error if name in _OVERLAPS else min(by_error, rows), t)
    if name.endswith(_POSITIVE) and value > 0:
        factor = math.exp(min(t * error / value, 20))
        return max(value / factor, float(name.endswith("_rank"))), value * factor
    return value - t * error, value + t * error


def _surest(rows: float) -> float:
    """In Fisher's z, the correlation of ranks that one swap of neighbours leaves. Perfect order shows no more."""
    return math.atanh(1 - 12 / (rows * (rows**2 - 1)))


def _wilson(share: float, rows: float, t: float) -> tuple[float, float]:
    pull = t**2 / rows
    centre, half = (share + pull / 2) / (1 + pull), math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - half, 0.0), min(centre + half, 1.0)
