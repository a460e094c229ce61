"""The summed loss of some judgements, as a function of their items' outputs that torch can differentiate."""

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


def summed_loss(kind: Kind, loss: str, rows: MergedRows, shift: torch.Tensor | None = None) -> SummedLoss:
    """`rows.items` index the outputs. `shift` [n, images] is added to each image's score in that row."""
    if type(kind).loss is Pair.loss:
        return _Votes(rows, shift)
    places = torch.from_numpy(rows.items)

    def term(outputs: torch.Tensor) -> torch.Tensor:
        gathered = outputs.index_select(0, places.flatten()).unflatten(0, places.shape).flatten(1, 2)
        gathered = gathered if shift is None else gathered + shift[..., None]
        return (kind.loss(gathered, rows.targets, rows.valid, loss) * rows.weights).sum(dtype=torch.float64)

    return term


class _Votes:
    """The loss of pairs with its gradient written out, since autograd is several times slower on millions of them."""

    def __init__(self, rows: MergedRows, shift: torch.Tensor | None) -> None:
        self._first, self._second = np.ascontiguousarray(rows.items.T)
        self._weights, self._won = rows.weights.float(), rows.targets[:, 0].contiguous()
        self._lead = 0.0 if shift is None else shift[:, 0] - shift[:, 1]
        soft = torch.from_numpy(np.flatnonzero((self._won * (1 - self._won)).numpy()))
        targets = rows.targets[soft]
        self._entropy = -float((targets.xlogy(targets).sum(1) * self._weights[soft]).sum(dtype=torch.float64))

    def __call__(self, outputs: torch.Tensor) -> torch.Tensor:
        scores = outputs.detach().numpy().reshape(-1)
        margin = torch.from_numpy(scores.take(self._first) - scores.take(self._second)).add_(self._lead)
        losses = F.softplus(margin).addcmul_(self._won, margin, value=-1).mul_(self._weights)
        slopes = margin.sigmoid_().sub_(self._won).mul_(self._weights).numpy().astype(np.float64)
        gradient = np.bincount(self._first, slopes, len(scores)) - np.bincount(self._second, slopes, len(scores))
        total = float(losses.numpy().sum(dtype=np.float64)) - self._entropy
        return _WithGradient.apply(outputs, total, torch.from_numpy(gradient).float().view(outputs.shape))


class _WithGradient(torch.autograd.Function):
    """A value of the outputs whose gradient is known already."""

    @staticmethod
    def forward(ctx: Any, outputs: torch.Tensor, value: float, gradient: torch.Tensor) -> torch.Tensor:
        ctx.gradient = gradient
        return torch.tensor(value, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.gradient * float(upstream), None, None
