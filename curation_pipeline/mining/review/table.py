"""The table `review_queue`: which labels to look at again, and why. Beside it, the raters and the consensus."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.layout import FITS_FILE
from curation_pipeline.core.store.schemas import (
    CONSENSUS_TABLE,
    NEAR_DUPLICATES_SCHEMA,
    NEAR_DUPLICATES_TABLE,
    OPEN_QUESTIONS_TABLE,
    RATERS_SCHEMA,
    RATERS_TABLE,
    REVIEW_QUEUE_SCHEMA,
)
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.as_written import JudgementsAsWritten
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.mining.review.consensus_tables import consensus_tables
from curation_pipeline.mining.review.consistency import conflicts, cycles
from curation_pipeline.mining.review.directions import opposite_sources
from curation_pipeline.mining.review.reviewer import Reviewer, learners_as_written, standings_of
from curation_pipeline.mining.review.suspicion import LabelReview
from curation_pipeline.mining.suggestions import suggested_labels
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.fit_files import encode_fits
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import trainable
from curation_pipeline.reward.tasks.task import Task

LIKELY_WRONG, AMBIGUOUS, HARD = "likely_wrong", "ambiguous", "hard"
_ISSUES = ("conflict", "cycle", "unreliable_rater", "near_duplicate", "leak", "wild_value")
_HARD_QUANTILE = 0.8


def review_tables(
    judgements: Judgements,
    learners: Sequence[Learner],
    sample_losses: Output,
    feedback: Sequence[FeedbackSettings],
    threshold: float | None,
) -> Tables:
    size = len(judgements)
    loss, suspicion, suggested = np.zeros(size), np.zeros(size), np.full(size, None, object)
    loss[judgements.table_rows_of(sample_losses)] = sample_losses.table(columns=["loss"])["loss"].to_numpy()
    marks = {name: np.zeros(size, bool) for name in (*_ISSUES, LIKELY_WRONG, AMBIGUOUS, HARD)}
    duplicates, unjudged = _near_duplicates(learners, judgements.versions, marks), []
    records: dict[_RaterKey, dict[str, Any]] = {}
    as_written = JudgementsAsWritten(judgements)
    # Suspicion is of the labels as they were written, so that deciding some flags leaves the others.
    for learner in learners_as_written(as_written, trainable(learners), feedback):
        task, at = learner.task, learner.task.table_rows
        reviewer = Reviewer(judgements, task, threshold, as_written.overruled)
        assessment = reviewer(learner)
        suspicion[at], marks[LIKELY_WRONG][at] = assessment.suspicion, assessment.flagged
        suggested[at[task.train]] = suggested_labels(task, assessment.outputs)
        marks["unreliable_rater"][at] = assessment.unreliable
        marks[AMBIGUOUS][at] = assessment.unsure
        for source, rows in split_by_source(task, task.train):
            in_use = int(np.isin(at[rows], judgements.train_rows).sum())
            if source in assessment.unjudged and in_use:
                unjudged.append({"aspect": task.aspect, "source": task.sources[source].name, "rows": in_use})
            records |= dict(_records(reviewer, task, task.without_outliers(rows), assessment))

    reviewed = [(learner, Reviewer(judgements, learner.task, threshold)) for learner in trainable(learners)]
    for learner, _ in reviewed:
        _mark_odd_labels(learner.task, loss, marks)
    if threshold is None:
        # A blind rater's label may happen to be the one that would be suggested.
        marks[LIKELY_WRONG] &= suggested != judgements["label"].to_numpy()

    consensus, still_open = consensus_tables(judgements, reviewed)
    rows = judgements.train_rows[np.argsort(-suspicion[judgements.train_rows], kind="stable")]
    verdicts = [LIKELY_WRONG, AMBIGUOUS, HARD]
    verdict = np.select([marks[name][rows] for name in verdicts], range(len(verdicts)), len(verdicts))
    has_issue = np.column_stack([marks[name][rows] for name in _ISSUES])
    offsets = np.concatenate([[0], np.cumsum(has_issue.sum(1))])
    table = judgements.table_of_rows(
        rows,
        REVIEW_QUEUE_SCHEMA,
        suspicion=suspicion[rows],
        flagged=marks[LIKELY_WRONG][rows],
        verdict=pa.array([*verdicts, "ok"]).take(verdict),
        suggested_label=suggested[rows],
        issues=pa.ListArray.from_arrays(offsets, pa.array(_ISSUES).take(np.nonzero(has_issue)[1])),
    )
    counts = dict(zip(verdicts, np.bincount(verdict, minlength=len(verdicts)).tolist(), strict=False))
    metadata: dict[str, Any] = {"flagged": counts[LIKELY_WRONG], AMBIGUOUS: counts[AMBIGUOUS], HARD: counts[HARD]}
    metadata |= dict(zip(_ISSUES, has_issue.sum(0).tolist(), strict=True))
    metadata |= {
        "flagged_by_unreliable_raters": int((marks[LIKELY_WRONG] & marks["unreliable_rater"]).sum()),
        "unjudged": unjudged,
        "all_alike": [source for learner, _ in reviewed for source in _all_alike(learner.task)],
        "rating_scales": [scale for learner, _ in reviewed for scale in _rating_scales(learner.task)],
        "wild_values": _wild_values(judgements, marks["wild_value"]),
        "opposite_sources": [warning for learner, _ in reviewed for warning in _opposites(learner)],
    }
    if unjudged:
        names = ", ".join(f"{own['source']} ({own['aspect']})" for own in unjudged)
        metadata["note"] = f"There are too few labels, or the model knows too little, to find wrong ones in {names}."
    beside = {RATERS_TABLE: _raters(judgements, records), NEAR_DUPLICATES_TABLE: duplicates}
    beside |= {
        CONSENSUS_TABLE: consensus,
        OPEN_QUESTIONS_TABLE: still_open,
        FITS_FILE: encode_fits(trainable(learners)),
    }
    shown = ["source", "row", "kind", "aspect", "label", "suggested_label", "suspicion", "verdict"]
    return Tables(table, metadata=metadata, beside=beside, preview=table.select(shown))


def _mark_odd_labels(task: Task, loss: np.ndarray, marks: dict[str, np.ndarray]) -> None:
    """Marks the labels that are wild, contradict others or have a high loss. All arrays are [table rows]."""
    at, believable = task.table_rows, task.without_outliers(task.train)
    marks["wild_value"][at[task.outlier_rows]] = True
    marks["conflict"][at] = conflicts(task, believable)
    marks["cycle"][at] = cycles(task, believable)
    marks[AMBIGUOUS][at] |= marks["conflict"][at]
    for _, rows in split_by_source(task, task.train):
        marks[HARD][at[rows]] = loss[at[rows]] > np.quantile(loss[at[rows]], _HARD_QUANTILE)


def _rating_scales(task: Task) -> list[dict[str, Any]]:
    """Returns each of the task's rating scales with the sources that are on it."""
    sources_by_link: dict[str, list[str]] = {}
    for source in task.sources:
        if source.kind.has_scale:
            sources_by_link.setdefault(source.scale_name, []).append(source.name)
    return [{"aspect": task.aspect, "sources": names} for names in sources_by_link.values()]


_RaterKey = tuple[str, str, str, str]  # the aspect, source, kind and rater


def _records(
    reviewer: Reviewer, task: Task, rows: np.ndarray, assessment: LabelReview
) -> Iterator[tuple[_RaterKey, dict[str, Any]]]:
    """What review found of each rater of one source's rows."""
    rater, names = reviewer.raters
    rows = rows[rater[rows] >= 0]
    for row in rows[np.unique(rater[rows], return_index=True)[1]].tolist():
        source = task.sources[task.source[row]]
        found: dict[str, Any] = {"unreliable": bool(assessment.unreliable[row])}
        if task.source[row] not in assessment.unjudged:
            found |= {"mistake_share": assessment.mistake_share[row], "judged_against": "model"}
        yield (task.aspect, source.name, source.kind.name, names[rater[row]]), found


def _raters(judgements: Judgements, records: dict[_RaterKey, dict[str, Any]]) -> pa.Table:
    rows = []
    for standing in standings_of(judgements).to_pylist():
        row = standing | records.get((standing["aspect"], standing["source"], standing["kind"], standing["rater"]), {})
        if standing["blind"] is not None:
            at_random = KINDS[standing["kind"]].mistakes_at_random
            row = {"mistake_share": standing["blind"] * at_random} | row | {"judged_against": "raters"}
        rows.append(row)
    return pa.Table.from_pylist(rows, RATERS_SCHEMA)


def _wild_values(judgements: Judgements, wild: np.ndarray) -> dict[str, Any]:
    """The first wild value of any split, and their count."""
    if not wild.any():
        return {}
    first = int(wild.argmax())
    found = {name: judgements[name][first].as_py() for name in ("source", "label")}
    return found | {"count": int(wild.sum()), "path": judgements.detail("paths")[first].as_py()[0]}


def _all_alike(task: Task) -> list[str]:
    """The source of a task that has only ratings or classes, and only one value of them."""
    alone = len(task.sources) == 1 and (task.classes or task.sources[0].kind.has_scale) and len(task.train) > 1
    return [task.sources[0].name] if alone and not np.ptp(task.target[task.offsets[task.train]]) else []


def _opposites(learner: Learner) -> Iterator[str]:
    task = learner.task
    for first, second in opposite_sources(learner) if task.head == SCORE else ():
        sources = task.sources[first], task.sources[second]
        advice = "Check which way their answers point."
        if any(type(source.kind) is Rating for source in sources):
            advice = "If low ratings are the good ones in one of them, give it 'lower_is_better: true'."
        yield (
            f"{sources[0].name} and {sources[1].name} run opposite ways for {task.aspect}: what one calls better, "
            f"the other calls worse. {advice}"
        )


def _near_duplicates(learners: Sequence[Learner], versions: Versions, marks: dict[str, np.ndarray]) -> pa.Table:
    """Judged images that have a near-duplicate. One has leaked if it is held out and another of its cluster is not."""
    tasks = [learner.task for learner in learners]
    ids, of_item = np.unique(np.concatenate([task.items.image_ids for task in tasks]), return_inverse=True)
    starts = np.cumsum([0, *(len(task.items) for task in tasks)])
    image = np.concatenate([of_item[start + task.item] for start, task in zip(starts, tasks, strict=False)])
    row = np.concatenate([np.repeat(task.table_rows, task.sizes) for task in tasks])
    in_split = np.zeros((len(ids), len(SPLITS)), bool)
    in_split[image, np.concatenate([np.repeat(task.split, task.sizes) for task in tasks])] = True
    cluster = np.unique(versions.picture_of(ids), return_inverse=True)[1]
    trained = in_split[:, SPLITS.index(TRAIN)]
    has_twin = np.bincount(cluster)[cluster] > 1
    leaked = ~trained & (np.bincount(cluster, trained)[cluster] > 0)
    marks["near_duplicate"][row[has_twin[image]]] = True
    marks["leak"][row[(np.bincount(cluster, leaked)[cluster] > 0)[image]]] = True
    listed = np.flatnonzero(has_twin)
    columns = [
        unpack_ids(ids[listed]),
        cluster[listed].astype(np.int64),
        [[split for split, has in zip(SPLITS, splits, strict=True) if has] for splits in in_split[listed]],
        leaked[listed],
    ]
    table = pa.table(columns, schema=NEAR_DUPLICATES_SCHEMA)
    return table.take(pc.sort_indices(table["cluster"]))
