"""Builds the table `raters`, which has a row for each rater of each source.

A *source* is one body of feedback, such as a file of ratings, and a *task* holds the judgements that one head learns
from. The table joins each rater's stored *standing*, which compares them with the other raters, and what the review of
their labels against a head's predictions has found.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.core.store.schemas import (
    RATERS_SCHEMA,
)
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.review.label_checker import LabelChecker, standings_of
from curation_pipeline.mining.review.label_judge import LabelReview
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.task import Task


class RaterKey(NamedTuple):
    """Identifies one row of the table."""

    aspect: str
    source: str
    kind: str
    rater: str


RaterFindings = dict[RaterKey, dict[str, Any]]
"""By rater, values for the column `unreliable`, and for `mistake_share` and `judged_against` where those are known."""


def rater_findings(task: Task, checker: LabelChecker, review: LabelReview) -> RaterFindings:
    """Returns what the review of one task's labels found of each rater who has a training label in it."""
    findings: RaterFindings = {}
    for source_index, rows in split_by_source(task, task.without_outliers(task.train)):
        source = task.sources[source_index]
        rows = rows[checker.rater_of_row[rows] >= 0]
        raters, first_indices = np.unique(checker.rater_of_row[rows], return_index=True)
        # The review repeats a rater's values in each of their rows, so the first row has them.
        for rater, row in zip(raters.tolist(), rows[first_indices].tolist(), strict=True):
            columns: dict[str, Any] = {"unreliable": bool(review.unreliable[row])}
            if source_index not in review.unjudged:
                columns |= {"mistake_share": review.mistake_share[row], "judged_against": "model"}
            findings[RaterKey(task.aspect, source.name, source.kind.name, checker.rater_names[rater])] = columns
    return findings


def rater_table(judgements: Judgements, findings: RaterFindings) -> pa.Table:
    """Returns the table: each rater's stored standing, with the review's findings laid over it."""
    rows = []
    for standing in standings_of(judgements).to_pylist():
        key = RaterKey(standing["aspect"], standing["source"], standing["kind"], standing["rater"])
        row = standing | findings.get(key, {})
        if standing["blind"] is not None:  # the other raters could tell how likely it is that this one does not look
            row["judged_against"] = "raters"
            row.setdefault("mistake_share", standing["blind"] * KINDS[key.kind].mistakes_at_random)
        rows.append(row)
    return pa.Table.from_pylist(rows, RATERS_SCHEMA)
