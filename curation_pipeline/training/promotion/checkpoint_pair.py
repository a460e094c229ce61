"""Measuring the checkpoint in use and a candidate against each other, on today's labels. Test rows play no part.

The *candidate* is the checkpoint that was just trained. An *aspect* is what is judged, such as quality, and a *head* is
the small model that predicts it. A *figure* is a measured metric. A *task* is the judgements, or *rows*, that one head
learns from, and a *source* is one origin of them, such as a file. A task's `Learner` fits linear heads to its rows,
with and without each fold of cross-validation. *Outputs* are a head's predictions [entries, slots, outputs] for a whole
task: the entries are the images of all rows, end to end, and each has one slot, or for a mask one for each patch.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.evaluation.verdict.of_learner import out_of_fold_outputs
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
from curation_pipeline.reward.tasks.task import Task
from curation_pipeline.training.promotion.new_labels import EffectOfNewLabels, effects_of_new_labels

_RESAMPLES = 400
# Two models order images in opposite ways if the rank correlation of their scores is below this, over so many rows.
_MAX_OPPOSITE_CORRELATION = -0.3
_MIN_ROWS_FOR_CORRELATION = 10
_MAX_ROWS_FOR_CORRELATION = 500


class PairedResult(NamedTuple):
    """Both checkpoints' main figures on the same judgements, of one source of feedback.

    Attributes:
        sign: 1 if the candidate is clearly ahead, -1 if it is clearly behind, and otherwise 0. It is clearly so if the
            whole 95% interval of the difference lies on one side of zero. To be ahead it must also beat chance, since
            on random labels either model can lead by luck.
        is_cross_validated: Whether the judgements are those of training and validation, or only of validation.
        compares_encoders: Whether the figures are of new heads on their two encoders, and not of the checkpoints.
    """

    aspect: str
    source: str
    metric: str
    candidate_value: float
    in_use_value: float
    sign: int
    image_count: int
    is_cross_validated: bool = False
    compares_encoders: bool = False

    @property
    def lead(self) -> float:
        """By how much the candidate is ahead."""
        return self.candidate_value - self.in_use_value


@dataclass(frozen=True)
class CheckpointPair:
    """Two checkpoints, and today's judgements to measure them on. Nothing is loaded until it is needed.

    Attributes:
        in_use: The stored checkpoint that the project uses.
        candidate: The stored checkpoint that was just trained.
        learners: One for each of today's tasks.
        vectors: Gives each checkpoint the cached vectors of its own encoder.
    """

    in_use: Output
    candidate: Output
    learners: Sequence[Learner]
    vectors: CheckpointVectors

    @property
    def encoders_differ(self) -> bool:
        """Whether the two are built on different encoders, before any fine-tuning."""
        return not self._in_use.is_based_on(self._candidate.base or self._candidate.encoder)

    def in_use_can_stay(self) -> bool:
        """Whether the checkpoint in use still works. Any heat maps must lie on the patches of the project's encoder."""
        has_heat_maps = any(head.spec.head == REGIONS for head in self._in_use.heads)
        return not has_heat_maps or self.vectors.has_same_patch_grid(self._in_use)

    def aspects_with_classes_gone(self) -> set[str]:
        """Returns the aspects that have lost a class of the checkpoint in use: it was renamed, merged or deleted."""
        aspects = set()
        for learner in self.learners:
            head = self._in_use.head(learner.task.aspect, learner.task.head)
            if head and not set(head.spec.classes) <= set(learner.task.classes):
                aspects.add(learner.task.aspect)
        return aspects

    def has_other_classes(self) -> bool:
        """Whether any of today's tasks has classes of which the checkpoint in use knows none."""
        return any(_shares_no_class(self._in_use, learner.task) for learner in self.learners)

    def results(self) -> Iterator[PairedResult]:
        """Yields a result for each source with enough validation rows for an interval.

        Where those rows are few and the encoders differ, it also yields one between the encoders, by cross-validation.
        """
        is_either_tuned = self._in_use.base or self._candidate.base
        for learner, task_in_use in self._shared_tasks:
            yield from self._results_on_validation(learner.task, task_in_use)
            if self.encoders_differ and not is_either_tuned and _needs_cross_validation(learner):
                yield from self._results_between_encoders(learner)

    def wins_on_all_rows(self, aspects: Collection[str]) -> Iterator[PairedResult]:
        """Yields the candidate's clear wins on the training and validation rows of these aspects.

        Only tasks with too few validation rows are measured, and not those of masks or of very many rows. For each row,
        a linear head that has not seen it stands in for the candidate. The checkpoint in use may have been trained on
        the row, which can only flatter it. So a win is sound, and any other result says nothing.
        """
        for learner, task_in_use in self._shared_tasks:
            if learner.task.aspect not in aspects or not _needs_cross_validation(learner):
                continue
            rows = _all_but_test(learner.task)
            in_use_outputs = self._predict(self._in_use, task_in_use, rows)
            candidate_outputs = out_of_fold_outputs(learner, rows)
            for eval_set in cross_validated_sets(learner.folds, rows, _RESAMPLES):
                result = self._paired_result(eval_set, in_use_outputs, candidate_outputs)
                if result and result.sign > 0:
                    yield result

    def effects_of_new_labels(self) -> Iterator[EffectOfNewLabels]:
        """Yields, for the tasks that have no validation rows, what the new labels do to the earlier ones' figures."""
        in_use_keys = training_keys_of(self.in_use.folder)
        for learner, _ in self._shared_tasks:
            if in_use_keys and not len(learner.task.rows_of(VAL)) and _needs_cross_validation(learner):
                yield from effects_of_new_labels(learner, in_use_keys.has_rows(learner.task))

    def reversed_aspects(self) -> Iterator[str]:
        """Yields the aspects for which the two order the labelled images in opposite ways."""
        for learner, task_in_use in self._shared_tasks:
            task = learner.task
            rows = _all_but_test(task)[:_MAX_ROWS_FOR_CORRELATION]  # rows are ordered by hash, so this is a sample
            if task.head != SCORE or len(rows) < _MIN_ROWS_FOR_CORRELATION:
                continue
            entries = task.entries_of(rows)
            in_use_scores = self._predict(self._in_use, task_in_use, rows)[entries, 0, 0]
            candidate_scores = self._predict(self._candidate, task, rows)[entries, 0, 0]
            if rank_correlation(in_use_scores, candidate_scores) < _MAX_OPPOSITE_CORRELATION:
                yield task.aspect

    @cached_property
    def _in_use(self) -> Checkpoint:
        return Checkpoint.load(self.in_use.folder)

    @cached_property
    def _candidate(self) -> Checkpoint:
        return Checkpoint.load(self.candidate.folder)

    @cached_property
    def _shared_tasks(self) -> list[tuple[Learner, Task]]:
        """For each task that both checkpoints can be measured on, its learner, and the task as the one in use names it.

        The second differs from `learner.task` only if the aspect has been renamed.
        """
        shared = []
        for learner in self.learners:
            task = learner.task
            if not self._candidate.head(task.aspect, task.head):
                continue
            if task.head == REGIONS and not self.in_use_can_stay():
                continue
            aspect = self._aspect_in_use(task)
            if aspect is None:
                continue
            task_in_use = task if aspect == task.aspect else replace(task, aspect=aspect)
            if not _shares_no_class(self._in_use, task_in_use):
                shared.append((learner, task_in_use))
        return shared

    def _aspect_in_use(self, task: Task) -> str | None:
        """Returns the task's aspect, or the one that it was renamed from. None if the checkpoint in use has neither.

        An aspect counts as renamed if exactly one with such a head has gone, and it was learned from the same file.
        """
        if self._in_use.head(task.aspect, task.head):
            return task.aspect
        aspects_gone = set(self._in_use.aspects) - set(self._candidate.aspects)
        former_names = [aspect for aspect in aspects_gone if self._in_use.head(aspect, task.head)]
        earlier_files = {entry.get("path") for entry in self._in_use.lineage.get("feedback", ())}
        shares_a_file = any(source.name in earlier_files for source in task.sources)
        return former_names[0] if len(former_names) == 1 and shares_a_file else None

    def _results_on_validation(self, task: Task, task_in_use: Task) -> Iterator[PairedResult]:
        """Yields a result for each source, on those of its validation rows that favour neither checkpoint."""
        rows = task.rows_of(VAL)
        if not len(rows):
            return
        in_use_outputs = self._predict(self._in_use, task_in_use, rows)
        candidate_outputs = self._predict(self._candidate, task, rows)
        is_fair = self._fair_rows(task)
        for eval_set in held_out_sets(task, VAL, _RESAMPLES, these_prompts=True):
            kept = is_fair[eval_set.rows]
            if not kept.any():
                continue
            if result := self._paired_result(eval_set.subset(kept), in_use_outputs, candidate_outputs):
                yield result

    def _fair_rows(self, task: Task) -> np.ndarray:
        """Returns [rows]: whether each row favours neither checkpoint. All do if either's training data is unknown.

        A row is unfair if just one checkpoint was trained on its image, or for a comparison on its images together. It
        is also unfair if the one in use saw any of its images, or a copy or crop of one, and the candidate did not see
        that image.
        """
        in_use_keys = training_keys_of(self.in_use.folder)
        candidate_keys = training_keys_of(self.candidate.folder)
        if in_use_keys is None or candidate_keys is None:
            return np.ones(len(task.source), bool)
        both_or_neither_saw_it = in_use_keys.has_rows(task) == candidate_keys.has_rows(task)
        return both_or_neither_saw_it & ~in_use_keys.leaked_rows(task, candidate_keys)

    def _results_between_encoders(self, learner: Learner) -> Iterator[PairedResult]:
        """Yields a result for each source, from plain linear heads on each encoder, so that nothing else differs."""
        rows = _all_but_test(learner.task)
        in_use_outputs = out_of_fold_outputs(self._plain_learner(self._in_use, learner), rows)
        candidate_outputs = out_of_fold_outputs(self._plain_learner(self._candidate, learner), rows)
        for eval_set in cross_validated_sets(learner.folds, rows, _RESAMPLES):
            if result := self._paired_result(eval_set, in_use_outputs, candidate_outputs):
                yield result._replace(compares_encoders=True)

    def _paired_result(
        self, eval_set: EvaluationSet, in_use_outputs: np.ndarray, candidate_outputs: np.ndarray
    ) -> PairedResult | None:
        """Measures both outputs on one source's held-out judgements. None if those are too few for an interval."""
        lead = eval_set.lead([in_use_outputs], [candidate_outputs])
        if lead.low is None or lead.high is None:
            return None
        sign = 0
        if lead.low > 0 and self._candidate_beats_chance(eval_set.task):
            sign = 1
        elif lead.high < 0:
            sign = -1
        return PairedResult(
            aspect=eval_set.task.aspect,
            source=eval_set.task.sources[eval_set.source].name,
            metric=eval_set.headline_metric,
            candidate_value=eval_set.headline_value([candidate_outputs]),
            in_use_value=eval_set.headline_value([in_use_outputs]),
            sign=sign,
            image_count=eval_set.image_count,
            is_cross_validated=eval_set.split == CV,
        )

    def _candidate_beats_chance(self, task: Task) -> bool:
        """Whether the candidate's head for the task was shown to be better than guessing when it was trained."""
        skill = self.candidate.metadata["heads"].get(task.name, {}).get("skill")
        return bool(skill and skill["beats_chance"])

    def _plain_learner(self, checkpoint: Checkpoint, learner: Learner) -> Learner:
        """Returns the learner on a checkpoint's encoder, without mirrored images or an imported head."""
        # A learner projects all of its task's images, also those of rows that it never looks at.
        all_rows = np.arange(len(learner.task.source))
        embeddings = self._embeddings(checkpoint, learner.task, all_rows)
        reads_prompts = any(head.spec.prompts for head in checkpoint.heads)
        return replace(learner, embeddings=embeddings, prompts=reads_prompts, flip=False, imported=None, scratch=None)

    def _predict(self, checkpoint: Checkpoint, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns the checkpoint's outputs for the task, filled in for these rows."""
        outputs = checkpoint.predict(task, self._embeddings(checkpoint, task, rows), rows)
        assert outputs is not None, "both checkpoints have a head for a shared task"
        return outputs

    def _embeddings(self, checkpoint: Checkpoint, task: Task, rows: np.ndarray) -> Embeddings:
        """Returns vectors for these rows from the checkpoint's own encoder, which first embeds any that are missing."""
        if checkpoint is self._in_use:
            return self.vectors.for_rows(checkpoint, self.in_use.folder, "current", [(task, rows)])
        return self.vectors.for_rows(checkpoint, self.candidate.folder, "candidate", [(task, rows)])


def _shares_no_class(checkpoint: Checkpoint, task: Task) -> bool:
    """Whether the task's classes were all renamed, so that every answer of the checkpoint would count as wrong."""
    head = checkpoint.head(task.aspect, task.head)
    return bool(head and task.classes and set(task.classes).isdisjoint(head.spec.classes))


def _needs_cross_validation(learner: Learner) -> bool:
    """Whether the task's validation rows are too few to be relied on, and it can be cross-validated."""
    if learner.task.head == REGIONS or learner.task.is_large:
        return False
    return len(learner.folds.numbers) > 1 and not is_split_large_enough(learner.folds, VAL)


def _all_but_test(task: Task) -> np.ndarray:
    """Returns the task's training and validation rows, in rising order."""
    return np.union1d(task.train, task.rows_of(VAL))
