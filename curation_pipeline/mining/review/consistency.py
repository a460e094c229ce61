"""Finds labels that contradict each other, whatever a model thinks of them.

A *task* holds the judgements that one head learns from, as *rows*. An *item* is an image under a prompt.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.reward.arrays.indexing import mask_of
from curation_pipeline.reward.tasks.agreement import repeated_judgements
from curation_pipeline.reward.tasks.batches import Batch, batches_of
from curation_pipeline.reward.tasks.task import Task

_CONFLICT_BELOW_AGREEMENT = 0.5  # agreement runs from 0 to 1


def find_conflicts(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns bool [rows of the task]: whether it is in `rows`, and another of them clearly disagrees on its images."""
    first, second, agreement = repeated_judgements(task, rows, any_prompt=True)
    is_conflict = agreement < _CONFLICT_BELOW_AGREEMENT
    return mask_of(np.concatenate([first[is_conflict], second[is_conflict]]), len(task.source))


def find_cycles(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns bool [rows of the task]: whether it is one of `rows` and lies on a cycle such as a > b > c > a.

    The cycles are the strongly connected components of the graph of preferences.
    """
    is_in_cycle = np.zeros(len(task.source), bool)
    edges = [_preferences(batch) for batch in batches_of(task, rows) if task.sources[batch.source].kind.compares]
    if not edges:
        return is_in_cycle
    row, better, worse = np.concatenate(edges, axis=1)
    wins = coo_array((np.ones(len(row)), (better, worse)), shape=(len(task.items), len(task.items))).tocsr()
    # Two raters who differ over one pair are a conflict. Only the majority's direction can close a cycle.
    majority_wins = (wins - wins.T) > 0
    _, component = connected_components(majority_wins, connection="strong")
    is_in_cycle[row[(component[better] == component[worse]) & (better != worse)]] = True
    return is_in_cycle


def _preferences(batch: Batch) -> np.ndarray:
    """Returns [3, preferences]: the row, the better item and the worse item of each strict preference in a batch."""
    targets, valid = batch.labels()
    preference = batch.task.sources[batch.source].kind.preference(targets)
    is_preferred = (preference[:, :, None] > preference[:, None]) & valid[:, :, None] & valid[:, None]  # [n, i, j]
    index, better, worse = np.nonzero(is_preferred)
    items = batch.task.item[batch.entries]
    return np.stack([batch.rows[index], items[index, better], items[index, worse]])
