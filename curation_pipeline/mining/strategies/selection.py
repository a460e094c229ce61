"""Choosing the hard subset: the pool to choose from, and the rules that every strategy obeys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.mining.strategies.limits import Limit, apportion, prompt_limit, quota_limit
from curation_pipeline.reward.arrays.indexing import positions_of

if TYPE_CHECKING:  # these import torch
    from curation_pipeline.reward.fitting.learner import Learner
    from curation_pipeline.reward.fitting.regularisation import Regularisation


@dataclass(frozen=True)
class Pool:
    """Training judgements in the order of their table. A *position* is an index into these arrays.

    `references` may hold, by task name, outputs to believe in place of a head fitted to the unflagged judgements.
    `tuned` may hold a task's regularisation, to spare choosing it again.
    """

    table_rows: np.ndarray
    loss: np.ndarray
    suspicion: np.ndarray
    flagged: np.ndarray
    prompt: np.ndarray
    learners: Sequence["Learner"]
    quota_part: np.ndarray | None = None
    quota_names: Sequence[str] = ()
    references: Mapping[str, np.ndarray] = field(default_factory=dict)
    tuned: Mapping[str, "Regularisation"] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table_rows)

    def rows_of(self, learner: "Learner") -> tuple[np.ndarray, np.ndarray]:
        """The task's rows that are in the pool, and their positions."""
        rows = learner.task.train[np.isin(learner.task.table_rows[learner.task.train], self.table_rows)]
        own = learner.task.table_rows[rows]
        return rows, positions_of(self.table_rows, self.table_rows.max(initial=-1) + 1)[own]

    def part(self, learner: "Learner", rows: np.ndarray) -> "Pool":
        """The pool of some rows of one task."""
        kept = np.isin(self.table_rows, learner.task.table_rows[rows])
        arrays: dict[str, Any] = {
            name: value[kept] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, learners=[learner], **arrays)


class Selection:
    """A subset in the making. A strategy calls `take` until `left` is zero."""

    def __init__(self, pool: Pool, settings: SelectSettings, count: int, seed: int) -> None:
        self.pool, self.settings, self.count = pool, settings, count
        self.rng = np.random.default_rng(seed)
        self.positions: list[int] = []
        self.reasons: list[str] = []
        self.taken = np.zeros(len(pool), bool)
        self._limits: list[Limit] = []
        if pool.quota_part is not None:
            self._limits.append(quota_limit(pool.quota_part, pool.quota_names, settings.quotas, count))
        if settings.max_per_prompt:
            self._limits.append(prompt_limit(pool.prompt, settings.max_per_prompt))

    @property
    def left(self) -> int:
        return self.count - len(self.positions)

    def admits(self, positions: np.ndarray) -> np.ndarray:
        admitted = ~self.taken[positions]
        for limit in self._limits:
            admitted &= limit.admits(positions)
        return admitted

    def take(self, positions: ArrayLike, reason: str, most: int | None = None) -> np.ndarray:
        """Takes them in order, each once, as far as the limits allow. Returns whether each was taken."""
        positions, most = self._checked(positions), self.left if most is None else min(most, self.left)
        took = np.zeros(len(positions), bool)
        admitted = np.flatnonzero(self.admits(positions))
        admitted = admitted[np.sort(np.unique(positions[admitted], return_index=True)[1])]
        if not self._limits:
            took[admitted[: max(most, 0)]] = True
        for index in admitted.tolist() if self._limits else ():
            if most <= 0:
                break
            if all(limit.room[limit.part[positions[index]]] > 0 for limit in self._limits):
                took[index], most = True, most - 1
                for limit in self._limits:
                    limit.room[limit.part[positions[index]]] -= 1
        self.taken[positions[took]] = True
        self.positions += positions[took].tolist()
        self.reasons += [reason] * int(took.sum())
        return took

    def give_back(self, positions: np.ndarray) -> None:
        """Undoes `take` for these."""
        self.taken[positions] = False
        for limit in self._limits:
            np.add.at(limit.room, limit.part[positions], 1)
        kept = self.taken[self.positions].tolist()
        self.positions, self.reasons = list(compress(self.positions, kept)), list(compress(self.reasons, kept))

    def believed_by_task(self) -> Iterator[tuple["Learner", np.ndarray, np.ndarray, int]]:
        """Each task with its unflagged rows, their positions, and its part of the budget."""
        if len(self.pool) and not self.pool.learners:
            raise ConfigError(f"The strategy '{self.settings.strategy}' needs feedback. Use top_loss or random.")
        owned = [self.pool.rows_of(learner) for learner in self.pool.learners]
        budgets = self._budgets([positions for _, positions in owned])
        for learner, (rows, positions), budget in zip(self.pool.learners, owned, budgets, strict=True):
            believed = ~self.pool.flagged[positions] & (learner.task.weight[rows] > 0)
            if budget and believed.any():
                yield learner, rows[believed], positions[believed], min(budget, int(believed.sum()))

    def fill(self) -> None:
        """Makes up the count where a strategy ran out of judgements that it would choose."""
        if not self.left:
            return
        order = np.argsort(self.pool.suspicion, kind="stable")
        self.take(order[~self.pool.flagged[order]], "fills the subset to its size")
        self.take(order, "flagged, but needed to fill the subset to its size")

    def _checked(self, given: ArrayLike) -> np.ndarray:
        positions = np.asarray(given)
        is_whole = positions.dtype.kind in "iu" or not positions.size
        if positions.ndim != 1 or not is_whole or ((positions < 0) | (positions >= len(self.pool))).any():
            raise ConfigError(
                f"The strategy '{self.settings.strategy}' must give 'take' a list of positions in the pool: whole "
                f"numbers from 0 to {len(self.pool) - 1}."
            )
        return positions.astype(int, copy=False)

    def _budgets(self, positions: Sequence[np.ndarray]) -> list[int]:
        sizes = np.array([len(own) for own in positions])
        shares = sizes.astype(float)
        if self.pool.quota_part is not None:
            quota = self._limits[0]
            kept = quota.room / np.maximum(np.bincount(quota.part, minlength=len(quota.room)), 1)
            shares = np.array([kept[quota.part[own]].sum() for own in positions])
        return apportion(self.count, shares, sizes).tolist()
