"""The checkpoint in use and a candidate against each other, on today's labels. Test rows play no part."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.feedback.kinds.correlation import rank_correlation
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.training_keys import training_keys_of
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.figures.evaluation_set import (
    CV,
    EvaluationSet,
    cross_validated_sets,
    held_out_sets,
    is_split_large_enough,
)
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import with_shared_bias
from curation_pipeline.reward.tasks.task import Task

_RESAMPLES = 400
_ROWS_FOR_DIRECTION, _FEWEST_FOR_DIRECTION = 500, 10
_OPPOSITE = -0.3  # a rank correlation between two models' scores


class Contest(NamedTuple):
    """The outcome on the rows of one source."""

    aspect: str
    source: str
    metric: str
    candidate_value: float
    in_use_value: float
    sign: int  # of the candidate's lead, where its whole 95% interval lies on one side of zero, and otherwise 0
    images: int
    by_folds: bool = False
    of_encoders: bool = False  # between new heads on their two encoders, and not the checkpoints themselves

    @property
    def lead(self) -> float:
        """By how much the candidate is ahead."""
        return self.candidate_value - self.in_use_value


@dataclass(frozen=True)
class CheckpointPair:
    in_use: Output
    candidate: Output
    learners: Sequence[Learner]
    vectors: CheckpointVectors

    @property
    def encoders_differ(self) -> bool:
        """Whether they are built on different encoders, before any fine-tuning."""
        return not self._in_use.is_based_on(self._candidate.base or self._candidate.encoder)

    def can_keep(self) -> bool:
        """Whether the checkpoint in use can stay. Its heat maps must lie on the patches of the project's encoder."""
        return self.vectors.has_same_patch_grid(self._in_use) or all(
            head.spec.head != REGIONS for head in self._in_use.heads
        )

    def has_other_classes(self) -> bool:
        return any(_shares_no_class(self._in_use, learner.task) for learner in self.learners)

    def contests(self) -> Iterator[Contest]:
        """Yields a contest for each source with validation rows.

        Where those are few and the encoders differ, it also yields one between the encoders, by cross-validation.
        """
        is_tuned = self._in_use.base or self._candidate.base
        for learner, task_in_use in self._shared_tasks:
            yield from self._on_validation(learner.task, task_in_use)
            if self.encoders_differ and not is_tuned and _needs_folds(learner):
                yield from self._between_encoders(learner)

    def wins_on_all_rows(self, aspects: Collection[str]) -> Iterator[Contest]:
        """Yields the contests that the candidate clearly wins on the training and validation rows of small tasks.

        For each row, a linear head that has not seen it stands in for the candidate. The checkpoint in use may have
        been trained on the row, which can only flatter it. So a win is sound, and any other outcome says nothing.
        """
        for learner, task_in_use in self._shared_tasks:
            if learner.task.aspect not in aspects or not _needs_folds(learner):
                continue
            rows = _all_but_test(learner.task)
            before = self._predict(self._in_use, task_in_use, rows)
            after = _out_of_fold(learner, rows)
            for eval_set in cross_validated_sets(learner.folds, rows, _RESAMPLES):
                yield from (contest for contest in _contest(eval_set, before, after) if contest.sign > 0)

    def reversed_aspects(self) -> Iterator[str]:
        """Yields the aspects for which the two order the labelled images in opposite ways."""
        for learner, task_in_use in self._shared_tasks:
            task = learner.task
            rows = _all_but_test(task)[:_ROWS_FOR_DIRECTION]  # rows are in the order of hashes, so this is a sample
            if task.head != SCORE or len(rows) < _FEWEST_FOR_DIRECTION:
                continue
            entries = task.entries_of(rows)
            before = self._predict(self._in_use, task_in_use, rows)[entries, 0, 0]
            after = self._predict(self._candidate, task, rows)[entries, 0, 0]
            if rank_correlation(before, after) < _OPPOSITE:
                yield task.aspect

    @cached_property
    def _in_use(self) -> Checkpoint:
        return Checkpoint.load(self.in_use.folder)

    @cached_property
    def _candidate(self) -> Checkpoint:
        return Checkpoint.load(self.candidate.folder)

    @cached_property
    def _shared_tasks(self) -> list[tuple[Learner, Task]]:
        """The learners that both checkpoints can answer, each with its task as the one in use names it."""
        shared = []
        for learner in self.learners:
            task = learner.task
            if not self._candidate.head(task.aspect, task.head) or (task.head == REGIONS and not self.can_keep()):
                continue
            aspect = self._aspect_in_use(task)
            if aspect is None:
                continue
            task_in_use = task if aspect == task.aspect else replace(task, aspect=aspect)
            if not _shares_no_class(self._in_use, task_in_use):
                shared.append((learner, task_in_use))
        return shared

    def _aspect_in_use(self, task: Task) -> str | None:
        """Returns the task's aspect, or the one that it was renamed from. None if the checkpoint in use has neither."""
        if self._in_use.head(task.aspect, task.head):
            return task.aspect
        aspects_gone = set(self._in_use.aspects) - set(self._candidate.aspects)
        renamed = [aspect for aspect in aspects_gone if self._in_use.head(aspect, task.head)]
        sources_then = {entry.get("path") for entry in self._in_use.lineage.get("feedback", ())}
        has_same_sources = any(source.name in sources_then for source in task.sources)
        return renamed[0] if len(renamed) == 1 and has_same_sources else None

    def _on_validation(self, task: Task, task_in_use: Task) -> Iterator[Contest]:
        rows = task.rows_of(VAL)
        if not len(rows):
            return
        before = self._predict(self._in_use, task_in_use, rows)
        after = self._predict(self._candidate, task, rows)
        is_fair = self._is_fair(task)
        for eval_set in held_out_sets(task, VAL, _RESAMPLES, these_prompts=True):
            if is_fair[eval_set.rows].any():
                yield from _contest(eval_set.subset(is_fair[eval_set.rows]), before, after)

    def _is_fair(self, task: Task) -> np.ndarray:
        """[rows]: False where only one of the two saw a row's images, or the one in use saw a version of them."""
        seen_before = training_keys_of(self.in_use.folder)
        seen_now = training_keys_of(self.candidate.folder)
        if seen_before is None or seen_now is None:
            return np.ones(len(task.source), bool)
        return ~seen_before.leaked_rows(task, seen_now) & (seen_before.has_rows(task) == seen_now.has_rows(task))

    def _between_encoders(self, learner: Learner) -> Iterator[Contest]:
        """Fits plain linear heads on each encoder, so that nothing else differs."""
        task = learner.task
        rows = _all_but_test(task)
        outputs = []
        for checkpoint in (self._in_use, self._candidate):
            # A learner projects all of its task's images, also those of rows that it never looks at.
            embeddings = self._embeddings(checkpoint, task, np.arange(len(task.source)))
            prompts = any(head.spec.prompts for head in checkpoint.heads)
            plain = replace(learner, embeddings=embeddings, prompts=prompts, flip=False, imported=None, scratch=None)
            outputs.append(_out_of_fold(plain, rows))
        for eval_set in cross_validated_sets(learner.folds, rows, _RESAMPLES):
            yield from (contest._replace(of_encoders=True) for contest in _contest(eval_set, *outputs))

    def _predict(self, checkpoint: Checkpoint, task: Task, rows: np.ndarray) -> np.ndarray:
        outputs = checkpoint.predict(task, self._embeddings(checkpoint, task, rows), rows)
        assert outputs is not None, "both checkpoints have a head for a shared task"
        return outputs

    def _embeddings(self, checkpoint: Checkpoint, task: Task, rows: np.ndarray) -> Embeddings:
        if checkpoint is self._in_use:
            return self.vectors.for_rows(checkpoint, self.in_use.folder, "current", [(task, rows)])
        return self.vectors.for_rows(checkpoint, self.candidate.folder, "candidate", [(task, rows)])


def _shares_no_class(checkpoint: Checkpoint, task: Task) -> bool:
    """Once the classes are renamed, every answer of the earlier checkpoint would count as wrong."""
    head = checkpoint.head(task.aspect, task.head)
    return bool(head and task.classes and set(task.classes).isdisjoint(head.spec.classes))


def _needs_folds(learner: Learner) -> bool:
    """Whether the task's validation rows are too few to speak for themselves, and it can be cross-validated."""
    if learner.task.head == REGIONS or learner.task.is_large:
        return False
    return len(learner.folds.numbers) > 1 and not is_split_large_enough(learner.folds, VAL)


def _all_but_test(task: Task) -> np.ndarray:
    return np.union1d(task.train, task.rows_of(VAL))


def _out_of_fold(learner: Learner, rows: np.ndarray) -> np.ndarray:
    """[entries, slots of one image, outputs]: for the rows, each from a linear head that saw nothing of its fold."""
    heads = with_shared_bias(learner.fold_fits) if learner.task.head == SCORE else learner.fold_fits
    return learner.predict_across_folds(heads, rows)


def _contest(eval_set: EvaluationSet, before: np.ndarray, after: np.ndarray) -> Iterator[Contest]:
    """Yields nothing where the rows are too few for an interval."""
    lead = eval_set.lead([before], [after])
    if lead.low is None or lead.high is None:
        return
    sign = 0
    if lead.low > 0:
        sign = 1
    elif lead.high < 0:
        sign = -1
    yield Contest(
        aspect=eval_set.task.aspect,
        source=eval_set.task.sources[eval_set.source].name,
        metric=eval_set.headline_metric,
        candidate_value=eval_set.headline_value([after]),
        in_use_value=eval_set.headline_value([before]),
        sign=sign,
        images=eval_set.image_count,
        by_folds=eval_set.split == CV,
    )
