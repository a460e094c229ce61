"""Pearson's and Spearman's correlation."""

import numpy as np

from curation_pipeline.feedback.kinds.base import ratio


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    if not (np.ptp(first) and np.ptp(second)):
        return float("nan")
    first, second = first - first.mean(), second - second.mean()
    return ratio(first @ second, np.sqrt((first @ first) * (second @ second)))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return correlation(_ranks(first), _ranks(second))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. On the small arrays of a bootstrap, scipy's `rankdata` is several times slower."""
    order = values.argsort()
    ordered, ranks = values[order], np.empty(len(values))
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    ranks[order] = ((edges[1:] + edges[:-1]) / 2).repeat(edges[1:] - edges[:-1])
    return ranks
