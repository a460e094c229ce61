"""The tables `consensus` and `open_questions`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, OPEN_QUESTIONS_SCHEMA
from curation_pipeline.feedback.raters.answers import is_rating_or_comparison
from curation_pipeline.feedback.rating_steps import discrete_steps
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.review.consensus import Consensus, find_consensus
from curation_pipeline.mining.review.open_questions import open_questions
from curation_pipeline.mining.review.reviewer import Reviewer
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.tasks.task import Task

_Z = 1.96
_DECIMALS = 5  # ratings have been through float32, and equal ones should stay equal
_MOST_OPEN = 100_000  # for each aspect


def consensus_tables(judgements: Judgements, reviewed: Sequence[tuple[Learner, Reviewer]]) -> tuple[pa.Table, pa.Table]:
    paths, agreed, still_open = (
        judgements.detail("paths"),
        [CONSENSUS_SCHEMA.empty_table()],
        [OPEN_QUESTIONS_SCHEMA.empty_table()],
    )
    for learner, reviewer in reviewed:
        task, found = learner.task, None
        if all(
            is_rating_or_comparison(own.kind, task.sizes[task.source == number])
            for number, own in enumerate(task.sources)
        ):
            found = find_consensus(learner, reviewer.raters[0], 1 - 0.95 * np.nan_to_num(reviewer.blind))
            agreed.append(_by_item(judgements, task, found, paths))
        rows, answers = (values[:_MOST_OPEN] for values in open_questions(task, found))
        asked = judgements.table(["kind", "aspect", "image_ids", "prompt"]).take(task.table_rows[rows])
        columns = {"paths": paths.take(task.table_rows[rows]), "answers": answers}
        still_open.append(pa.table(columns | {name: asked[name] for name in asked.column_names}, OPEN_QUESTIONS_SCHEMA))
    return pa.concat_tables(agreed), pa.concat_tables(still_open)


def _by_item(judgements: Judgements, task: Task, found: Consensus, paths: pa.ChunkedArray) -> pa.Table:
    """A row for each item of the task, the best first."""
    entry = np.unique(task.item, return_index=True)[1]
    row = np.searchsorted(task.offsets, entry, "right") - 1
    table_rows, ends = task.table_rows[row], _ends_of_scale(task)
    # Each item's place once the lists of those judgements are laid end to end.
    place = np.cumsum(task.sizes[row]) - task.sizes[row] + entry - task.offsets[row]
    columns = {
        "image_id": pc.list_flatten(judgements["image_ids"].take(table_rows)).take(place),
        "path": pc.list_flatten(paths.take(table_rows)).take(place),
        "prompt": judgements["prompt"].take(table_rows),
        "aspect": pa.repeat(task.aspect, len(entry)),
        "n": found.answers,
        "mean": pa.array(found.mean, from_pandas=True),
        "scaled_mean": pa.array(found.scaled_mean, from_pandas=True),
        "consensus": found.score.clip(*ends),
        "low": (found.score - _Z * found.deviation).clip(*ends),
        "high": (found.score + _Z * found.deviation).clip(*ends),
        "predicted": found.predicted,
        "lowest_rating": pa.array(found.lowest.round(_DECIMALS), from_pandas=True),
        "highest_rating": pa.array(found.highest.round(_DECIMALS), from_pandas=True),
    }
    return pa.table(columns, CONSENSUS_SCHEMA).take(np.argsort(-found.score, kind="stable"))


def _ends_of_scale(task: Task) -> tuple[float, float]:
    """A mean of stars or likes cannot lie beyond them."""
    rows = task.without_outliers(np.flatnonzero(task.scales.numbers[task.source] == 0))
    steps = (
        discrete_steps(task.target[task.offsets[rows], 0]) if task.scales.linear[task.scales.reference_source] else None
    )
    return (-np.inf, np.inf) if steps is None or len(steps) < 2 else (steps[0], steps[-1])
