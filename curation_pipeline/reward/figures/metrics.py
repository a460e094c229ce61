"""Metrics of a head's outputs on some of a task's rows.

A *task* holds the judgements, or *rows*, that one model, its *head*, learns from. A *source* is one origin of them,
such as a file. *Outputs* are [entries, slots, outputs] for the whole task: a prediction for each image of each
judgement, or for each patch of a mask, with ratings on the user's scale. Each *kind* of feedback, such as ratings or
pairs, defines its own metrics, and names one of them as its main one.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.resampled import (
    CountedMetrics,
    counted_mean,
    mean_correlation,
    mean_rank_correlation_function,
    one_at_a_time,
    with_equal_rows_merged,
)
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task

_MIN_ANSWERS_PER_QUESTION_TO_MERGE = 5  # with fewer, too few ratings are equal


def split_by_source(task: Task, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the index of each source that has any of these rows, with its rows in rising order."""
    for source in distinct(task.source[rows]).tolist():
        yield source, np.sort(rows[task.source[rows] == source])


def main_metric(task: Task, rows: np.ndarray, outputs: np.ndarray) -> float:
    """Returns the mean of each source's main metric, weighted by its rows. Minus infinity if none is defined."""
    values = []
    row_counts = []
    for source, source_rows in split_by_source(task, rows):
        value = task.sources[source].kind.main_value(_row_statistics(task, source_rows, outputs))
        if not math.isnan(value):
            values.append(value)
            row_counts.append(len(source_rows))
    return float(np.average(values, weights=row_counts)) if values else -math.inf


def averaged_metrics(
    task: Task, rows: np.ndarray, outputs_by_head: Sequence[np.ndarray], *, main_only: bool = False
) -> CountedMetrics:
    """Returns a function from resamples of the rows to their metrics by name, each averaged over the heads.

    The rows are of one source, in rising order. With `main_only`, it computes only the kind's main metric.
    """
    kind = task.sources[task.source[rows[0]]].kind
    statistics_by_head = [_row_statistics(task, rows, outputs) for outputs in outputs_by_head]
    if type(kind).metrics is Rating.metrics:
        ratings = statistics_by_head[0][:, 1]
        table = np.column_stack([ratings, *(statistics[:, 0] for statistics in statistics_by_head)])
        metrics_for = partial(_rating_metrics, rank_only=main_only and kind.main_metric == Rating.main_metric)
        if len(rows) >= _MIN_ANSWERS_PER_QUESTION_TO_MERGE * task.questions.count(rows):
            return with_equal_rows_merged(table, metrics_for)
        return metrics_for(table)

    def metrics_of(statistics: np.ndarray) -> dict[str, float]:
        return {kind.main_metric: kind.main_value(statistics)} if main_only else kind.metrics(statistics)

    def mean_over_heads(positions: np.ndarray) -> dict[str, float]:
        by_head = [metrics_of(statistics.take(positions, 0)) for statistics in statistics_by_head]
        return {name: sum(metrics[name] for metrics in by_head) / len(by_head) for name in by_head[0]}

    return one_at_a_time(mean_over_heads)


def _rating_metrics(table: np.ndarray, *, rank_only: bool) -> CountedMetrics:
    """Returns `Rating.metrics` for many resamples at once, averaged over the heads, from `table` [n, 1 + heads].

    That has each row's rating, and then each head's score.
    """
    ratings, *scores_by_head = np.ascontiguousarray(table.T)
    squared_errors_by_head = [(scores - ratings) ** 2 for scores in scores_by_head]
    rank_correlation = mean_rank_correlation_function(scores_by_head, ratings)

    def metrics_of(counts: np.ndarray) -> dict[str, np.ndarray]:
        if rank_only:
            return {"srcc": rank_correlation(counts)}
        return {
            "srcc": rank_correlation(counts),
            "plcc": mean_correlation(counts, scores_by_head, ratings),
            "rmse": np.mean([np.sqrt(counted_mean(counts, squares)) for squares in squared_errors_by_head], 0),
        }

    return metrics_of


def _row_statistics(task: Task, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns [n, m]: all that the kind's metrics need of each row. The rows are of one source, in rising order."""
    batches = list(batches_of(task, rows))
    parts = [task.sources[batch.source].kind.statistics(batch.predictions(outputs)) for batch in batches]
    if len(parts) == 1:
        return parts[0].astype(np.float64)
    in_row_order = np.argsort(np.concatenate([batch.rows for batch in batches]))
    return np.concatenate(parts)[in_row_order].astype(np.float64)
