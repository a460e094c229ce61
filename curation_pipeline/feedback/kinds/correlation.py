"""Measures of how alike two sets of scores are: Pearson's and Spearman's correlation, and concordant pairs."""

import numpy as np

from curation_pipeline.feedback.kinds.base import ratio


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Pearson's correlation of two arrays [n], or NaN if either is constant."""
    if not (np.ptp(first) and np.ptp(second)):
        return float("nan")
    first = first - first.mean()
    second = second - second.mean()
    return ratio(first @ second, np.sqrt((first @ first) * (second @ second)))


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Spearman's rank correlation of two arrays [n], or NaN if either is constant."""
    return correlation(mean_ranks(first), mean_ranks(second))


def order_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the share of concordant pairs between two arrays [images] that score the same images.

    Only pairs of images that both arrays put in a strict order count. With no such pair the result is NaN.
    """
    concordance = np.sign(first[:, None] - first) * np.sign(second[:, None] - second)  # 1, -1, or 0 for a tie
    return ratio((concordance > 0).sum(), (concordance != 0).sum())


def order_agreements(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns `order_agreement` [n] between the rows of two arrays [n, images]."""
    left, right = np.triu_indices(first.shape[1], 1)
    concordance = np.sign(first[:, left] - first[:, right]) * np.sign(second[:, left] - second[:, right])
    untied_pairs = (concordance != 0).sum(1)
    return np.where(untied_pairs, (concordance > 0).sum(1) / untied_pairs.clip(1), np.nan)


def mean_ranks(values: np.ndarray) -> np.ndarray:
    """Returns the rank [n] of each value, from 0.5 to n - 0.5. Ties share their mean rank.

    SciPy's `rankdata` is several times slower on small arrays, and its module takes almost half a second to import.
    """
    order = values.argsort()
    in_order = values[order]
    run_edges = np.flatnonzero(np.concatenate([[True], in_order[1:] != in_order[:-1], [True]]))  # runs of equal values
    run_starts = run_edges[:-1]
    run_ends = run_edges[1:]
    ranks = np.empty(len(values))
    ranks[order] = ((run_starts + run_ends) / 2).repeat(run_ends - run_starts)
    return ranks
