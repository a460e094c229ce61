"""Merging the repeated answers to a question into one row, so that a fit costs what the questions do.

A *row* is a judgement, and a *source* is one origin of judgements, such as a file. A *question* is what the judgements
of one source about the same images answer. A *batch* is some rows of one source, padded to the same number of images.
The *standard scale* of ratings has a mean of 0 and a deviation of 1.
"""

from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.reward.arrays.indexing import first_occurrences, renumber
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.batches import Batch


class MergedRows(NamedTuple):
    """Rows to fit, each of which stands for one or more judgements of the same images.

    Attributes:
        items: [n, images] an index into the task's `items`, the distinct pairs of an image and a prompt.
        targets: [n, slots] the labels, with ratings on the standard scale. A slot is an image, or a mask's patch.
        valid: [n, slots] False for padding.
        weights: [n] the summed weight of each row's judgements.
    """

    items: np.ndarray
    targets: torch.Tensor
    valid: torch.Tensor
    weights: torch.Tensor


def merge_repeats(batch: Batch, weights: np.ndarray, scales: list[Scale | None]) -> MergedRows:
    """Returns fewer rows whose weighted loss has the same gradient as the batch's.

    A question's answers are averaged where the loss allows that. Otherwise only those that are alike are merged.

    Args:
        weights: [n] a positive weight for each row of the batch.
        scales: For each source, the map from its ratings to the standard scale.
    """
    task = batch.task
    source = task.sources[batch.source]
    if task.questions.has_repeats and source.kind.compares:
        batch = batch.in_item_order()
    items = task.item[batch.entries]
    targets, valid = batch.standard_labels(scales)
    if not task.questions.has_repeats:
        return MergedRows(items, targets, valid, torch.from_numpy(weights).float())

    question = task.questions.of_row[batch.rows]
    can_average = source.loss in source.kind.averaged_losses
    if can_average:
        merged_row = renumber(question)[1]
    else:
        merged_row = np.unique(np.column_stack([question, targets.numpy()]), axis=0, return_inverse=True)[1]
    first = first_occurrences(merged_row)
    merged_weights = np.bincount(merged_row, weights)
    if can_average:
        sums = np.column_stack([np.bincount(merged_row, weights * column) for column in targets.numpy().T])
        merged_targets = torch.from_numpy(sums / merged_weights[:, None]).float()
    else:
        merged_targets = targets[first]
    merged_valid = torch.from_numpy(valid.numpy().take(first, 0))
    return MergedRows(items.take(first, 0), merged_targets, merged_valid, torch.from_numpy(merged_weights).float())
