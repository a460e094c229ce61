"""Spreading a subset over questions, and keeping its rare values."""

import numpy as np

from curation_pipeline.feedback.rating_steps import discrete_steps
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task

_FEWEST_IN_BULK = 2


def typical_answers(task: Task, rows: np.ndarray, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Indices into `rows`. Where the budget holds many answers to every question, all but the last of them.

    They lie evenly through each question's sorted answers, and so have its mean, its spread and its rare values.
    """
    question = np.unique(task.questions.of_row[rows], return_inverse=True)[1]
    sizes = np.bincount(question)
    # How many rows it takes to give every question 1, 2, 3 and so on answers, as far as it has them.
    needed = np.cumsum(len(sizes) - np.cumsum(np.bincount(sizes))[:-1])
    each = int(np.searchsorted(needed, budget, "right")) - 1
    if each < _FEWEST_IN_BULK:
        return np.zeros(0, int)
    value = np.zeros(len(task.source))
    for batch in batches_of(task, rows):
        value[batch.rows] = task.target[batch.in_item_order().entries[:, 0]].mean(1)
    order, taken = np.lexsort((rng.random(len(rows)), value[rows], question)), np.minimum(sizes, each)
    owner = np.repeat(np.arange(len(sizes)), taken)
    turn = np.arange(taken.sum()) - (np.cumsum(taken) - taken)[owner]
    within = ((turn + rng.random(len(sizes))[owner]) * (sizes / taken)[owner]).astype(int)
    return order[(np.cumsum(sizes) - sizes)[owner] + np.minimum(within, sizes[owner] - 1)]


def label_values(task: Task, rows: np.ndarray) -> np.ndarray:
    """For each of the sorted rows, a number for its source and its class or step; -1 where labels have neither."""
    values = np.full(len(rows), -1)
    for source, own in split_by_source(task, rows):
        kind, targets = task.sources[source].kind, task.target[task.offsets[own], 0]
        if task.classes or (kind.has_scale and discrete_steps(targets) is not None):
            values[np.searchsorted(rows, own)] = values.max() + 1 + np.unique(targets, return_inverse=True)[1]
    return values
