"""What a strategy works with: the `Pool` of judgements to choose from, and the `Selection` that enforces the rules.

A *strategy* chooses the subset of the training judgements that is most worth training on. A *position* is an index into
the pool's arrays. A *task* holds the judgements that one head learns from, as *rows*, and a *learner* is a task with
its features. A label is *flagged* if it is likely to be wrong. A *quota* is the share of the subset that one part of
the pool gets, such as one class.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.errors import ConfigError
from curation_pipeline.mining.strategies.limits import Limit, apportion, prompt_limit, quota_limit
from curation_pipeline.reward.arrays.indexing import positions_of

if TYPE_CHECKING:  # these import torch
    from curation_pipeline.reward.fitting.learner import Learner
    from curation_pipeline.reward.fitting.regularisation import Regularisation


@dataclass(frozen=True)
class Pool:
    """The training judgements of all tasks, in the order of the table `sample_losses`.

    Attributes:
        table_rows: [pool] each one's row in the table `judgements`.
        loss: [pool] its loss.
        suspicion: [pool] the probability that its label is wrong.
        flagged: bool [pool], whether review has flagged its label as likely wrong.
        prompt: [pool] a number for its prompt, or -1 for none.
        learners: One for each task. There are none if the losses are the user's own and there is no feedback.
        quota_part: [pool] an index into `quota_names`, or -1. None without quotas.
        quota_names: The names of the parts that have quotas, such as sources or classes.
        references: By task name, a checkpoint's outputs [items, 1, outputs] for each of the task's images under its
            prompt. A head on the subset is to approach these, in place of those of a head fitted to all unflagged
            judgements.
        tuned: By task name, a regularisation that need not be chosen again.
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
        """Returns the rows of the learner's task that are in the pool, and their positions."""
        task = learner.task
        rows = task.train[np.isin(task.table_rows[task.train], self.table_rows)]
        position_by_table_row = positions_of(self.table_rows, self.table_rows.max(initial=-1) + 1)
        return rows, position_by_table_row[task.table_rows[rows]]

    def part(self, learner: "Learner", rows: np.ndarray) -> "Pool":
        """Returns a smaller pool of only these rows of one learner's task. Its arrays are copies."""
        is_kept = np.isin(self.table_rows, learner.task.table_rows[rows])
        return replace(
            self,
            table_rows=self.table_rows[is_kept],
            loss=self.loss[is_kept],
            suspicion=self.suspicion[is_kept],
            flagged=self.flagged[is_kept],
            prompt=self.prompt[is_kept],
            learners=[learner],
            quota_part=None if self.quota_part is None else self.quota_part[is_kept],
        )


class TaskCandidates(NamedTuple):
    """One task's unflagged judgements of positive weight, and how many of them (`budget`) a strategy is to take."""

    learner: "Learner"
    rows: np.ndarray  # in the task
    positions: np.ndarray  # of the same judgements, in the pool
    budget: int


class Selection:
    """A subset in the making. A strategy calls `take` until `left` is zero, or it has no more to offer.

    Attributes:
        pool: The judgements to choose from.
        settings: The section `select`.
        count: The size that the subset is to have.
        rng: A seeded generator, for the strategy's random draws.
        positions: The positions taken so far, in order.
        reasons: Why each of those was taken.
        taken: bool [pool], whether each judgement is taken.
    """

    def __init__(self, pool: Pool, settings: SelectSettings, count: int, seed: int) -> None:
        self.pool = pool
        self.settings = settings
        self.count = count
        self.rng = np.random.default_rng(seed)
        self.positions: list[int] = []
        self.reasons: list[str] = []
        self.taken = np.zeros(len(pool), bool)

        self._quota: Limit | None = None
        self._limits: list[Limit] = []
        if pool.quota_part is not None:
            self._quota = quota_limit(pool.quota_part, pool.quota_names, settings.quotas, count)
            self._limits.append(self._quota)
        if settings.max_per_prompt:
            self._limits.append(prompt_limit(pool.prompt, settings.max_per_prompt))

    @property
    def left(self) -> int:
        """How many more judgements the subset needs."""
        return self.count - len(self.positions)

    def admits(self, positions: np.ndarray) -> np.ndarray:
        """Returns for each position whether it is still free, and its quota and its prompt have room for it."""
        is_admitted = ~self.taken[positions]
        for limit in self._limits:
            is_admitted &= limit.admits(positions)
        return is_admitted

    def take(self, positions: ArrayLike, reason: str, most: int | None = None) -> np.ndarray:
        """Adds judgements to the subset in the given order, each once, as far as its size and the limits allow.

        Args:
            positions: [n] indices into the pool, the most wanted first.
            reason: Why they are taken, for the subset's column `reason`.
            most: The most to take in this call.

        Returns:
            bool [n]: whether each was taken by this call.
        """
        positions = self._checked_positions(positions)
        max_count = max(self.left if most is None else min(most, self.left), 0)
        admitted = np.flatnonzero(self.admits(positions))
        _, first_mentions = np.unique(positions[admitted], return_index=True)
        admitted = admitted[np.sort(first_mentions)]

        was_taken = np.zeros(len(positions), bool)
        if self._limits:
            taken_count = 0
            for index in admitted.tolist():
                if taken_count >= max_count:
                    break
                if self._claim_room(positions[index]):
                    was_taken[index] = True
                    taken_count += 1
        else:
            was_taken[admitted[:max_count]] = True
        self.taken[positions[was_taken]] = True
        self.positions += positions[was_taken].tolist()
        self.reasons += [reason] * int(was_taken.sum())
        return was_taken

    def give_back(self, positions: np.ndarray) -> None:
        """Removes these taken positions from the subset, which frees their room in the limits."""
        self.taken[positions] = False
        for limit in self._limits:
            np.add.at(limit.room, limit.part[positions], 1)
        is_kept = self.taken[self.positions].tolist()
        self.positions = list(compress(self.positions, is_kept))
        self.reasons = list(compress(self.reasons, is_kept))

    def believed_by_task(self) -> Iterator[TaskCandidates]:
        """Yields for each task its unflagged judgements of positive weight, with its part of the subset's size.

        A task that has none, or no part, is skipped. Raises ConfigError if the pool has judgements but no tasks, as
        with the user's own losses and no feedback.
        """
        if len(self.pool) and not self.pool.learners:
            raise ConfigError(f"The strategy '{self.settings.strategy}' needs feedback. Use top_loss or random.")
        rows_and_positions = [self.pool.rows_of(learner) for learner in self.pool.learners]
        budgets = self._budgets([positions for _, positions in rows_and_positions])
        for learner, (rows, positions), budget in zip(self.pool.learners, rows_and_positions, budgets, strict=True):
            is_believed = ~self.pool.flagged[positions] & (learner.task.weight[rows] > 0)
            believed_count = int(is_believed.sum())
            if budget and believed_count:
                yield TaskCandidates(learner, rows[is_believed], positions[is_believed], min(budget, believed_count))

    def fill(self) -> None:
        """Fills the places that a strategy has left open with the least suspect judgements, flagged ones last."""
        if not self.left:
            return
        by_suspicion = np.argsort(self.pool.suspicion, kind="stable")
        self.take(by_suspicion[~self.pool.flagged[by_suspicion]], "fills the subset to its size")
        self.take(by_suspicion, "flagged, but needed to fill the subset to its size")

    def _claim_room(self, position: int) -> bool:
        """Uses up one place for the position in every limit if all have room, and returns whether they had."""
        if not all(limit.room[limit.part[position]] > 0 for limit in self._limits):
            return False
        for limit in self._limits:
            limit.room[limit.part[position]] -= 1
        return True

    def _checked_positions(self, given: ArrayLike) -> np.ndarray:
        """Returns what a strategy gave as an array of positions. Raises ConfigError if it is not one."""
        positions = np.asarray(given)
        are_integers = positions.dtype.kind in "iu" or not positions.size
        if positions.ndim != 1 or not are_integers or ((positions < 0) | (positions >= len(self.pool))).any():
            raise ConfigError(
                f"The strategy '{self.settings.strategy}' must give 'take' a list of positions in the pool: whole "
                f"numbers from 0 to {len(self.pool) - 1}."
            )
        return positions.astype(int, copy=False)

    def _budgets(self, positions_by_task: Sequence[np.ndarray]) -> list[int]:
        """Divides the subset's size among the tasks: by their sizes, or by what the quotas let each one give."""
        sizes = np.array([len(positions) for positions in positions_by_task])
        if self._quota is None:
            shares = sizes.astype(float)
        else:
            part_sizes = np.bincount(self._quota.part, minlength=len(self._quota.room))
            taken_share_by_part = self._quota.room / np.maximum(part_sizes, 1)
            shares = np.array(
                [taken_share_by_part[self._quota.part[positions]].sum() for positions in positions_by_task]
            )
        return apportion(self.count, shares, sizes).tolist()
