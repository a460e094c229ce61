"""Statistics of many resamples at once, for the bootstrap.

A resample of n rows is given by its *counts*: how often it holds each row. Functions here take float64 `counts`
[resamples, n], and return a value for each resample, which is NaN where the statistic is undefined. The rows are never
repeated, and are sorted only once.
"""

from collections.abc import Callable, Sequence

import numpy as np

from curation_pipeline.reward.arrays.indexing import positions_of

CountedMetrics = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From counts [resamples, n] to each metric's values [resamples], by name."""

_MIN_RELATIVE_VARIANCE = 1e-12  # of the mean square. Below it, a variance is the rounding error of a constant


def one_at_a_time(metrics_at: Callable[[np.ndarray], dict[str, float]]) -> CountedMetrics:
    """Adapts a function that measures the rows at some positions, which may repeat. It is called for each resample."""

    def metrics_of(counts: np.ndarray) -> dict[str, np.ndarray]:
        positions = np.arange(counts.shape[1])
        by_resample = [metrics_at(positions.repeat(repeats)) for repeats in counts.astype(np.intp)]
        return {name: np.array([metrics[name] for metrics in by_resample]) for name in by_resample[0]}

    return metrics_of


def with_equal_rows_merged(values: np.ndarray, metrics_for: Callable[[np.ndarray], CountedMetrics]) -> CountedMetrics:
    """Returns what `metrics_for(values)` does, but measures equal rows of `values` [n, m] once, by their summed count.

    That pays where many raters give an image the same few ratings.
    """
    order = np.lexsort(values.T)
    ordered = values[order]
    starts = np.flatnonzero(np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(1)]))
    metrics_of = metrics_for(ordered[starts])
    return lambda counts: metrics_of(np.add.reduceat(counts.take(order, 1), starts, axis=1))


def counted_mean(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns [resamples]: the mean of `values` [n]."""
    return _row_products(counts, values) / counts.sum(1)


def mean_correlation(counts: np.ndarray, scores_by_model: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """Returns [resamples]: Pearson's correlation of scores [n] with labels [n], averaged over the models."""
    return np.mean([_pearson(counts, scores, labels) for scores in scores_by_model], 0)


def mean_rank_correlation_function(
    scores_by_model: Sequence[np.ndarray], labels: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from counts to Spearman's correlation of scores [n] and labels [n], averaged over models."""
    label_ranks = _Ranks(labels)
    ranks_by_model = [_Ranks(scores) for scores in scores_by_model]

    def mean_rank_correlation(counts: np.ndarray) -> np.ndarray:
        of_labels = label_ranks.centred(counts)
        counted_labels = counts * of_labels
        label_squares = _row_products(counted_labels, of_labels)
        correlations = []
        for ranks in ranks_by_model:
            of_scores = ranks.centred(counts)
            score_squares = _row_products(counts * of_scores, of_scores)
            correlations.append(_correlation(_row_products(counted_labels, of_scores), label_squares, score_squares))
        return np.mean(correlations, 0)

    return mean_rank_correlation


def _pearson(counts: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns [resamples]: Pearson's correlation of two arrays [n], or NaN where either is constant."""
    first = first - first.mean(dtype=np.float64)
    second = second - second.mean(dtype=np.float64)
    total = counts.sum(1)
    first_mean, second_mean, first_square, second_square, product = (
        _row_products(counts, values) / total for values in (first, second, first**2, second**2, first * second)
    )
    first_variance = _variance(first_mean, first_square)
    second_variance = _variance(second_mean, second_square)
    return _correlation(product - first_mean * second_mean, first_variance, second_variance)


class _Ranks:
    """The ranks of some values [n] in any resample. Ties, and the repeats of a row, share their mean rank."""

    def __init__(self, values: np.ndarray) -> None:
        self._order = values.argsort()
        ordered = values[self._order]
        # For each row, how many rows lie below it, and how many do not lie above it.
        place_in_order = positions_of(self._order, len(values))
        self._below = np.searchsorted(ordered, ordered, "left")[place_in_order]
        self._not_above = np.searchsorted(ordered, ordered, "right")[place_in_order]

    def centred(self, counts: np.ndarray) -> np.ndarray:
        """Returns [resamples, n]: twice each row's distance from the mean rank. These are whole numbers, and exact."""
        running_count = np.zeros((len(counts), counts.shape[1] + 1))
        np.cumsum(counts.take(self._order, 1), axis=1, out=running_count[:, 1:])
        running_count -= running_count[:, -1:] / 2
        ranks = running_count.take(self._below, 1)
        ranks += running_count.take(self._not_above, 1)
        return ranks


def _row_products(matrix: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns [rows]: the dot product of each row with an array [n], or with the same row of another matrix.

    Unlike a matrix product, this wakes no threads, and so rounds alike however many there are.
    """
    return np.einsum("...n,...n->...", matrix, other)


def _variance(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    variance = mean_square - mean**2
    return np.where(variance > _MIN_RELATIVE_VARIANCE * mean_square, variance, 0)


def _correlation(covariance: np.ndarray, first_variance: np.ndarray, second_variance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(first_variance * second_variance)
    return covariance / np.where(scale > 0, scale, np.nan)
