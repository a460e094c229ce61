"""The answers to one question as one row to fit, so that a fit costs what the questions do."""

from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.reward.arrays.indexing import first_occurrences, renumber
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.batches import Batch
from curation_pipeline.reward.tasks.task import Task


class MergedRows(NamedTuple):
    items: np.ndarray  # [n, images]
    targets: torch.Tensor  # [n, slots], on the standard scale
    valid: torch.Tensor  # [n, slots]
    weights: torch.Tensor  # [n]


def merge_repeats(task: Task, batch: Batch, weights: np.ndarray, scales: list[Scale | None]) -> MergedRows:
    """Gives the gradient of the batch's weighted loss, from fewer rows. `weights` are positive, one for each row.

    Answers are averaged where the loss allows that. Otherwise only those that are alike are joined.
    """
    source = task.sources[batch.source]
    if task.questions.has_repeats and source.kind.compares:
        batch = batch.in_item_order()
    items, (targets, valid) = task.item[batch.entries], batch.standard_labels(scales)
    if not task.questions.has_repeats:
        return MergedRows(items, targets, valid, torch.from_numpy(weights).float())
    keys = task.questions.of_row[batch.rows]
    if source.loss in source.kind.averaged_losses:
        joined = renumber(keys)[1]
    else:
        joined = np.unique(np.column_stack([keys, targets.numpy()]), axis=0, return_inverse=True)[1]
    first = first_occurrences(joined)
    totals = np.bincount(joined, weights)
    if source.loss in source.kind.averaged_losses:
        sums = np.column_stack([np.bincount(joined, weights * column) for column in targets.numpy().T])
        means = torch.from_numpy(sums / totals[:, None]).float()
    else:
        means = targets[first]
    return MergedRows(
        items.take(first, 0), means, torch.from_numpy(valid.numpy().take(first, 0)), torch.from_numpy(totals).float()
    )
