"""95% intervals that stay honest for few rows and few groups.

A *row* is one judgement, and a *unit* is a group of rows that depend on each other, such as those of one prompt. A
cluster bootstrap, which resamples whole units, gives a standard error. That is widened by Student's t for the number of
units, and is never taken to be smaller than theory allows for so many rows: four right answers out of four resample to
no error at all. A metric's name tells which theory holds for it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from curation_pipeline.reward.figures.resampled import CountedMetrics

LEAD = "lead"  # a metric whose name starts so is a difference between two others
_CORRELATION_PREFIXES = ("srcc", "plcc")
_SHARE_WORDS = ("accuracy", "agreement", "recall_at")  # shares of rows, which vary as a binomial does
_OVERLAP_WORDS = ("iou", "inversion_score")  # means of values from 0 to 1, which may vary less
_ERROR_SUFFIXES = ("rmse", "log_loss", "calibration_error", "_rank")  # positive, and lower is better

_MAX_RESAMPLED_ROWS = 2_000_000  # large sets get fewer resamples
_MIN_RESAMPLES = 50  # which still fix a standard error to a tenth
_COUNTS_AT_ONCE = 1 << 16  # resamples times rows. The arrays of a statistic then stay in the processor's cache
_NEARLY_ONE = 1 - 1e-6
_NORMAL_95 = 1.96  # standard deviations on either side that hold 95%
_NORMAL_80_WIDTH = 2.563  # standard deviations from the 10th percentile to the 90th
_RANK_ERROR_FACTOR = 1.03  # Fieller's, on the standard error of Fisher's z for a correlation of ranks
_MAX_LOG_FACTOR = 20


class Figure(NamedTuple):
    """A metric's value with its 95% interval.

    Attributes:
        metric: Its name.
        value: None where it is undefined, as a correlation is when all ratings tie.
        low: The interval's lower end. None where there is no interval, as with only one unit.
        high: Its upper end.
        n: How many rows it was measured on.
    """

    metric: str
    value: float | None
    low: float | None
    high: float | None
    n: int


def bootstrap(
    metrics_of: CountedMetrics,
    units: np.ndarray,
    resamples: int,
    effective_rows: float | None = None,
    widening: tuple[float, float] = (1, 1),
) -> list[Figure]:
    """Returns each metric on all the rows, with its 95% interval. The resamples are the same in every call.

    Args:
        metrics_of: Computes the metrics of resamples, from how often each holds each row.
        units: Each row's unit: [n], or [n, 2] where a row joins two, as a vote does if each of its images is a unit.
        resamples: How many to draw, unless the rows are very many.
        effective_rows: How many independent rows these are worth at most. By default, their number.
        widening: Factors on the standard error, for the interval's lower and upper end. For an error or a difference,
            the first holds for both ends.
    """
    row_count = len(units)
    units = np.unique(units, return_inverse=True)[1].reshape(row_count, -1)
    unit_sizes = np.bincount(units.ravel())
    unit_count = len(unit_sizes)
    resampled = _resample(metrics_of, units, unit_count, resamples)
    # Kish's effective number: a few large units among small ones are fewer than they number.
    effective_units = unit_sizes.sum() ** 2 / (unit_sizes**2).sum()
    t = float(stdtrit(max(effective_units - 1, 1), 0.975))

    figures = []
    for name, (value,) in metrics_of(np.ones((1, row_count))).items():
        draws = np.concatenate([[], *(metrics[name] for metrics in resampled)])
        draws = draws[~np.isnan(draws)]
        if math.isnan(value):
            figures.append(Figure(name, None, None, None, row_count))
        elif len(draws) < 2:
            figures.append(Figure(name, float(value), None, None, row_count))
        else:
            bessel = math.sqrt(unit_count / (unit_count - 1))
            estimate = _Estimate(name, value, draws, bessel, effective_rows or row_count)
            below, above = widening
            if name.startswith(LEAD) or name.endswith(_ERROR_SUFFIXES):
                above = below
            low = min(estimate.interval(t * below)[0], value)
            high = max(estimate.interval(t * above)[1], value)
            figures.append(Figure(name, float(value), float(low), float(high), row_count))
    return figures


def bootstrap_counts(unit_count: int, resamples: int, at_once: int = 1) -> Iterator[np.ndarray]:
    """Yields [at_once or fewer, units]: how often each resample with replacement drew each unit.

    Every call gives the same resamples, however many it yields at once.
    """
    rng = np.random.default_rng(0)
    for start in range(0, resamples, at_once):
        drawn = rng.integers(unit_count, size=(min(at_once, resamples - start), unit_count))
        drawn += unit_count * np.arange(len(drawn))[:, None]  # each resample gets bins of its own
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def _resample(
    metrics_of: CountedMetrics, units: np.ndarray, unit_count: int, resamples: int
) -> list[dict[str, np.ndarray]]:
    """Returns the metrics on the resamples of the `units` [n, 1 or 2], which are numbered from 0, a few at a time.

    A row counts as often as its unit was drawn. If it joins two units, it counts once for each pair of their draws.
    """
    if unit_count < 2:
        return []
    first_unit = units[:, 0].copy()
    is_joining = units[:, 0] != units[:, -1]
    second_unit = np.where(is_joining, units[:, -1], unit_count)  # a further unit, which is always drawn once
    affordable_resamples = max(_MAX_RESAMPLED_ROWS // len(units), _MIN_RESAMPLES)
    at_once = max(_COUNTS_AT_ONCE // len(units), 1)
    resampled = []
    for times_drawn in bootstrap_counts(unit_count, min(resamples, affordable_resamples), at_once):
        times_drawn = np.column_stack([times_drawn, np.ones(len(times_drawn))])
        counts = times_drawn.take(first_unit, 1)
        if is_joining.any():
            counts *= times_drawn.take(second_unit, 1)
            counts = counts[counts.any(1)]
        if len(counts):
            resampled.append(metrics_of(counts))
    return resampled


class _Estimate(NamedTuple):
    """One metric's value, with its values in the resamples."""

    name: str
    value: float
    draws: np.ndarray
    bessel: float  # Bessel's correction: the spread of resamples understates that of new samples
    rows: float  # how many independent rows it rests on at most

    @property
    def standard_error(self) -> float:
        """The standard error that the resamples show."""
        return self.bessel * float(self.draws.std())

    def interval(self, t: float) -> tuple[float, float]:
        """Returns the interval of `t` standard errors on either side, in the way that suits the metric."""
        if self.name.startswith(LEAD):
            return self._difference_interval(t)
        if self.name.startswith(_CORRELATION_PREFIXES):
            return self._correlation_interval(t)
        if any(word in self.name for word in _SHARE_WORDS + _OVERLAP_WORDS):
            return self._wilson_interval(t)
        if self.name.endswith(_ERROR_SUFFIXES) and self.value > 0:
            return self._logarithmic_interval(t)
        return self.value - t * self.standard_error, self.value + t * self.standard_error

    def _difference_interval(self, t: float) -> tuple[float, float]:
        """Returns a symmetric interval for the difference between two models' metrics.

        Its width has a floor, since rows that all lean one way, or models that agree on every row, resample to no
        error.
        """
        if any(word in self.name for word in _SHARE_WORDS):
            # The heads differ on at least this share of the rows, and two more such rows are assumed.
            min_row_variance = abs(self.value) + 2 / self.rows
        else:
            min_row_variance = self.value**2
        half_width = max(t * self.standard_error, _NORMAL_95 * math.sqrt(min_row_variance / self.rows))
        return self.value - half_width, self.value + half_width

    def _correlation_interval(self, t: float) -> tuple[float, float]:
        """Returns an interval that is symmetric in Fisher's z, the inverse hyperbolic tangent."""
        if self.rows <= 3:
            return -1.0, 1.0
        centre = math.atanh(np.clip(self.value, -_NEARLY_ONE, _NEARLY_ONE))
        draws = np.arctanh(self.draws.clip(-_NEARLY_ONE, _NEARLY_ONE))
        # By quantiles, since a resample in perfect order lies at infinity.
        lowest_tenth, highest_tenth = np.quantile(draws, [0.1, 0.9])
        deviation = float(highest_tenth - lowest_tenth) / _NORMAL_80_WIDTH
        half_width = t * max(self.bessel * deviation, _RANK_ERROR_FACTOR / math.sqrt(self.rows - 3))
        # Perfect order shows no more than the correlation of ranks that one swap of neighbours leaves.
        after_one_swap = math.atanh(1 - 12 / (self.rows * (self.rows**2 - 1)))
        return math.tanh(min(centre, after_one_swap) - half_width), math.tanh(centre + half_width)

    def _wilson_interval(self, t: float) -> tuple[float, float]:
        """Returns Wilson's score interval, for as many independent rows as would give the standard error found."""
        share = self.value
        trials = self.rows
        if self.standard_error > 1e-9 and 0 < share < 1:
            trials = share * (1 - share) / self.standard_error**2
            if self.name not in _OVERLAP_WORDS:
                trials = min(trials, self.rows)
        pull = t**2 / trials  # towards a half
        centre = (share + pull / 2) / (1 + pull)
        half_width = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
        return max(centre - half_width, 0.0), min(centre + half_width, 1.0)

    def _logarithmic_interval(self, t: float) -> tuple[float, float]:
        """Returns an interval that is symmetric in the logarithm, and so stays positive. A rank stays at 1 or more."""
        factor = math.exp(min(t * self.standard_error / self.value, _MAX_LOG_FACTOR))
        lowest = 1.0 if self.name.endswith("_rank") else 0.0
        return max(self.value / factor, lowest), self.value * factor
