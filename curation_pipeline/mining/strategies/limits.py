"""Quotas and the cap per prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curation_pipeline.core.errors import ConfigError, did_you_mean


@dataclass
class Limit:
    """Each judgement belongs to one part, and each part has so much `room` left."""

    part: np.ndarray
    room: np.ndarray

    def admits(self, positions: np.ndarray) -> np.ndarray:
        return self.room[self.part[positions]] > 0


def apportion(count: int, shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to `shares`, none above its size. What a full part cannot take goes to the others."""
    given = np.zeros(len(sizes), np.int64)
    while (left := count - given.sum()) > 0 and (open_shares := shares * (given < sizes)).any():
        due = left * open_shares / open_shares.sum()
        whole = np.floor(due).astype(np.int64)
        whole[np.argsort(whole - due, kind="stable")[: left - whole.sum()]] += 1
        given = np.minimum(given + whole, sizes)
    return given


def quota_limit(part: np.ndarray, names: Sequence[str], quotas: Mapping[str, float], count: int) -> Limit:
    """Parts get equal shares, or the `quotas` given (1 where left out).

    Part -1 has none, and keeps its natural share.
    """
    for name in quotas:
        if name not in names:
            raise ConfigError(f"select.quotas: no training judgement falls under '{name}'. {did_you_mean(name, names)}")
    sizes = np.bincount(part + 1, minlength=len(names) + 1)
    outside = count * sizes[0] // max(len(part), 1)
    shares = np.array([quotas.get(name, 1.0) for name in names])
    inside = apportion(count - outside, shares, sizes[1:])
    return Limit(part + 1, np.array([count - inside.sum(), *inside]))


def prompt_limit(prompt: np.ndarray, cap: int) -> Limit:
    """Judgements with no prompt (-1) are not capped."""
    return Limit(prompt + 1, np.array([len(prompt), *[cap] * (prompt.max(initial=-1) + 1)]))
