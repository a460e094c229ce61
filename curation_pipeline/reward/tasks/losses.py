"""The loss of each judgement, given a head's outputs.

A *task* holds what one model, its *head*, learns from. Its *rows* are the judgements, and its *entries* their images,
end to end. An image has one *slot*, or for a mask one for each patch. A *source* is one origin of judgements, such as a
file.
"""

import numpy as np
import torch

from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task


def row_losses(task: Task, rows: np.ndarray, outputs: np.ndarray, *, by_rank: bool = False) -> np.ndarray:
    """Returns [n]: the unweighted loss of each of these judgements, never below zero.

    Ratings count in standard deviations of their scale, so that the losses of different sources can be compared.

    Args:
        outputs: [entries, slots, outputs] for the whole task, with ratings on the user's scale.
        by_rank: Whether predicted and true ratings are first turned into standardised ranks, in place of z-scores.
    """
    scales = task.scales.by_rank if by_rank else task.scales.linear
    losses = np.zeros(len(task.source))
    for batch in batches_of(task, rows):
        source = task.sources[batch.source]
        predicted = torch.from_numpy(batch.predictions(outputs).outputs)
        if scale := scales[batch.source]:
            predicted = scale.to_standard(predicted)
        targets, valid = batch.standard_labels(scales)
        losses[batch.rows] = source.kind.loss(predicted, targets, valid, source.loss).clamp(min=0).numpy()
    return losses[rows]
