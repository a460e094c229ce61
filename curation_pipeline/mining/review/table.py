"""Builds the table `review_queue`: every training label, the most suspect first, with a verdict and its issues.

Beside it go the tables `raters`, `near_duplicates`, `consensus` and `open_questions`. A *task* holds the judgements
that one head learns from, a *learner* is a task with its features, and a *table row* is a row of `judgements`. A
label's *suspicion* is the probability that it is wrong, and it is *flagged* if it gets the verdict `likely_wrong`.

A label's possible *issues* are `conflict` (the same images have a clearly different label too), `cycle` (its preference
lies on a circle of votes), `unreliable_rater`, `near_duplicate`, `leak` (versions of its picture are both trained on
and held out), and `wild_value` (a rating far off its scale).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.layout import FITS_FILE
from curation_pipeline.core.store.schemas import (
    CONSENSUS_TABLE,
    NEAR_DUPLICATES_TABLE,
    OPEN_QUESTIONS_TABLE,
    RATERS_TABLE,
    REVIEW_QUEUE_SCHEMA,
)
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.as_written import JudgementsAsWritten
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.review.consensus_tables import consensus_tables
from curation_pipeline.mining.review.consistency import find_conflicts, find_cycles
from curation_pipeline.mining.review.label_checker import LabelChecker, learners_as_written
from curation_pipeline.mining.review.near_duplicates import find_near_duplicates
from curation_pipeline.mining.review.rater_table import RaterFindings, rater_findings, rater_table
from curation_pipeline.mining.review.source_notes import source_notes
from curation_pipeline.mining.suggestions import suggested_labels
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.fit_files import encode_fits
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import trainable
from curation_pipeline.reward.tasks.task import Task

LIKELY_WRONG = "likely_wrong"
AMBIGUOUS = "ambiguous"
HARD = "hard"
_VERDICTS = (LIKELY_WRONG, AMBIGUOUS, HARD)  # a label gets the first that applies, or else "ok"
_ISSUES = ("conflict", "cycle", "unreliable_rater", "near_duplicate", "leak", "wild_value")
_HARD_ABOVE_LOSS_QUANTILE = 0.8
_PREVIEW_COLUMNS = ["source", "row", "kind", "aspect", "label", "suggested_label", "suspicion", "verdict"]


class _Findings:
    """What has been found so far, over all tasks.

    Attributes:
        suspicion: [table rows] the probability that the label is wrong.
        suggested_label: [table rows] the label that the model would give.
        marks: For each verdict and each issue, bool [table rows]: whether it applies.
        raters: What was found of each rater.
        unjudged_sources: The `aspect`, `source` and number of `rows` of each source in which too little is known to
            flag any label.
    """

    def __init__(self, table_row_count: int) -> None:
        self.suspicion = np.zeros(table_row_count)
        self.suggested_label = np.full(table_row_count, None, object)
        self.marks = {name: np.zeros(table_row_count, bool) for name in (*_VERDICTS, *_ISSUES)}
        self.raters: RaterFindings = {}
        self.unjudged_sources: list[dict[str, Any]] = []


def review_tables(
    judgements: Judgements,
    learners: Sequence[Learner],
    sample_losses: Output,
    feedback: Sequence[FeedbackSettings],
    threshold: float | None,
) -> Tables:
    """Reviews the labels of every task, and returns `review_queue` with its metadata and the tables beside it.

    `threshold` is the suspicion from which a label is flagged. With None, one is chosen for each source.
    """
    findings = _Findings(len(judgements))
    near_duplicates = find_near_duplicates([learner.task for learner in learners], judgements.versions)
    findings.marks["near_duplicate"][near_duplicates.duplicate_rows] = True
    findings.marks["leak"][near_duplicates.leak_rows] = True

    learners = trainable(learners)
    # Suspicion is of the labels as they were written, so that deciding some flags leaves the others as they are.
    as_written = JudgementsAsWritten(judgements)
    for learner in learners_as_written(as_written, learners, feedback):
        checker = LabelChecker(judgements, learner.task, threshold, as_written.overruled)
        _add_suspicions(findings, judgements, learner, checker)
    if threshold is None:
        # The label of a rater who does not look may happen to be the very one that would be suggested.
        findings.marks[LIKELY_WRONG] &= findings.suggested_label != judgements["label"].to_numpy()

    loss = np.zeros(len(judgements))
    loss[judgements.table_rows_of(sample_losses)] = sample_losses.table(columns=["loss"])["loss"].to_numpy()
    for learner in learners:
        _mark_odd_labels(findings, learner.task, loss)

    queue = _queue_table(judgements, findings)
    consensus, open_questions = consensus_tables(judgements, learners)
    metadata = _counts(judgements, findings, queue) | {"unjudged": findings.unjudged_sources}
    metadata |= source_notes(judgements, learners, findings.marks["wild_value"])
    if findings.unjudged_sources:
        names = ", ".join(f"{source['source']} ({source['aspect']})" for source in findings.unjudged_sources)
        metadata["note"] = f"There are too few labels, or the model knows too little, to find wrong ones in {names}."
    beside = {
        RATERS_TABLE: rater_table(judgements, findings.raters),
        NEAR_DUPLICATES_TABLE: near_duplicates.table,
        CONSENSUS_TABLE: consensus,
        OPEN_QUESTIONS_TABLE: open_questions,
        FITS_FILE: encode_fits(learners),
    }
    return Tables(queue, metadata=metadata, beside=beside, preview=queue.select(_PREVIEW_COLUMNS))


def _add_suspicions(findings: _Findings, judgements: Judgements, learner: Learner, checker: LabelChecker) -> None:
    """Judges one task's labels and raters by held-out predictions, and adds the results to `findings`."""
    task = learner.task
    review = checker(learner)
    findings.suspicion[task.table_rows] = review.suspicion
    findings.suggested_label[task.table_rows[task.train]] = suggested_labels(task, review.outputs)
    findings.marks[LIKELY_WRONG][task.table_rows] = review.flagged
    findings.marks[AMBIGUOUS][task.table_rows] = review.unsure
    findings.marks["unreliable_rater"][task.table_rows] = review.unreliable
    findings.raters |= rater_findings(task, checker, review)
    for source, rows in split_by_source(task, task.train):
        rows_in_use = int(np.isin(task.table_rows[rows], judgements.train_rows).sum())  # some may have been dropped
        if source in review.unjudged and rows_in_use:
            source_name = task.sources[source].name
            findings.unjudged_sources.append({"aspect": task.aspect, "source": source_name, "rows": rows_in_use})


def _mark_odd_labels(findings: _Findings, task: Task, loss: np.ndarray) -> None:
    """Marks the task's labels that are wild outliers, contradict others, or have a high `loss` [table rows]."""
    marks = findings.marks
    marks["wild_value"][task.table_rows[task.outlier_rows]] = True
    ordinary_rows = task.without_outliers(task.train)
    has_conflict = find_conflicts(task, ordinary_rows)
    marks["conflict"][task.table_rows] = has_conflict
    marks[AMBIGUOUS][task.table_rows] |= has_conflict
    marks["cycle"][task.table_rows] = find_cycles(task, ordinary_rows)
    for _, rows in split_by_source(task, task.train):
        source_losses = loss[task.table_rows[rows]]
        marks[HARD][task.table_rows[rows]] = source_losses > np.quantile(source_losses, _HARD_ABOVE_LOSS_QUANTILE)


def _queue_table(judgements: Judgements, findings: _Findings) -> pa.Table:
    """Returns a row for each training judgement, the most suspect first."""
    rows = judgements.train_rows[np.argsort(-findings.suspicion[judgements.train_rows], kind="stable")]
    verdict_applies = [findings.marks[verdict][rows] for verdict in _VERDICTS]
    verdict_index = np.select(verdict_applies, range(len(_VERDICTS)), default=len(_VERDICTS))
    has_issue = np.column_stack([findings.marks[issue][rows] for issue in _ISSUES])  # [rows, issues]
    _, issue_indices = np.nonzero(has_issue)
    issue_offsets = np.concatenate([[0], np.cumsum(has_issue.sum(1))])
    return judgements.table_of_rows(
        rows,
        REVIEW_QUEUE_SCHEMA,
        suspicion=findings.suspicion[rows],
        flagged=findings.marks[LIKELY_WRONG][rows],
        verdict=pa.array([*_VERDICTS, "ok"]).take(verdict_index),
        suggested_label=findings.suggested_label[rows],
        issues=pa.ListArray.from_arrays(issue_offsets, pa.array(_ISSUES).take(issue_indices)),
    )


def _counts(judgements: Judgements, findings: _Findings, queue: pa.Table) -> dict[str, Any]:
    """Returns how many labels of the queue have each verdict and each issue."""

    def count_verdict(verdict: str) -> int:
        return int(pc.equal(queue["verdict"], verdict).to_numpy().sum())

    marks = findings.marks
    return {
        "flagged": count_verdict(LIKELY_WRONG),
        AMBIGUOUS: count_verdict(AMBIGUOUS),
        HARD: count_verdict(HARD),
        **{issue: int(marks[issue][judgements.train_rows].sum()) for issue in _ISSUES},
        "flagged_by_unreliable_raters": int((marks[LIKELY_WRONG] & marks["unreliable_rater"]).sum()),
    }
