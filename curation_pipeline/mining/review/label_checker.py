"""Finds one task's wrong labels, with the help of what is stored about its raters and the user's decisions.

A *task* holds the judgements that one head learns from, as *rows*. A *learner* is a task with its features. A label's
*suspicion* is the probability that it is wrong, and a high one gets it *flagged*. A *decision* is a person's answer to
a flag: to keep, fix or drop the label.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.schemas import STANDINGS_TABLE
from curation_pipeline.feedback.as_written import JudgementsAsWritten
from curation_pipeline.feedback.raters.exclusions import STANDINGS_SCHEMA
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.review.label_judge import LabelReview
from curation_pipeline.mining.review.suspicion import review_labels
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import raters_of, tasks_of
from curation_pipeline.reward.tasks.task import Task


def standings_of(judgements: Judgements) -> pa.Table:
    """Returns the stored table of how each rater of each source compares with the other raters."""
    return judgements.output.table_or_empty(STANDINGS_TABLE, STANDINGS_SCHEMA)


def learners_as_written(
    judgements: JudgementsAsWritten, learners: Sequence[Learner], feedback: Sequence[FeedbackSettings]
) -> list[Learner]:
    """Returns each learner with its labels as their raters wrote them, before a person fixed or dropped any.

    A learner whose aspect (what is judged, such as quality) has no such decision is returned as it is, so that its fits
    are reused.
    """
    changed_aspects = set(judgements["aspect"].filter(judgements.overruled).unique().to_pylist())
    if not (changed_aspects and learners):
        return list(learners)
    task_by_name = {task.name: task for task in tasks_of(judgements, feedback, learners[0].embeddings.info)}
    return [
        replace(learner, task=task_by_name[learner.task.name], scratch=None)
        if learner.task.aspect in changed_aspects
        else learner
        for learner in learners
    ]


class LabelChecker:
    """Finds the labels of one task that look wrong.

    Args:
        judgements: The stored judgements that the task was built from.
        task: The labels to review.
        threshold: The suspicion from which a label is flagged. With None, one is chosen for each source.
        overruled: bool [rows of `judgements`], the labels that a person has since fixed or dropped.
    """

    def __init__(
        self, judgements: Judgements, task: Task, threshold: float | None, overruled: np.ndarray | None = None
    ) -> None:
        self._judgements = judgements
        self._task = task
        self._threshold = threshold
        self._overruled = None if overruled is None else overruled[task.table_rows]

    def __call__(self, learner: Learner) -> LabelReview:
        """Judges the training labels of a learner of this task, which may train on only some of the task's rows.

        Returns each row's suspicion and flag. A label with a decision gets a suspicion of 0, and no flag.
        """
        review = review_labels(learner, self.rater_of_row, self._threshold, self.p_blind, self._overruled)
        # A person has looked at these, and is not asked again.
        is_decided = self._judgements["decision"].is_valid().to_numpy()[self._task.table_rows]
        review.suspicion[is_decided] = 0
        review.flagged[is_decided] = False
        return review

    @property
    def rater_of_row(self) -> np.ndarray:
        """[rows]: each row's rater as an index into `rater_names`, or -1 if it has none."""
        return self._raters[0]

    @property
    def rater_names(self) -> list[str]:
        """The names of the task's raters."""
        return self._raters[1]

    @cached_property
    def p_blind(self) -> np.ndarray:
        """[rows]: the probability that each row's rater does not look, or NaN where other raters cannot tell."""
        task = self._task
        standings = standings_of(self._judgements)
        p_blind = np.full(len(self.rater_of_row), np.nan)
        for source_index, rows in split_by_source(task, np.flatnonzero(self.rater_of_row >= 0)):
            source = task.sources[source_index]
            source_standings = standings.filter(
                (pc.field("aspect") == task.aspect)
                & (pc.field("source") == source.name)
                & (pc.field("kind") == source.kind.name)
            )
            standing_of_rater = pc.index_in(pa.array(self.rater_names), source_standings["rater"])
            p_blind_by_rater = source_standings["blind"].take(standing_of_rater).to_numpy()
            p_blind[rows] = p_blind_by_rater[self.rater_of_row[rows]]
        return p_blind

    @cached_property
    def _raters(self) -> tuple[np.ndarray, list[str]]:
        return raters_of(self._judgements, self._task)
