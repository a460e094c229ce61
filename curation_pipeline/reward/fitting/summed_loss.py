"""The summed loss of some judgements, with its gradient, as a function of a head's outputs.

A *head* is the model that is fitted, and a *row* is a judgement. An *item* is what a head scores: a distinct image
under a prompt or none. An image has one *slot*, or for a mask one for each patch.
"""

from typing import Literal

import numpy as np
from scipy.sparse import csc_array

from curation_pipeline.feedback.kinds.base import Kind
from curation_pipeline.reward.fitting.repeats import MergedRows


class SummedLoss:
    """The weighted sum of some rows' losses, as a function of all items' outputs.

    Args:
        kind: The rows' kind of feedback, such as ratings or pairs.
        loss_name: Which of the kind's losses to take.
        rows: The judgements, with their targets and weights. Their `items` [n, images] index the outputs' first axis.
        item_count: The length of that axis.
        shift: [n, images] a fixed amount that is added to each image's score in each row.
    """

    def __init__(
        self, kind: Kind, loss_name: str, rows: MergedRows, item_count: int, shift: np.ndarray | None = None
    ) -> None:
        self._kind = kind
        self._loss_name = loss_name
        # The rows' first images come first, then their second ones, and so on: NumPy is slow along a short last axis.
        self._items = np.ascontiguousarray(rows.items.T)  # [images, n]
        order: Literal["F", "C"] = "F" if len(self._items) > 1 else "C"
        self._targets = np.asarray(rows.targets.numpy(), order=order)
        self._valid = np.asarray(rows.valid.numpy(), order=order)
        self._weights = rows.weights.float().numpy()
        self._shift = shift
        # [items, images of all rows]: a product with it weights each image's slopes, and adds them up by item.
        image_weights = np.tile(self._weights, len(self._items))
        column_starts = np.arange(self._items.size + 1)
        self._sum_by_item = csc_array(
            (image_weights, self._items.ravel(), column_starts), (item_count, self._items.size)
        )

    def __call__(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the loss and its gradient. That has the shape of the float32 outputs [items, slots, outputs]."""
        image_count, row_count = self._items.shape
        row_outputs = outputs.take(self._items, 0).swapaxes(0, 1).reshape(row_count, -1, outputs.shape[-1])
        if self._shift is not None:
            row_outputs += self._shift[..., None]
        losses, slopes = self._kind.loss_and_slopes(row_outputs, self._targets, self._valid, self._loss_name)
        slopes_by_image = slopes.reshape(row_count, image_count, -1).swapaxes(0, 1).reshape(self._items.size, -1)
        gradient = self._sum_by_item @ slopes_by_image
        return float((losses * self._weights).sum(dtype=np.float64)), gradient.reshape(outputs.shape)
