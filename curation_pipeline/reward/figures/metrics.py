"""Metrics on a task's rows."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.intervals import MetricsFunction
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task


def statistics(task: Task, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """[n, m]: the kind's statistics of sorted rows of one source, in their order."""
    batches = list(batches_of(task, rows))
    parts = [task.sources[batch.source].kind.statistics(batch.predictions(outputs)) for batch in batches]
    if len(parts) == 1:
        return parts[0].astype(np.float64)
    return np.concatenate(parts)[np.argsort(np.concatenate([batch.rows for batch in batches]))].astype(np.float64)


def split_by_source(task: Task, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for source in distinct(task.source[rows]).tolist():
        yield source, np.sort(rows[task.source[rows] == source])


def main_metric(task: Task, rows: np.ndarray, outputs: np.ndarray) -> float:
    """Each source's main metric, weighted by its rows. Minus infinity if none is defined."""
    values, counts = [], []
    for source, own in split_by_source(task, rows):
        kind = task.sources[source].kind
        if not math.isnan(value := kind.main_value(statistics(task, own, outputs))):
            values.append(value)
            counts.append(len(own))
    return float(np.average(values, weights=counts)) if values else -math.inf


def averaged_metrics(
    task: Task, rows: np.ndarray, runs: Sequence[np.ndarray], *, main_only: bool = False
) -> MetricsFunction:
    """A measure for `bootstrap`: the metrics of one source's sorted rows, averaged over several heads' outputs."""
    kind = task.sources[task.source[rows[0]]].kind
    each = [statistics(task, rows, outputs) for outputs in runs]

    def measure(positions: np.ndarray) -> dict[str, float]:
        drawn = (values.take(positions, 0) for values in each)
        results = [{kind.main_metric: kind.main_value(own)} if main_only else kind.metrics(own) for own in drawn]
        return {name: sum(result[name] for result in results) / len(results) for name in results[0]}

    return measure
