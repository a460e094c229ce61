"""The summed loss of some judgements, with its gradient, as a function of a head's outputs.

A *head* is the model that is fitted, and a *row* is a judgement. An *item* is what a head scores: a distinct image
under a prompt or none. An image has one *slot*, or for a mask one for each patch.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.feedback.kinds.base import Kind
from curation_pipeline.feedback.kinds.pair import Pair
from curation_pipeline.reward.fitting.repeats import MergedRows

SummedLoss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From float32 outputs [items, slots of one image, outputs] to the loss, and its gradient in the same shape."""


def summed_loss(kind: Kind, loss_name: str, rows: MergedRows, shift: torch.Tensor | None = None) -> SummedLoss:
    """Returns the function from all items' outputs to the weighted sum of these rows' losses.

    Args:
        kind: The rows' kind of feedback, such as ratings or pairs.
        loss_name: Which of the kind's losses to take.
        rows: The judgements, with their targets and weights. Their `items` [n, images] index the outputs' first axis.
        shift: [n, images] a fixed amount that is added to each image's score in each row.
    """
    if type(kind).loss is Pair.loss:
        return _PairLoss(rows, shift)
    items = torch.from_numpy(rows.items).flatten()

    @torch.enable_grad()
    def loss_and_gradient(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        item_outputs = torch.from_numpy(outputs).requires_grad_()
        row_outputs = item_outputs.index_select(0, items).view(len(rows.items), -1, outputs.shape[-1])
        if shift is not None:
            row_outputs = row_outputs + shift[..., None]
        losses = kind.loss(row_outputs, rows.targets, rows.valid, loss_name)
        total = (losses * rows.weights).sum(dtype=torch.float64)
        (gradient,) = torch.autograd.grad(total, item_outputs)
        return total.item(), gradient.numpy()

    return loss_and_gradient


class _PairLoss:
    """The Bradley-Terry loss with its gradient written out, since autograd is several times slower on many pairs."""

    def __init__(self, rows: MergedRows, shift: torch.Tensor | None) -> None:
        self._first_item, self._second_item = np.ascontiguousarray(rows.items.T)
        self._weights = rows.weights.float()
        self._first_share = rows.targets[:, 0].contiguous()  # of the votes
        self._margin_shift = 0.0 if shift is None else shift[:, 0] - shift[:, 1]

        # As in the kind's own loss, the entropy of ties and of split votes is taken off.
        undecided = torch.from_numpy(np.flatnonzero((self._first_share * (1 - self._first_share)).numpy()))
        shares = rows.targets[undecided]
        entropies = -shares.xlogy(shares).sum(1)
        self._label_entropy = float((entropies * self._weights[undecided]).sum(dtype=torch.float64))

    def __call__(self, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the summed loss and its gradient [items, 1, 1], given the items' scores [items, 1, 1]."""
        scores = outputs.reshape(-1)
        margins = torch.from_numpy(scores.take(self._first_item) - scores.take(self._second_item))
        margins.add_(self._margin_shift)

        # In place, for speed: weight * (softplus(margin) - share * margin), and its slope in the margin.
        losses = F.softplus(margins).addcmul_(self._first_share, margins, value=-1).mul_(self._weights)
        slopes = margins.sigmoid_().sub_(self._first_share).mul_(self._weights).numpy().astype(np.float64)

        as_first = np.bincount(self._first_item, slopes, len(scores))
        as_second = np.bincount(self._second_item, slopes, len(scores))
        gradient = (as_first - as_second).astype(np.float32).reshape(outputs.shape)
        return float(losses.numpy().sum(dtype=np.float64)) - self._label_entropy, gradient
