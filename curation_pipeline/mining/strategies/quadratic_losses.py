"""Second-order expansions of judgements' losses around the weights of a linear head.

To second order, a judgement's loss depends on the weights [columns, outputs] only along one *direction* in feature
space, with a gradient and a curvature along it. That is exact for ratings, and lets one piece of algebra serve every
kind of feedback. The direction is a mix of the features of the judgement's images: for a pair, their difference.

A *task* holds the judgements that one head learns from, as *rows*. An *item* is a distinct image under a prompt or
none. It has one *slot*, or for a mask one for each patch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.linear import LinearFit
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration
from curation_pipeline.reward.tasks.batches import Batch, batches_of

_MIN_CURVATURE = 1e-4


@dataclass(frozen=True)
class QuadraticLosses:
    """The expansions of n judgements' weighted losses. `width` is the most slots that any of them has.

    Attributes:
        items: [items] the sorted indices, among the task's items, of those that the judgements are about.
        features: [items * slots, columns] for those items.
        slots: [n, width] each judgement's positions in `features`.
        mix: [n, width] the factor on each of those in the judgement's direction. It is zero for padding.
        gradient: [n, outputs] of the loss, in the outputs along that direction.
        curvature: [n] the second derivative there.
    """

    items: np.ndarray
    features: torch.Tensor
    slots: torch.Tensor
    mix: torch.Tensor
    gradient: torch.Tensor
    curvature: torch.Tensor

    @cached_property
    def direction(self) -> torch.Tensor:
        """[n, columns]: the combination of the images' features on which each loss depends."""
        return F.embedding_bag(self.slots, self.features, per_sample_weights=self.mix, mode="sum")

    @property
    def precision_factor(self) -> torch.Tensor:
        """[n]: the factor c with which each judgement adds c * outer(direction, direction) to the weights' precision.

        It is the curvature, except that a class label's is spread over all the classes, since they share one matrix.
        """
        output_count = self.gradient.shape[1]
        return self.curvature * min(2 / output_count, 1)


def expand_losses(design: DesignMatrix, rows: np.ndarray, fit: LinearFit) -> QuadraticLosses:
    """Returns the expansions for these sorted rows of the head's task, around its weights on the `design`'s columns."""
    task = fit.calibration.task
    items = task.items_of(rows)
    features = design.rows(items).flatten(0, 1)
    slot_outputs = features @ fit.weights

    width = int(task.sizes[rows].max()) * design.slots
    slots = np.zeros((len(rows), width), np.int64)
    mix = torch.zeros(len(rows), width)
    gradient = torch.empty(len(rows), task.output_count)
    curvature = torch.empty(len(rows))
    for batch in batches_of(task, rows):
        first_slots = np.searchsorted(items, task.item[batch.entries]) * design.slots
        batch_slots = first_slots[..., None] + np.arange(design.slots)  # [n, images, slots of one image]
        outputs = slot_outputs[torch.from_numpy(batch_slots)]
        slope_norm, unit_slope, exact_curvature = _derivatives(batch, outputs, fit.calibration)

        indices = torch.from_numpy(np.searchsorted(rows, batch.rows))
        batch_width = unit_slope.shape[1]
        slots[indices.numpy(), :batch_width] = batch_slots.reshape(-1, batch_width)
        if task.output_count == 1:  # the images are mixed as the gradient mixes their scores
            mix[indices, :batch_width] = unit_slope[..., 0]
            gradient[indices] = slope_norm[:, None]
        else:  # classes, of one image
            mix[indices, 0] = 1
            gradient[indices] = slope_norm[:, None] * unit_slope[:, 0]
        # The floor stands in for the curvature that a step from a flat part of the loss would meet.
        curvature[indices] = torch.maximum(exact_curvature, slope_norm / 4).clamp(min=_MIN_CURVATURE)
    return QuadraticLosses(items, features, torch.from_numpy(slots), mix, gradient, curvature)


@torch.enable_grad()
def _derivatives(
    batch: Batch, outputs: torch.Tensor, calibration: SourceCalibration
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Differentiates each judgement's weighted loss in its `outputs` [n, images, slots of one image, outputs].

    Returns:
        The gradient's norm [n], its unit vector [n, slots of all images, outputs], and the second derivative [n] along
        that vector.
    """
    outputs.requires_grad_()
    losses = calibration.loss(outputs, batch.source, batch.standard_labels(calibration.scales))
    total_loss = losses @ losses.new_tensor(batch.task.weight[batch.rows])
    slope = torch.autograd.grad(total_loss, outputs, create_graph=True)[0].flatten(1, 2)
    slope_norm = slope.detach().flatten(1).norm(dim=1)
    unit_slope = slope.detach() / slope_norm.clamp(min=1e-20)[:, None, None]
    hessian_product = torch.autograd.grad((slope * unit_slope).sum(), outputs, materialize_grads=True)[0]
    curvature = (hessian_product.flatten(1, 2) * unit_slope).sum((1, 2)).nan_to_num()
    return slope_norm, unit_slope, curvature
