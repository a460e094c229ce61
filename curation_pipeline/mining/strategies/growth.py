"""Grows a subset greedily, batch by batch. The strategies `learnable` and `coverage` differ only in how they pick.

Each batch is picked from a bounded sample of candidates, so the cost is linear in the size of the subset. Two rules
hold beside the picking:

- The subset is spread over *questions*, which are what the judgements about the same images answer. Each question gets
  one answer before any gets a second, and so on.
- A rare *label value*, that is, a class or a step of a rating scale, keeps its share.

The *pool* is all the training judgements, of which those that are *flagged* as likely wrong are never picked here. A
*task* holds those that one head learns from, as *rows*, and its *budget* is its part of the subset's size. A
`GrowingHead` is a linear head on the subset so far, with the *reference* that it is to approach: the best head that is
known for the whole task.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from curation_pipeline.core.compute.heap import keeping_freed_memory
from curation_pipeline.core.progress import progress
from curation_pipeline.mining.strategies.growing_head import ALWAYS_REFIT_BELOW_ROWS, GrowingHead
from curation_pipeline.mining.strategies.reference import reference_head
from curation_pipeline.mining.strategies.selection import Pool, Selection
from curation_pipeline.mining.strategies.spreading import (
    label_value_numbers,
    representative_answers,
)
from curation_pipeline.reward.arrays.indexing import renumber
from curation_pipeline.reward.fitting.learner import Learner

_MAX_CANDIDATES = 4096  # for one batch
_MIN_CANDIDATES_PER_PICK = 4
_MAX_BATCH_SIZE = 512
_BATCH_SHARE_OF_SUBSET = 0.05  # of the subset so far
_MAX_SMALL_BATCHES = 200  # a batch is at least the budget divided by this
_MAX_EXCHANGES = 15
_EXCHANGED_SHARE = 0.05  # of the subset, each time
# Under the reference's own penalty, a small subset could reach it only through extreme labels, wrong ones among them.
_SUBSET_PENALTY_FACTOR = 0.3
_RARE_BELOW_SHARE = 0.5  # of the count that the average label value has
_RARE_VALUE_REASON = "keeps a rare value"
_REPRESENTATIVE_REASON = "one of an even spread of the answers to its question"

Picker = Callable[[GrowingHead, np.ndarray, int], np.ndarray]
"""Takes the subset's head, sorted rows of its task and a count. Returns that many indices into the rows, best first."""


def grow_subset(
    selection: Selection, pick: Picker, reason: str, *, update_weights: bool, pick_for_removal: Picker | None = None
) -> None:
    """Fills each task's part of a selection from its unflagged judgements.

    Args:
        selection: The subset to fill.
        pick: Picks the best of some candidates to add.
        reason: Is recorded for each judgement that it picks.
        update_weights: Whether `pick` needs the subset's head to be fitted, or only the covariance of its weights.
        pick_for_removal: Later picks can make early ones needless. In a small subset, the rows that this picks are
            exchanged for better ones.
    """
    with progress("Selecting", selection.count, "judgements") as advance, keeping_freed_memory():
        for learner, rows, positions, budget in selection.believed_by_task():
            head = _empty_head(selection.pool, learner, rows)
            subset = _TaskSubset(selection, head, rows, positions, budget, pick, update_weights=update_weights)
            advance(subset.take_representative_answers())
            advance(subset.take_rare_values())
            subset.fill(reason, advance)
            if pick_for_removal and 1 < budget < min(len(rows), ALWAYS_REFIT_BELOW_ROWS, head.max_rows_at_once):
                subset.exchange(pick_for_removal, reason)
            subset.restore_missing_values()


def _empty_head(pool: Pool, learner: Learner, rows: np.ndarray) -> GrowingHead:
    """Returns the head of an empty subset of these rows, with its reference."""
    task = learner.task
    description = f"a reference on {len(rows) / len(task.train):.0%} of the rows"
    regularisation = pool.tuned.get(task.name) or learner.tune(rows, task.weight, reuse_as=description)
    regularisation = replace(regularisation, confidence=1.0)
    reference = reference_head(learner, rows, regularisation, pool.references.get(task.name))
    return GrowingHead(learner, rows, reference, replace(regularisation, l2=regularisation.l2 * _SUBSET_PENALTY_FACTOR))


class _TaskSubset:
    """One task's part of the subset while it grows. It keeps the selection and the head in step.

    A *candidate* is an index into `rows` (in the task) and `positions` (in the selection's pool). Candidates wait in a
    shuffled queue. Each batch is picked from the front of it, and those that are passed over go to its back.
    """

    def __init__(
        self,
        selection: Selection,
        head: GrowingHead,
        rows: np.ndarray,
        positions: np.ndarray,
        budget: int,
        pick: Picker,
        *,
        update_weights: bool,
    ) -> None:
        self._selection = selection
        self._head = head
        self._task = head.task
        self._rows = rows
        self._positions = positions
        self._budget = budget
        self._picker = pick
        self._update_weights = update_weights
        self._max_candidates = min(_MAX_CANDIDATES, head.max_rows_at_once)

        self._queue = selection.rng.permutation(len(rows))
        self._taken_count = 0
        _, self._question = renumber(self._task.questions.of_row[rows])  # [candidates]
        self._taken_by_question = np.zeros(len(rows), int)
        self._label_value = label_value_numbers(self._task, rows)  # [candidates]
        self._is_protected = np.zeros(len(rows), bool)  # [candidates]: from being exchanged

    def take_representative_answers(self) -> int:
        """Where the budget holds many answers to each question, takes most of them at once. Returns how many."""
        if not self._task.questions.has_repeats:
            return 0
        candidates = representative_answers(self._task, self._rows, self._budget, self._selection.rng)
        return self._take(candidates, _REPRESENTATIVE_REASON)

    def take_rare_values(self) -> int:
        """Gives each rare label value its share of the budget, and returns how many judgements that took.

        This comes before the greedy picks, since a head that hedges on a rare value would pick hardly any of it.
        """
        count_before = self._taken_count
        value_counts = np.bincount(self._label_value[self._label_value >= 0])
        rare_below = _RARE_BELOW_SHARE * value_counts.sum() / max(len(value_counts), 1)
        for value in np.flatnonzero(value_counts < rare_below):
            has_value = self._label_value == value
            taken_of_question = self._taken_by_question[self._question]
            is_next_in_turn = taken_of_question == taken_of_question.min()
            candidates = np.flatnonzero(has_value & self._selection.admits(self._positions) & is_next_in_turn)
            candidates = self._first_of_each_question(candidates)

            fair_count = value_counts[value] * self._budget // len(self._rows)
            missing_count = fair_count - np.count_nonzero(self._is_taken() & has_value)
            count = min(missing_count, len(candidates), self._budget - self._taken_count)
            if count <= 0:
                continue
            if len(candidates) <= self._max_candidates:
                picks = self._pick(candidates, count)
            else:
                picks = self._selection.rng.permutation(candidates)[:count]
            self._take(picks, _RARE_VALUE_REASON)
            self._is_protected[picks] = True
        return self._taken_count - count_before

    def fill(self, reason: str, advance: Callable[[int], object] | None = None) -> None:
        """Picks batches until the budget is spent or no candidate is left. `advance` is told the size of each."""
        selection = self._selection
        while self._taken_count < self._budget and len(self._queue):
            front, rest = self._split_queue()
            candidates = np.sort(front[selection.admits(self._positions[front])])
            if batch_size := self._batch_size(len(candidates)):
                picks = self._first_of_each_question(self._pick(candidates, batch_size))
                count = self._take(picks, reason)
                if advance:
                    advance(count)
            passed_over = candidates[~selection.taken[self._positions[candidates]]]
            self._queue = np.concatenate([rest, selection.rng.permutation(passed_over)])

    def exchange(self, pick_for_removal: Picker, reason: str) -> None:
        """Again and again removes the least useful picks and fills their places, until that changes nothing."""
        for _ in range(_MAX_EXCHANGES):
            taken_before = self._selection.taken.copy()
            removable = np.flatnonzero(self._is_taken() & ~self._is_protected)
            if len(removable) >= 2:
                count = max(int(len(removable) * _EXCHANGED_SHARE), 1)
                self._remove(removable[pick_for_removal(self._head, self._rows[removable], count)])
            self.fill(reason)
            if np.array_equal(taken_before, self._selection.taken):
                break

    def restore_missing_values(self) -> None:
        """Gives each label value that the subset lacks one place, which it takes from the commonest value.

        It does nothing in a subset that is too small to afford a place for every value.
        """
        value_count = self._label_value.max() + 1
        # A step between two others teaches little, so on a long scale a small subset cannot afford every step.
        min_places_per_value = 2 if self._task.classes else value_count
        if self._taken_count < value_count * min_places_per_value:
            return
        for value in range(value_count):
            taken = np.flatnonzero(self._is_taken() & (self._label_value >= 0))
            taken_counts = np.bincount(self._label_value[taken], minlength=value_count)
            is_available = (self._label_value == value) & self._selection.admits(self._positions)
            candidates = np.flatnonzero(is_available)[: self._head.max_rows_at_once]
            if taken_counts[value] or not len(candidates) or taken_counts.max() <= 1:
                continue
            new_pick = self._pick(candidates, 1)
            # It replaces an answer to the same question if there is one, or else to the one with the most answers.
            of_commonest_value = taken[self._label_value[taken] == taken_counts.argmax()]
            questions = self._question[of_commonest_value]
            by_preference = np.lexsort((self._taken_by_question[questions], questions == self._question[new_pick]))
            self._remove(of_commonest_value[by_preference[-1:]])
            self._take(new_pick, _RARE_VALUE_REASON)

    def _batch_size(self, candidate_count: int) -> int:
        """Returns the size of the next batch, which grows with the subset. It is zero with no candidates."""
        wanted = max(int(self._taken_count * _BATCH_SHARE_OF_SUBSET), self._budget // _MAX_SMALL_BATCHES, 1)
        return min(
            wanted,
            _MAX_BATCH_SIZE,
            math.ceil(candidate_count / _MIN_CANDIDATES_PER_PICK),
            math.ceil(self._budget / self._selection.settings.rounds),
            self._budget - self._taken_count,
        )

    def _split_queue(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first candidates in the queue whose questions have the fewest answers taken, and the rest."""
        if not self._task.questions.has_repeats:
            return self._queue[: self._max_candidates], self._queue[self._max_candidates :]
        taken_of_question = self._taken_by_question[self._question[self._queue]]
        front = np.flatnonzero(taken_of_question == taken_of_question.min())[: self._max_candidates]
        return self._queue[front], np.delete(self._queue, front)

    def _first_of_each_question(self, candidates: np.ndarray) -> np.ndarray:
        """Returns the candidates in their order, without any whose question an earlier one has."""
        _, first_indices = np.unique(self._question[candidates], return_index=True)
        return candidates[np.sort(first_indices)]

    def _is_taken(self) -> np.ndarray:
        """Returns bool [candidates]: whether each is in the subset."""
        return self._selection.taken[self._positions]

    def _pick(self, candidates: np.ndarray, count: int) -> np.ndarray:
        """Returns the `count` of these sorted candidates that the strategy finds best, without taking them."""
        return candidates[self._picker(self._head, self._rows[candidates], count)]

    def _take(self, candidates: np.ndarray, reason: str) -> int:
        """Adds the candidates to the subset as far as the selection's limits allow, and returns how many it added."""
        taken = candidates[self._selection.take(self._positions[candidates], reason)]
        if len(taken):
            self._head.add(np.sort(self._rows[taken]), update_weights=self._update_weights)
        np.add.at(self._taken_by_question, self._question[taken], 1)
        self._taken_count += len(taken)
        return len(taken)

    def _remove(self, candidates: np.ndarray) -> None:
        """Takes the candidates out of the subset, and puts them at the front of the queue."""
        self._selection.give_back(self._positions[candidates])
        self._head.remove(np.sort(self._rows[candidates]))
        np.subtract.at(self._taken_by_question, self._question[candidates], 1)
        self._taken_count -= len(candidates)
        self._queue = np.concatenate([candidates, self._queue])
