"""The summed loss of some judgements, as a function of a head's outputs that torch can differentiate.

A *head* is the model that is fitted, and a *row* is a judgement. An *item* is what a head scores: a distinct image
under a prompt or none. An image has one *slot*, or for a mask one for each patch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.feedback.kinds.base import Kind
from curation_pipeline.feedback.kinds.pair import Pair
from curation_pipeline.reward.fitting.repeats import MergedRows

SummedLoss = Callable[[torch.Tensor], torch.Tensor]
"""From outputs [items, slots of one image, outputs] to one number, in double precision."""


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
    items = torch.from_numpy(rows.items)

    def total_loss(outputs: torch.Tensor) -> torch.Tensor:
        row_outputs = outputs.index_select(0, items.flatten()).unflatten(0, items.shape).flatten(1, 2)
        if shift is not None:
            row_outputs = row_outputs + shift[..., None]
        losses = kind.loss(row_outputs, rows.targets, rows.valid, loss_name)
        return (losses * rows.weights).sum(dtype=torch.float64)

    return total_loss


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

    def __call__(self, outputs: torch.Tensor) -> torch.Tensor:
        """Returns the summed loss, given the items' scores [items, 1, 1]."""
        scores = outputs.detach().numpy().reshape(-1)
        margins = torch.from_numpy(scores.take(self._first_item) - scores.take(self._second_item))
        margins.add_(self._margin_shift)

        # In place, for speed: weight * (softplus(margin) - share * margin), and its slope in the margin.
        losses = F.softplus(margins).addcmul_(self._first_share, margins, value=-1).mul_(self._weights)
        slopes = margins.sigmoid_().sub_(self._first_share).mul_(self._weights).numpy().astype(np.float64)

        as_first = np.bincount(self._first_item, slopes, len(scores))
        as_second = np.bincount(self._second_item, slopes, len(scores))
        gradient = torch.from_numpy(as_first - as_second).float().view(outputs.shape)
        total = float(losses.numpy().sum(dtype=np.float64)) - self._label_entropy
        return _WithKnownGradient.apply(outputs, total, gradient)


class _WithKnownGradient(torch.autograd.Function):
    """Puts a value into autograd's graph, as a function of `outputs` whose gradient has been computed already."""

    @staticmethod
    def forward(ctx: Any, outputs: torch.Tensor, value: float, gradient: torch.Tensor) -> torch.Tensor:
        """Returns the value, and keeps its gradient."""
        ctx.gradient = gradient
        return torch.tensor(value, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        """Returns the gradient in the outputs. The other two arguments have none."""
        return ctx.gradient * float(upstream), None, None
