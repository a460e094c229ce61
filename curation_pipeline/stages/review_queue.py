"""`review_queue`: which labels to look at again, and why."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.splits import SPLITS, TRAIN
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import NEAR_DUPLICATES, RATERS, REVIEW_QUEUE
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.mining.suspicion import Assessment
    from curation_pipeline.reward.tasks import Task
    from curation_pipeline.stages.workbench import Workbench

RATERS_TABLE, DUPLICATES_TABLE = "raters", "near_duplicates"
LIKELY_WRONG, AMBIGUOUS, HARD = "likely_wrong", "ambiguous", "hard"
_ISSUES = ("conflict", "cycle", "unreliable_rater", "near_duplicate", "leak")
_HARD_QUANTILE = 0.8
_FEWEST_RATER_ROWS = 10


def review_queue(learning: Learning, sample_losses: Output) -> Output:
    settings = learning.run.config.review.model_dump(exclude={"decisions"})
    return learning.stage(
        "review_queue", [sample_losses.version, settings], REVIEW_QUEUE, lambda: _compute(learning, sample_losses)
    )


def _compute(learning: Learning, sample_losses: Output) -> Result:
    from curation_pipeline.mining.consistency import conflicts, cycles
    from curation_pipeline.mining.suspicion import assess
    from curation_pipeline.reward.metrics import by_source
    from curation_pipeline.stages.workbench import suggestions

    bench, settings = learning.bench, learning.run.config.review
    size, losses = len(bench.table), sample_losses.table(columns=["sample_id", "loss"])
    loss, suspicion, suggested = np.zeros(size), np.zeros(size), np.full(size, None, object)
    loss[bench.positions_of(losses, "sample_losses")] = losses["loss"].to_numpy()
    marks = {name: np.zeros(size, bool) for name in (*_ISSUES, LIKELY_WRONG, AMBIGUOUS, HARD)}
    duplicates, raters = _near_duplicates(bench, settings.duplicate_cosine, marks), []
    for learner in bench.learners:
        task, at = learner.task, learner.task.table_rows
        rater, names = bench.raters(task)
        assessment = assess(learner, rater, settings.threshold)
        suspicion[at], marks[LIKELY_WRONG][at] = assessment.suspicion, assessment.flagged
        suggested[at[task.train]] = suggestions(task, task.train, assessment.outputs)
        marks["conflict"][at], marks["cycle"][at] = conflicts(task, task.train), cycles(task, task.train)
        marks[AMBIGUOUS][at] = assessment.unsure | marks["conflict"][at]
        for _, own in by_source(task, task.train):
            marks[HARD][at[own]] = loss[at[own]] > np.quantile(loss[at[own]], _HARD_QUANTILE)
            raters += _judge_raters(task, own, rater, names, assessment, marks["unreliable_rater"])
    # A person has looked at these, and is not asked again.
    decided = bench.table["decision"].is_valid().to_numpy()
    suspicion[decided], marks[LIKELY_WRONG][decided] = 0, False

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
    metadata = {"flagged": counts[LIKELY_WRONG], AMBIGUOUS: counts[AMBIGUOUS], HARD: counts[HARD]}
    metadata |= dict(zip(_ISSUES, has_issue.sum(0).tolist(), strict=True))
    files = {RATERS_TABLE: pa.Table.from_pylist(raters, RATERS), DUPLICATES_TABLE: duplicates}
    shown = ["source", "row", "kind", "aspect", "label", "suggested_label", "suspicion", "verdict"]
    return Result(table, metadata, files, table.select(shown))


def _judge_raters(
    task: "Task",
    rows: np.ndarray,
    rater: np.ndarray,
    names: list[str],
    assessment: "Assessment",
    unreliable: np.ndarray,
) -> list[dict[str, Any]]:
    """For the rows of one source. Marks the judgements of raters who err far more often than most."""
    rows = rows[rater[rows] >= 0]
    if not len(rows):
        return []
    numbers, first, counts = np.unique(rater[rows], return_index=True, return_counts=True)
    shares = assessment.mistake_share[rows[first]]
    typical = np.quantile(shares, 0.5, method="lower")
    poor = (shares > max(0.25, 2 * typical)) & (counts >= _FEWEST_RATER_ROWS)
    unreliable[task.table_rows[rows]] = np.isin(rater[rows], numbers[poor])
    source = task.sources[task.source[rows[0]]].name
    return [
        dict(zip(RATERS.names, (names[number], source, task.aspect, count, share, is_poor), strict=True))
        for number, count, share, is_poor in zip(numbers, counts.tolist(), shares.tolist(), poor.tolist(), strict=True)
    ]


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
