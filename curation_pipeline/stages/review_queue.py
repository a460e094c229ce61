"""`review_queue`: which labels to look at again, and why. Beside it, the raters and the consensus."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits import SPLITS, TRAIN
from curation_pipeline.stages.checks import Verdict
from curation_pipeline.stages.judgements import DETAILS, STANDINGS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import NEAR_DUPLICATES, RATERS, REVIEW_QUEUE
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.mining.suspicion import Assessment
    from curation_pipeline.reward.learner import Learner
    from curation_pipeline.reward.tasks import Task
    from curation_pipeline.stages.workbench import Workbench

RATERS_TABLE, DUPLICATES_TABLE = "raters", "near_duplicates"
CONSENSUS_TABLE, OPEN_TABLE = "consensus", "open_questions"
LIKELY_WRONG, AMBIGUOUS, HARD = "likely_wrong", "ambiguous", "hard"
_ISSUES = ("conflict", "cycle", "unreliable_rater", "near_duplicate", "leak", "wild_value")
_HARD_QUANTILE = 0.8


def review_queue(learning: Learning, sample_losses: Output) -> Output:
    settings = learning.run.config.review.model_dump(exclude={"decisions"})
    beside = [learning.judgements.checksums.get(f"{name}.parquet") for name in (DETAILS, STANDINGS)]
    depends_on = [sample_losses.version, settings, beside]
    return learning.stage("review_queue", depends_on, REVIEW_QUEUE, lambda: _compute(learning, sample_losses))


def sources_agree(review: Output) -> Verdict:
    if warnings := review.metadata.get("opposite_sources"):
        return Verdict("warn", " ".join(warnings))
    return Verdict("pass", "No two sources of one aspect clearly run opposite ways.")


def _compute(learning: Learning, sample_losses: Output) -> Result:
    from curation_pipeline.mining.consistency import conflicts, cycles
    from curation_pipeline.mining.suggestions import suggested_labels
    from curation_pipeline.reward.metrics import by_source
    from curation_pipeline.stages.consensus import consensus_tables

    bench, settings = learning.bench, learning.run.config.review
    size, losses = len(bench.table), sample_losses.table(columns=["sample_id", "loss"])
    loss, suspicion, suggested = np.zeros(size), np.zeros(size), np.full(size, None, object)
    loss[bench.positions_of(losses, "sample_losses")] = losses["loss"].to_numpy()
    marks = {name: np.zeros(size, bool) for name in (*_ISSUES, LIKELY_WRONG, AMBIGUOUS, HARD)}
    duplicates, unjudged = _near_duplicates(bench, settings.duplicate_cosine, marks), []
    records: dict[_RaterKey, dict[str, Any]] = {}
    for learner in bench.learners:
        task, at, assessment = learner.task, learner.task.table_rows, bench.review(learner)
        suspicion[at], marks[LIKELY_WRONG][at] = assessment.suspicion, assessment.flagged
        suggested[at[task.train]] = suggested_labels(task, assessment.outputs)
        marks["unreliable_rater"][at], marks["wild_value"][at[task.wild_rows]] = assessment.unreliable, True
        believable = task.tame(task.train)
        marks["conflict"][at], marks["cycle"][at] = conflicts(task, believable), cycles(task, believable)
        marks[AMBIGUOUS][at] = assessment.unsure | marks["conflict"][at]
        for source, own in by_source(task, task.train):
            marks[HARD][at[own]] = loss[at[own]] > np.quantile(loss[at[own]], _HARD_QUANTILE)
            if source in assessment.unjudged:
                unjudged.append({"aspect": task.aspect, "source": task.sources[source].name, "rows": len(own)})
            records |= dict(_records(bench, task, task.tame(own), assessment))
    if settings.threshold is None:
        # A blind rater's label may happen to be the one that would be suggested.
        marks[LIKELY_WRONG] &= suggested != bench.table["label"].to_numpy()

    rows = bench.train_rows[np.argsort(-suspicion[bench.train_rows], kind="stable")]
    verdicts = [LIKELY_WRONG, AMBIGUOUS, HARD]
    verdict = np.select([marks[name][rows] for name in verdicts], verdicts, "ok")
    has_issue = np.column_stack([marks[name][rows] for name in _ISSUES])
    offsets = np.concatenate([[0], np.cumsum(has_issue.sum(1))])
    table = bench.describe(
        rows,
        REVIEW_QUEUE,
        suspicion=suspicion[rows],
        flagged=marks[LIKELY_WRONG][rows],
        verdict=verdict,
        suggested_label=suggested[rows],
        issues=pa.ListArray.from_arrays(offsets, pa.array(_ISSUES).take(np.nonzero(has_issue)[1])),
    )
    counts = Counter(verdict.tolist())
    metadata: dict[str, Any] = {"flagged": counts[LIKELY_WRONG], AMBIGUOUS: counts[AMBIGUOUS], HARD: counts[HARD]}
    metadata |= dict(zip(_ISSUES, has_issue.sum(0).tolist(), strict=True))
    metadata |= {
        "flagged_by_unreliable_raters": int((marks[LIKELY_WRONG] & marks["unreliable_rater"]).sum()),
        "unjudged": unjudged,
        "all_alike": [source for learner in bench.learners for source in _all_alike(learner.task)],
        "wild_values": _wild_values(bench, marks["wild_value"]),
        "opposite_sources": [warning for learner in bench.learners for warning in _opposites(learner)],
    }
    if unjudged:
        names = ", ".join(f"{own['source']} ({own['aspect']})" for own in unjudged)
        metadata["note"] = f"There are too few labels, or the model knows too little, to find wrong ones in {names}."
    consensus, still_open = consensus_tables(bench)
    files = {RATERS_TABLE: _raters(bench, records), DUPLICATES_TABLE: duplicates}
    shown = ["source", "row", "kind", "aspect", "label", "suggested_label", "suspicion", "verdict"]
    return Result(table, metadata, files | {CONSENSUS_TABLE: consensus, OPEN_TABLE: still_open}, table.select(shown))


_RaterKey = tuple[str, str, str, str]  # the aspect, source, kind and rater


def _records(
    bench: "Workbench", task: "Task", rows: np.ndarray, assessment: "Assessment"
) -> Iterator[tuple[_RaterKey, dict[str, Any]]]:
    """What review found of each rater of one source's rows."""
    rater, names = bench.raters(task)
    rows = rows[rater[rows] >= 0]
    for row in rows[np.unique(rater[rows], return_index=True)[1]].tolist():
        source = task.sources[task.source[row]]
        found: dict[str, Any] = {"unreliable": bool(assessment.unreliable[row])}
        if task.source[row] not in assessment.unjudged:
            found |= {"mistake_share": assessment.mistake_share[row], "judged_against": "model"}
        yield (task.aspect, source.name, source.kind.name, names[rater[row]]), found


def _raters(bench: "Workbench", records: dict[_RaterKey, dict[str, Any]]) -> pa.Table:
    rows = []
    for standing in bench.standings.to_pylist():
        row = standing | records.get((standing["aspect"], standing["source"], standing["kind"], standing["rater"]), {})
        if standing["blind"] is not None:
            at_random = KINDS[standing["kind"]].mistakes_at_random
            row = {"mistake_share": standing["blind"] * at_random} | row | {"judged_against": "raters"}
        rows.append(row)
    return pa.Table.from_pylist(rows, RATERS)


def _wild_values(bench: "Workbench", wild: np.ndarray) -> dict[str, Any]:
    """In any split."""
    if not wild.any():
        return {}
    first = int(wild.argmax())
    found = {name: bench.table[name][first].as_py() for name in ("source", "label")}
    return found | {"count": int(wild.sum()), "path": bench.detail("paths")[first].as_py()[0]}


def _all_alike(task: "Task") -> list[str]:
    """The source of a task that has only ratings or classes, and only one value of them."""
    alone = len(task.sources) == 1 and (task.classes or task.sources[0].kind.has_scale) and len(task.train) > 1
    return [task.sources[0].name] if alone and not np.ptp(task.target[task.offsets[task.train]]) else []


def _opposites(learner: "Learner") -> Iterator[str]:
    from curation_pipeline.mining.directions import opposite_sources

    task = learner.task
    for first, second in opposite_sources(learner) if task.head == SCORE else ():
        sources = task.sources[first], task.sources[second]
        advice = "Check which way their answers point."
        if any(source.kind.name == "rating" for source in sources):
            advice = "If low ratings are the good ones in one of them, give it 'lower_is_better: true'."
        yield (
            f"{sources[0].name} and {sources[1].name} run opposite ways for {task.aspect}: what one calls better, "
            f"the other calls worse. {advice}"
        )


def _near_duplicates(bench: "Workbench", cosine: float, marks: dict[str, np.ndarray]) -> pa.Table:
    """Judged images that have a near-duplicate. One has leaked if it is held out and another of its cluster is not."""
    from curation_pipeline.mining.duplicates import duplicate_clusters

    assert bench.embeddings is not None
    ids, image = np.unique(
        np.concatenate([task.items.image_ids[task.item] for task in bench.tasks]), return_inverse=True
    )
    row = np.concatenate([np.repeat(task.table_rows, task.sizes) for task in bench.tasks])
    in_split = np.zeros((len(ids), len(SPLITS)), bool)
    in_split[image, np.concatenate([np.repeat(task.split, task.sizes) for task in bench.tasks])] = True
    cluster = duplicate_clusters(bench.embeddings, ids, cosine)
    trained = in_split[:, SPLITS.index(TRAIN)]
    has_twin = np.bincount(cluster)[cluster] > 1
    leaked = ~trained & (np.bincount(cluster, trained)[cluster] > 0)
    marks["near_duplicate"][row[has_twin[image]]] = True
    marks["leak"][row[(np.bincount(cluster, leaked)[cluster] > 0)[image]]] = True
    listed = np.flatnonzero(has_twin)
    columns = [
        [ids[index : index + 1].tobytes().hex() for index in listed],
        cluster[listed].astype(np.int64),
        [[split for split, has in zip(SPLITS, splits, strict=True) if has] for splits in in_split[listed]],
        leaked[listed],
    ]
    table = pa.table(columns, schema=NEAR_DUPLICATES)
    return table.take(pc.sort_indices(table["cluster"]))
