"""Percentiles: of values among themselves, and against stored quantiles."""

import numpy as np


def quantiles_of(values: np.ndarray) -> tuple[float, ...]:
    """Returns 101 numbers: the value at each percentile from 0 to 100."""
    return tuple(np.quantile(values, np.linspace(0, 1, 101)).tolist())


def percentiles_against(values: np.ndarray, quantiles: np.ndarray | tuple[float, ...]) -> np.ndarray:
    """Returns where each value falls, from 0 to 100, in a distribution that is given by evenly spaced `quantiles`."""
    return np.interp(values, quantiles, np.linspace(0, 100, len(quantiles)))


def rank_percentiles(keys: np.ndarray, pool: np.ndarray | None = None, *, tie_share: float = 0.5) -> np.ndarray:
    """Returns [n]: the share of its pool that each row is above, from 0 to 100.

    Args:
        keys: [n] values to rank, or [n, columns], where later columns break the ties of earlier ones.
        pool: [n] numbers from 0. Rows are ranked only against those with the same one. By default all share one.
        tie_share: How much of each equal row, itself included, a row counts as being above. A half gives equal rows
            their mean rank.
    """
    if pool is None:
        pool = np.zeros(len(keys), int)
    else:
        keys = np.column_stack([pool, keys])
    axis = 0 if keys.ndim > 1 else None
    _, distinct_key, counts = np.unique(keys, axis=axis, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - (1 - tie_share) * counts)[distinct_key]
    pool_sizes = np.bincount(pool)
    in_earlier_pools = np.cumsum(pool_sizes) - pool_sizes
    return 100 * (ranks - in_earlier_pools[pool]) / pool_sizes[pool]
