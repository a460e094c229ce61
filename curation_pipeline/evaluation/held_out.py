"""Choosing the judgements that a model is measured on, and leaving out those that have leaked.

A held-out judgement has *leaked* if the model was trained on one of its images, or on a copy or crop of one. A *task*
is the judgements that one head learns from, and an `EvaluationSet` those of one source of feedback and one split that
test it. A *figure* is a metric's value with its interval. *Today* means in the project's present judgements and splits,
which an older checkpoint may not have had.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.evaluation.headlines import BY_IMAGE, SEEN_IMAGES, UNSEEN, Row
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.figures.evaluation_set import (
    CV,
    EvaluationSet,
    cross_validated_sets,
    held_out_sets,
    is_split_large_enough,
    outside_scorer_set,
)
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.folds import ONE_PICTURE_REMARK, Folds
from curation_pipeline.reward.tasks.task import Task


class LeakFreeSet(NamedTuple):
    """An evaluation set from which the leaked judgements have been removed.

    Attributes:
        eval_set: The judgements that are left.
        leaked_count: How many were removed.
        remarks: Text to append to the column `protocol` of each of its figures. It starts with "; ", or is empty.
    """

    eval_set: EvaluationSet
    leaked_count: int = 0
    remarks: str = ""

    def table_rows(self, arm: str, protocol: str, figures: Iterable[Figure], **columns: Any) -> list[Row]:
        """Returns figures that were measured on this set as rows of the table `evaluation`.

        `arm` says whose figures they are, such as "checkpoint" or "chance", and `protocol` how they were measured.
        `columns` are added or replaced.
        """
        eval_set = self.eval_set
        shared = source_columns(eval_set.task, eval_set.source) | {
            "arm": arm,
            "split": eval_set.split,
            "protocol": protocol + self.remarks,
            "leaked": self.leaked_count,
            "images": eval_set.image_count,
            "groups": eval_set.unit_count,
        }
        return figure_rows(figures, shared | columns)


def cross_validation_remark(folds: Folds) -> str:
    """Returns how a cross-validated figure was measured, as text to append to its `protocol`."""
    return (
        f"; {len(folds.numbers)} {BY_IMAGE if folds.by_image else 'folds by group'}, each scored by a head "
        "trained in the same way on the training rows of the others"
    )


def source_columns(task: Task, source: int) -> Row:
    """Returns the columns by which a table names one of a task's sources of feedback."""
    return {"aspect": task.aspect, "kind": task.sources[source].kind.name, "source": task.sources[source].name}


def figure_rows(figures: Iterable[Figure], columns: Row) -> list[Row]:
    """Returns a row of the table `evaluation` for each figure, with the given `columns` in each."""
    return [{"by": None, "slice": None} | columns | figure._asdict() for figure in figures]


class HeldOutSets:
    """Provides the leak-free evaluation sets of each of a project's tasks."""

    def __init__(
        self, judgements: Judgements, tasks: Sequence[Task], arms: Sequence[Arms], resamples: int, notes: set[str]
    ) -> None:
        """Prepares for the given tasks, and works out nothing yet.

        Args:
            judgements: The project's judgements.
            tasks: All of its tasks.
            arms: For each task with training rows, its linear heads for comparison. Their folds are used here.
            resamples: How many bootstrap resamples an interval is to take.
            notes: Gets a sentence for the user whenever a whole set has leaked.
        """
        self._arms_by_task = {of_task.learner.task.name: of_task for of_task in arms}
        self._resamples = resamples
        self._notes = notes
        self._splits_share_images = judgements.output.metadata["splits_share_images"]
        self._is_mostly_one_picture = judgements.output.metadata.get("mostly_one_picture")
        self._trained_today = TrainingSetKeys.of_tasks(tasks)
        self._sets_by_task: dict[str, list[LeakFreeSet]] = {}

    def for_todays_training(self, task: Task) -> list[LeakFreeSet]:
        """Returns the sets that test a head which was trained on today's training rows.

        They are those of validation, then of test, and then of cross-validation if the test split is too small.
        """
        if task.name not in self._sets_by_task:
            self._sets_by_task[task.name] = self._stored_splits(task) + self._cross_validated(task)
        return self._sets_by_task[task.name]

    def for_earlier_training(self, task: Task, trained_on: TrainingSetKeys) -> list[LeakFreeSet]:
        """Returns the sets of `for_todays_training`, for a checkpoint from before the splits last changed.

        The validation and test sets also lose what that checkpoint was `trained_on`, which holds hashes of its images.
        """
        all_sets = self.for_todays_training(task)
        stored = [held_out for held_out in all_sets if held_out.eval_set.split != CV]
        cross_validated = [held_out for held_out in all_sets if held_out.eval_set.split == CV]
        return self._without_leaks(stored, trained_on.leaked_rows(task, self._trained_today)) + cross_validated

    def for_another_project(self, task: Task, trained_on: TrainingSetKeys | None) -> Iterator[LeakFreeSet]:
        """Yields a set for each source, with its rows of all splits, to test another project's checkpoint.

        Ratings far off their scale are left out, and so are the images that it was `trained_on`, if those are known.
        """
        is_image_trained_on = trained_on.has_pictures(task) if trained_on else np.zeros(len(task.item), bool)
        is_leaked = task.any_entry(is_image_trained_on)
        usable_rows = task.without_outliers(np.arange(len(task.source)))
        for source, rows in split_by_source(task, usable_rows):
            unseen_rows = rows[~is_leaked[rows]]
            if not len(unseen_rows):
                name = task.sources[source].name
                self._notes.add(f"The checkpoint was trained on the images of {name}, so that cannot test it.")
                continue
            eval_set = outside_scorer_set(task, UNSEEN, unseen_rows, self._resamples, self._splits_share_images)
            yield LeakFreeSet(eval_set, leaked_count=len(rows) - len(unseen_rows))

    def _stored_splits(self, task: Task) -> list[LeakFreeSet]:
        """Returns a set for each source with validation rows, and then for each with test rows."""
        remarks = f"; {SEEN_IMAGES}" if self._splits_share_images else ""
        remarks += self._one_picture_remark
        sets = [
            LeakFreeSet(eval_set, remarks=remarks)
            for split in (VAL, TEST)
            for eval_set in held_out_sets(task, split, self._resamples)
        ]
        return self._without_leaks(sets, self._trained_today.leaked_rows(task, self._trained_today))

    def _cross_validated(self, task: Task) -> list[LeakFreeSet]:
        """Returns a cross-validated set for each source, or none if the test split is large enough by itself."""
        arms = self._arms_by_task.get(task.name)
        if arms is None:
            return []
        folds = arms.learner.folds
        if len(folds.numbers) < 2 or is_split_large_enough(folds, TEST):
            return []
        remarks = cross_validation_remark(folds) + self._one_picture_remark
        eval_sets = cross_validated_sets(folds, arms.scored_rows, self._resamples)
        sets = [LeakFreeSet(eval_set, remarks=remarks) for eval_set in eval_sets]
        return self._without_leaks(sets, folds.leaked_rows())

    @property
    def _one_picture_remark(self) -> str:
        return f"; {ONE_PICTURE_REMARK}" if self._is_mostly_one_picture else ""

    def _without_leaks(self, sets: Iterable[LeakFreeSet], is_leaked: np.ndarray) -> list[LeakFreeSet]:
        """Removes the judgements that `is_leaked` [rows of the task] marks, and any set that has no others."""
        kept = []
        for eval_set, leaked_before, remarks in sets:
            leaked = is_leaked[eval_set.rows]
            if leaked.all():
                source = eval_set.task.sources[eval_set.source].name
                self._notes.add(
                    f"There is no '{eval_set.split}' figure for {source}: each of those judgements has an image that "
                    "was trained on, or a version of one."
                )
            else:
                kept.append(LeakFreeSet(eval_set.subset(~leaked), leaked_before + int(leaked.sum()), remarks))
        return kept
