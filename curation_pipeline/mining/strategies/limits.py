"""Limits on what a subset may take: quotas, and the cap per prompt.

A *position* is the index of a judgement in the pool that the subset is chosen from.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curation_pipeline.errors import ConfigError, did_you_mean


@dataclass
class Limit:
    """Divides the pool into parts, each of which may give only so many more judgements to the subset."""

    part: np.ndarray  # [pool]: the part of each judgement
    room: np.ndarray  # [parts]: how many more each part may give

    def admits(self, positions: np.ndarray) -> np.ndarray:
        """Returns for each of the positions whether its part still has room."""
        return self.room[self.part[positions]] > 0


def apportion(count: int, shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Divides `count` among parts in proportion to their `shares`, by the largest remainder method.

    No part gets more than its size, and what a full part cannot take goes to the others. All arrays are [parts].
    """
    allotted = np.zeros(len(sizes), np.int64)
    while True:
        remaining = count - allotted.sum()
        open_shares = np.where(allotted < sizes, shares, 0)
        if remaining <= 0 or not open_shares.any():
            return allotted
        exact = remaining * open_shares / open_shares.sum()
        rounded = np.floor(exact).astype(np.int64)
        by_largest_remainder = np.argsort(rounded - exact, kind="stable")
        rounded[by_largest_remainder[: remaining - rounded.sum()]] += 1
        allotted = np.minimum(allotted + rounded, sizes)


def quota_limit(part: np.ndarray, names: Sequence[str], quotas: Mapping[str, float], count: int) -> Limit:
    """Returns the limit that shares out a subset of `count` judgements among the parts of the pool.

    Raises ConfigError if a quota names no part.

    Args:
        part: [pool] each judgement's index into `names`. Those with -1 are in no part, and keep their natural share.
        names: The parts' names, such as sources or classes.
        quotas: The relative share of a part, by its name. It is 1 for a part that is not listed.
        count: The size of the subset.
    """
    for name in quotas:
        if name not in names:
            raise ConfigError(f"select.quotas: no training judgement falls under '{name}'. {did_you_mean(name, names)}")
    limit_part = part + 1  # so that part 0 holds the judgements that are in none
    sizes = np.bincount(limit_part, minlength=len(names) + 1)
    count_outside_parts = count * sizes[0] // max(len(part), 1)
    shares = np.array([quotas.get(name, 1.0) for name in names])
    room = apportion(count - count_outside_parts, shares, sizes[1:])
    return Limit(limit_part, np.array([count - room.sum(), *room]))


def prompt_limit(prompt: np.ndarray, cap: int) -> Limit:
    """Returns the limit of `cap` judgements for each prompt. In `prompt` [pool], -1 (none) is not capped."""
    prompt_count = prompt.max(initial=-1) + 1
    return Limit(prompt + 1, np.array([len(prompt), *[cap] * prompt_count]))
