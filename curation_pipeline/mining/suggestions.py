"""Turns a head's outputs into the text of labels.

A *task* holds the judgements that one head learns from, as *rows*. Its `outputs` are [entries, slots, outputs], with an
entry for each image of each row, and ratings on the user's scale. An image has one slot, or for a mask one for each
patch, and a slot has one output, or one for each class.
"""

import numpy as np

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.rating_steps import discrete_steps
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.task import Task

_MAX_DECIMALS = 3  # on a scale that spans at least 1


def predicted_labels(task: Task, rows: np.ndarray, outputs: np.ndarray) -> list[str | None]:
    """Returns for each of the rows the label that the head would give, such as "3.72" or "tie"."""
    labels = np.empty(len(rows), object)
    # A kind takes many judgements at once if they are of one source and one size.
    group_of_row = task.sizes[rows] * len(task.sources) + task.source[rows]
    for group in distinct(group_of_row).tolist():
        members = np.flatnonzero(group_of_row == group)
        kind = task.sources[group % len(task.sources)].kind
        group_outputs = outputs.take(task.entries_of(rows[members]), 0).reshape(len(members), -1, task.output_count)
        labels[members] = kind.suggestions(group_outputs, task.classes)
    return labels.tolist()


def suggested_labels(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Returns [training rows] the predicted labels, with ratings rounded to what a rater could have given.

    On a scale of whole stars, for example, a prediction of 5.3 becomes "5".
    """
    labels = np.full(len(task.source), None, object)
    for source, rows in split_by_source(task, task.train):
        kind = task.sources[source].kind
        if isinstance(kind, Rating):
            ratings = task.target[task.offsets[task.without_outliers(rows)], 0]
            rounded = _round_to_scale(outputs[task.offsets[rows], 0, 0], ratings)
            values, value_index = np.unique(rounded, return_inverse=True)
            labels[rows] = np.array([kind.label_text(value) for value in values.tolist()], object)[value_index]
        else:
            labels[rows] = predicted_labels(task, rows, outputs)
    return labels[task.train]


def _round_to_scale(predicted: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """Rounds predictions [n] to the nearest step of the scale that `ratings` are on.

    On a continuous scale they get as many decimals as the ratings have, and stay within their range.
    """
    predicted = predicted.astype(np.float64)
    steps = discrete_steps(ratings)
    if steps is not None:
        midpoints = (steps[1:] + steps[:-1]) / 2
        return steps[np.searchsorted(midpoints, predicted)]
    return predicted.round(_decimals_used(ratings)).clip(ratings.min(), ratings.max())


def _decimals_used(ratings: np.ndarray) -> int:
    """Returns the fewest decimals that show all the ratings exactly, up to a limit that depends on their range."""
    span = np.ptp(ratings)
    leading_decimals = max(-int(np.floor(np.log10(span))), 0) if span else 0
    max_decimals = _MAX_DECIMALS + leading_decimals
    for decimals in range(max_decimals):
        if np.allclose(ratings.round(decimals), ratings, atol=1e-9):
            return decimals
    return max_decimals
