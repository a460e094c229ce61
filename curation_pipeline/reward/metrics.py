"""Metrics on a task's rows, with bootstrap intervals by group."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from curation_pipeline.reward.tasks import Task

_ROWS_RESAMPLED = 20_000_000  # large sets have narrow intervals, and get fewer resamples


class Figure(NamedTuple):
    metric: str
    value: float | None  # None where it is undefined, as a correlation is when all ratings tie
    low: float | None
    high: float | None
    n: int


def statistics(task: Task, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """For sorted rows of one source, in their order."""
    batches = list(task.batches(rows))
    parts = [task.sources[batch.source].kind.statistics(task.predictions(batch, outputs)) for batch in batches]
    return np.concatenate(parts)[np.argsort(np.concatenate([batch.rows for batch in batches]))].astype(np.float64)


def by_source(task: Task, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for source in np.unique(task.source[rows]).tolist():
        yield source, np.sort(rows[task.source[rows] == source])


def main_metric(task: Task, rows: np.ndarray, outputs: np.ndarray) -> float:
    """Each source's main metric, weighted by its rows. Minus infinity if none is defined."""
    values, counts = [], []
    for source, own in by_source(task, rows):
        kind = task.sources[source].kind
        if not math.isnan(value := kind.metrics(statistics(task, own, outputs))[kind.main_metric]):
            values.append(value)
            counts.append(len(own))
    return float(np.average(values, weights=counts)) if values else -math.inf


def bootstrap(measure: Callable[[np.ndarray], dict[str, float]], groups: np.ndarray, resamples: int) -> list[Figure]:
    """`measure` takes row positions. Whole groups are resampled, as their rows are not independent; 95% intervals."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    rng, draws = np.random.default_rng(0), []
    for _ in range(min(resamples, max(_ROWS_RESAMPLED // len(groups), 50)) if len(sizes) > 1 else 0):
        drawn = rng.integers(len(sizes), size=len(sizes))
        counts = sizes[drawn]
        draws.append(
            measure(order[np.repeat(starts[drawn] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())])
        )
    figures = []
    for name, value in measure(np.arange(len(groups))).items():
        defined = [draw[name] for draw in draws if not math.isnan(draw[name])]
        if math.isnan(value) or not defined:
            figures.append(Figure(name, None if math.isnan(value) else value, None, None, len(groups)))
        else:
            low, high = np.quantile(defined, [0.025, 0.975]).tolist()
            figures.append(Figure(name, value, min(low, value), max(high, value), len(groups)))
    return figures


def mean_metrics(task: Task, rows: np.ndarray, runs: Sequence[np.ndarray]) -> Callable[[np.ndarray], dict[str, float]]:
    """A measure for `bootstrap`: the metrics of one source's sorted rows, averaged over several heads' outputs."""
    kind = task.sources[task.source[rows[0]]].kind
    each = [statistics(task, rows, outputs) for outputs in runs]

    def measure(positions: np.ndarray) -> dict[str, float]:
        results = [kind.metrics(values[positions]) for values in each]
        return {name: sum(result[name] for result in results) / len(results) for name in results[0]}

    return measure


def compare(task: Task, rows: np.ndarray, before: np.ndarray, after: np.ndarray, resamples: int) -> list[Figure]:
    """The main metric of two heads' outputs on one source's sorted rows, and the second's lead."""
    name = task.sources[task.source[rows[0]]].kind.main_metric
    first, second = (mean_metrics(task, rows, [outputs]) for outputs in (before, after))

    def measure(positions: np.ndarray) -> dict[str, float]:
        old, new = first(positions)[name], second(positions)[name]
        if math.isnan(new) and not math.isnan(old):
            new = 0.0  # scores that have all become equal correlate with nothing
        return {"before": old, "after": new, "lead": new - old}

    return bootstrap(measure, task.group[rows], resamples)
