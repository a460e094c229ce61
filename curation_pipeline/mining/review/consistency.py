"""Labels that contradict each other, whatever a model thinks of them."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.reward.arrays.indexing import mask_of
from curation_pipeline.reward.tasks.agreement import repeated_judgements
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task


def conflicts(task: Task, rows: np.ndarray) -> np.ndarray:
    """For each row of the task: whether another of `rows` gives identical images a clearly different label."""
    first, second, agreement = repeated_judgements(task, rows, any_prompt=True)
    return mask_of(np.concatenate([first[agreement < 0.5], second[agreement < 0.5]]), len(task.source))


def cycles(task: Task, rows: np.ndarray) -> np.ndarray:
    """For each row of the task: whether it is part of a circle of preferences among three or more images."""
    edges = []
    for batch in batches_of(task, rows):
        kind = task.sources[batch.source].kind
        if kind.compares:
            targets, valid = batch.labels()
            liking, items = kind.preference(targets), task.item[batch.entries]
            row, better, worse = np.nonzero((liking[:, :, None] > liking[:, None]) & valid[:, :, None] & valid[:, None])
            edges.append(np.stack([batch.rows[row], items[row, better], items[row, worse]]))
    found = np.zeros(len(task.source), bool)
    if edges:
        row, better, worse = np.concatenate(edges, axis=1)
        graph = coo_array((np.ones(len(row)), (better, worse)), shape=(len(task.items),) * 2).tocsr()
        # Two raters who differ over one pair are a conflict; only the majority's direction can close a circle.
        majority = (graph - graph.T) > 0
        component = connected_components(majority, connection="strong")[1]
        found[row[(component[better] == component[worse]) & (better != worse)]] = True
    return found
