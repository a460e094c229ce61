"""Builds two tables: `consensus`, each image's score from all its answers, and `open_questions`, what to ask again.

A *task* holds the judgements that one head learns from, as *rows*. An *entry* is one image of one row, and an *item* a
distinct image under a prompt.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, OPEN_QUESTIONS_SCHEMA
from curation_pipeline.feedback.raters.answers import is_rating_or_comparison
from curation_pipeline.feedback.raters.reliability import BLIND_DISCOUNT
from curation_pipeline.feedback.rating_steps import discrete_steps
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.review.consensus import Consensus, find_consensus
from curation_pipeline.mining.review.label_checker import LabelChecker
from curation_pipeline.mining.review.open_questions import open_questions
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.tasks.task import Task

_DEVIATIONS_FOR_95_PERCENT = 1.96
_RATING_DECIMALS = 5  # ratings have been through float32, and equal ones should stay equal
_MAX_OPEN_QUESTIONS_PER_TASK = 100_000


def consensus_tables(judgements: Judgements, learners: Sequence[Learner]) -> tuple[pa.Table, pa.Table]:
    """Returns the tables `consensus` and `open_questions` for these learners, each of which is a task with features.

    Only tasks of ratings and comparisons have a consensus.
    """
    paths = judgements.detail("paths")
    consensus_parts = [CONSENSUS_SCHEMA.empty_table()]
    open_question_parts = [OPEN_QUESTIONS_SCHEMA.empty_table()]
    for learner in learners:
        task = learner.task
        consensus = None
        if _has_only_ratings_and_comparisons(task):
            checker = LabelChecker(judgements, task, threshold=None)
            trust = 1 - BLIND_DISCOUNT * np.nan_to_num(checker.p_blind)
            consensus = find_consensus(learner, checker.rater_of_row, trust)
            consensus_parts.append(_consensus_table(judgements, paths, task, consensus))
        open_question_parts.append(_open_question_table(judgements, paths, task, consensus))
    return pa.concat_tables(consensus_parts), pa.concat_tables(open_question_parts)


def _has_only_ratings_and_comparisons(task: Task) -> bool:
    return all(
        is_rating_or_comparison(source.kind, task.sizes[task.source == source_index])
        for source_index, source in enumerate(task.sources)
    )


def _consensus_table(judgements: Judgements, paths: pa.ChunkedArray, task: Task, consensus: Consensus) -> pa.Table:
    """Returns a row for each item of the task, the best first. `paths` has the images' paths of every judgement.

    `consensus` has arrays [items]: each one's estimated score with its standard deviation, and a summary of its
    answers.
    """
    # An item's id, path and prompt are taken from the first judgement that includes it.
    first_entry = np.unique(task.item, return_index=True)[1]
    first_row = np.searchsorted(task.offsets, first_entry, "right") - 1
    table_rows = task.table_rows[first_row]
    list_starts = np.cumsum(task.sizes[first_row]) - task.sizes[first_row]
    index_when_flattened = list_starts + first_entry - task.offsets[first_row]

    scale_ends = _ends_of_scale(task)
    margin = _DEVIATIONS_FOR_95_PERCENT * consensus.deviation
    columns = {
        "image_id": pc.list_flatten(judgements["image_ids"].take(table_rows)).take(index_when_flattened),
        "path": pc.list_flatten(paths.take(table_rows)).take(index_when_flattened),
        "prompt": judgements["prompt"].take(table_rows),
        "aspect": pa.repeat(task.aspect, len(first_entry)),
        "n": consensus.answer_count,
        "mean": _with_nan_as_null(consensus.mean),
        "scaled_mean": _with_nan_as_null(consensus.scaled_mean),
        "consensus": consensus.score.clip(*scale_ends),
        "low": (consensus.score - margin).clip(*scale_ends),
        "high": (consensus.score + margin).clip(*scale_ends),
        "predicted": consensus.predicted,
        "lowest_rating": _with_nan_as_null(consensus.lowest.round(_RATING_DECIMALS)),
        "highest_rating": _with_nan_as_null(consensus.highest.round(_RATING_DECIMALS)),
    }
    return pa.table(columns, CONSENSUS_SCHEMA).take(np.argsort(-consensus.score, kind="stable"))


def _open_question_table(
    judgements: Judgements, paths: pa.ChunkedArray, task: Task, consensus: Consensus | None
) -> pa.Table:
    """Returns a row for each question of the task that needs another answer, the most pressing first."""
    rows, answer_counts = open_questions(task, consensus)
    table_rows = task.table_rows[rows[:_MAX_OPEN_QUESTIONS_PER_TASK]]
    questions = judgements.table(["kind", "aspect", "image_ids", "prompt"]).take(table_rows)
    columns = {name: questions[name] for name in questions.column_names}
    columns |= {"paths": paths.take(table_rows), "answers": answer_counts[:_MAX_OPEN_QUESTIONS_PER_TASK]}
    return pa.table(columns, OPEN_QUESTIONS_SCHEMA)


def _ends_of_scale(task: Task) -> tuple[float, float]:
    """Returns the lowest and highest step of the score's scale, beyond which no mean of stars or likes can lie.

    They are infinite for a continuous scale and for comparisons.
    """
    if task.scales.linear[task.scales.reference_source]:
        rows_on_scale = task.without_outliers(np.flatnonzero(task.scales.numbers[task.source] == 0))
        steps = discrete_steps(task.target[task.offsets[rows_on_scale], 0])
        if steps is not None and len(steps) >= 2:
            return steps[0], steps[-1]
    return -np.inf, np.inf


def _with_nan_as_null(values: np.ndarray) -> pa.Array:
    return pa.array(values, from_pandas=True)
