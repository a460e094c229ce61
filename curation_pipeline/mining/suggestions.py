"""A head's outputs as labels."""

import numpy as np

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.rating_steps import discrete_steps
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.task import Task

_MOST_DECIMALS = 3


def predicted_labels(task: Task, rows: np.ndarray, outputs: np.ndarray) -> list[str | None]:
    """The label that the outputs stand for, for each row."""
    labels, sorts = np.empty(len(rows), object), task.sizes[rows] * len(task.sources) + task.source[rows]
    for sort in distinct(sorts).tolist():
        own, kind = np.flatnonzero(sorts == sort), task.sources[sort % len(task.sources)].kind
        alike = outputs.take(task.entries_of(rows[own]), 0).reshape(len(own), -1, task.output_count)
        labels[own] = kind.suggestions(alike, task.classes)
    return labels.tolist()


def suggested_labels(task: Task, outputs: np.ndarray) -> np.ndarray:
    """[training rows]: the outputs as labels that a rater could have given, such as whole stars within the scale."""
    labels = np.full(len(task.source), None, object)
    for source, rows in split_by_source(task, task.train):
        if isinstance(kind := task.sources[source].kind, Rating):
            given = task.target[task.offsets[task.without_outliers(rows)], 0]
            values, index = np.unique(_on_the_scale(outputs[task.offsets[rows], 0, 0], given), return_inverse=True)
            labels[rows] = np.array([kind.label_text(value) for value in values.tolist()], object)[index]
        else:
            labels[rows] = predicted_labels(task, rows, outputs)
    return labels[task.train]


def _on_the_scale(predicted: np.ndarray, given: np.ndarray) -> np.ndarray:
    predicted = predicted.astype(np.float64)
    if (steps := discrete_steps(given)) is not None:
        return steps[np.searchsorted((steps[1:] + steps[:-1]) / 2, predicted)]
    most = _MOST_DECIMALS + max(-int(np.floor(np.log10(np.ptp(given)))) if np.ptp(given) else 0, 0)
    decimals = next((count for count in range(most) if np.allclose(given.round(count), given, atol=1e-9)), most)
    return predicted.round(decimals).clip(given.min(), given.max())
