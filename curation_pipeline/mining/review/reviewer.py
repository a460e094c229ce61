"""Judging one task's labels, with what is known of their raters."""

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
from curation_pipeline.mining.review.suspicion import LabelReview, review_labels
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import raters_of, tasks_of
from curation_pipeline.reward.tasks.task import Task


def standings_of(judgements: Judgements) -> pa.Table:
    """How each rater stands with the others."""
    return judgements.output.table_or_empty(STANDINGS_TABLE, STANDINGS_SCHEMA)


def learners_as_written(
    judgements: JudgementsAsWritten, learners: Sequence[Learner], feedback: Sequence[FeedbackSettings]
) -> list[Learner]:
    """Returns a learner for each one's labels as they were written: itself, unless some were fixed or dropped."""
    changed = set(judgements["aspect"].filter(judgements.overruled).unique().to_pylist())
    if not (changed and learners):
        return list(learners)
    tasks = {task.name: task for task in tasks_of(judgements, feedback, learners[0].embeddings.info)}
    return [
        replace(learner, task=tasks[learner.task.name], scratch=None) if learner.task.aspect in changed else learner
        for learner in learners
    ]


class Reviewer:
    """Call it with a learner of the task, which may train on only some of its rows.

    `rejected` is [table rows]. It marks the labels of the task that a reviewer has since fixed or dropped.
    """

    def __init__(
        self, judgements: Judgements, task: Task, threshold: float | None, rejected: np.ndarray | None = None
    ) -> None:
        self._judgements, self._task, self._threshold = judgements, task, threshold
        self._rejected = None if rejected is None else rejected[task.table_rows]

    def __call__(self, learner: Learner) -> LabelReview:
        found = review_labels(learner, self.raters[0], self._threshold, self.blind, self._rejected)
        # A person has looked at these, and is not asked again.
        decided = self._judgements["decision"].is_valid().to_numpy()[self._task.table_rows]
        found.suspicion[decided], found.flagged[decided] = 0, False
        return found

    @cached_property
    def raters(self) -> tuple[np.ndarray, list[str]]:
        return raters_of(self._judgements, self._task)

    @cached_property
    def blind(self) -> np.ndarray:
        """For each row, the probability that its rater does not look. NaN where other raters cannot tell."""
        task, (rater, names) = self._task, self.raters
        blind, standings = np.full(len(rater), np.nan), standings_of(self._judgements)
        for source, rows in split_by_source(task, np.flatnonzero(rater >= 0)):
            origin, field = task.sources[source], pc.field
            own = standings.filter(
                (field("aspect") == task.aspect)
                & (field("source") == origin.name)
                & (field("kind") == origin.kind.name)
            )
            blind[rows] = own["blind"].take(pc.index_in(pa.array(names), own["rater"])).to_numpy()[rater[rows]]
        return blind
