"""Second-order expansions of judgements' losses around the weights of a linear head.

To second order, a judgement's loss depends on the weights [columns, outputs] only along one *direction* in feature
space, with a gradient and a curvature along it. That is exact for ratings, and lets one piece of algebra serve every
kind of feedback. The direction is a mix of the features of the judgement's images: for a pair, their difference.

A *task* holds the judgements that one head learns from, as *rows*. An *item* is a distinct image under a prompt or
none. It has one *slot*, or for a mask one for each patch.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.reward.arrays.indexing import positions_of
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.linear import LinearFit
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration
from curation_pipeline.reward.tasks.batches import Batch, batches_of

_MIN_CURVATURE = 1e-4


@dataclass(frozen=True)
class QuadraticLosses:
    """The expansions of n judgements' weighted losses. `width` is the most slots that any of them has.

    Attributes:
        design: The features.
        items: [items] the sorted indices, among the task's items, of those that the judgements are about.
        slots: [n, width] each judgement's positions among the slots of those items, end to end.
        mix: [n, width] the factor on each of those in the judgement's direction. It is zero for padding.
        gradient: [n, outputs] of the loss, in the outputs along that direction.
        curvature: [n] the second derivative there.
    """

    design: DesignMatrix
    items: np.ndarray
    slots: torch.Tensor
    mix: torch.Tensor
    gradient: torch.Tensor
    curvature: torch.Tensor

    @cached_property
    def direction(self) -> torch.Tensor:
        """[n, columns]: the combination of the images' features on which each loss depends."""
        features = self.design.rows(self.items).flatten(0, 1)
        return F.embedding_bag(self.slots, features, per_sample_weights=self.mix, mode="sum")

    @property
    def precision_factor(self) -> torch.Tensor:
        """[n]: the factor c with which each judgement adds c * outer(direction, direction) to the weights' precision.

        It is the curvature, except that a class label's is spread over all the classes, since they share one matrix.
        """
        output_count = self.gradient.shape[1]
        return self.curvature * min(2 / output_count, 1)

    def curvature_of_item(self) -> np.ndarray:
        """For judgements of one item each: returns float64 [n], the factor on the outer product of its features."""
        return (self.precision_factor * self.mix[:, 0].square()).double().numpy()


def expand_losses(design: DesignMatrix, rows: np.ndarray, fit: LinearFit) -> QuadraticLosses:
    """Returns the expansions for these sorted rows of the head's task, around its weights on the `design`'s columns."""
    task = fit.calibration.task
    items = task.items_of(rows)
    slot_outputs = design.outputs(items, fit.weights).flatten(0, 1).numpy()
    position_of_item = positions_of(items, len(task.items))

    width = task.sizes[rows].max() * design.slots
    slots = np.zeros((len(rows), width), np.int64)
    mix = np.zeros((len(rows), width), np.float32)
    gradient = np.empty((len(rows), task.output_count), np.float32)
    curvature = np.empty(len(rows), np.float32)
    for batch in batches_of(task, rows):
        first_slots = position_of_item[task.item[batch.entries]] * design.slots
        batch_slots = first_slots[..., None] + np.arange(design.slots)  # [n, images, slots of one image]
        derivatives = _derivatives(batch, torch.from_numpy(slot_outputs[batch_slots]), fit.calibration)

        indices = np.searchsorted(rows, batch.rows)
        batch_width = batch_slots[0].size
        slots[indices, :batch_width] = batch_slots.reshape(-1, batch_width)
        if task.output_count == 1:  # the images are mixed as the gradient mixes their scores
            mix[indices, :batch_width] = derivatives.unit_slope[..., 0]
            gradient[indices, 0] = derivatives.slope_norm
        else:  # classes, of one image
            mix[indices, 0] = 1
            gradient[indices] = derivatives.slope_norm[:, None] * derivatives.unit_slope[:, 0]
        curvature[indices] = floored_curvature(derivatives.curvature, derivatives.slope_norm)
    return QuadraticLosses(design, items, *map(torch.from_numpy, (slots, mix, gradient, curvature)))


def floored_curvature(curvature: np.ndarray, slope_norm: np.ndarray) -> np.ndarray:
    """Returns the curvatures [n] with a floor, for what a step from a flat part of the loss would meet."""
    return np.maximum(curvature, np.maximum(slope_norm / 4, _MIN_CURVATURE))


class _Derivatives(NamedTuple):
    """Those of n judgements' weighted losses, in the head's outputs for their images."""

    slope_norm: np.ndarray  # [n]: the gradient's length
    unit_slope: np.ndarray  # [n, slots of all images, outputs]: the gradient over its length, or zero
    curvature: np.ndarray  # [n]: the second derivative along that


@torch.enable_grad()
def _derivatives(batch: Batch, outputs: torch.Tensor, calibration: SourceCalibration) -> _Derivatives:
    """Differentiates each judgement's weighted loss in its `outputs` [n, images, slots of one image, outputs]."""
    outputs.requires_grad_()
    losses = calibration.loss(outputs, batch.source, batch.standard_labels(calibration.scales))
    total_loss = (losses * losses.new_tensor(batch.task.weight[batch.rows])).sum()
    slope = torch.autograd.grad(total_loss, outputs, create_graph=True)[0].flatten(1, 2)
    slope_norm = slope.detach().flatten(1).norm(dim=1)
    unit_slope = slope.detach() / slope_norm.clamp(min=1e-20)[:, None, None]
    hessian_product = torch.autograd.grad((slope * unit_slope).sum(), outputs, materialize_grads=True)[0]
    curvature = (hessian_product.flatten(1, 2) * unit_slope).sum((1, 2)).nan_to_num()
    return _Derivatives(slope_norm.numpy(), unit_slope.numpy(), curvature.numpy())
