"""`learnable`: the judgements that move the subset's own head closest to a reference fitted on all believed ones.

One that the head already gets right moves it little, a wrong one moves it away, and a copy of one just taken has
nothing left to add.
"""

import numpy as np
import torch

from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.strategies.growth import GrowingHead, grow
from curation_pipeline.mining.strategies.selection import Selection

_SHORTLIST = 4  # times the batch
_MOST_LEVERAGE = 0.95
_BOLDER, _LEAST_SCALE = 1.2, 0.05


def learnable(selection: Selection) -> None:
    reason = "learnable: hard for the subset so far, believed by the reference model, and not redundant"
    grow(selection, _closest_to_reference, reason, learn=True, spare=_least_missed)


def _closest_to_reference(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    direction, gradient, curvature = head.probes(rows, head.fit)
    solved = direction @ head.covariance()
    return _best_steps(head, solved, -gradient / (1 + curvature * (solved * direction).sum(1))[:, None], count)


def _least_missed(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    """Indices of the subset's rows whose removal would bring its head closest to the reference, best first."""
    probes = head.probes(rows, head.fit)
    solved = probes.direction @ head.covariance()
    leverage = head.weight_in_precision(probes) * (solved * probes.direction).sum(1)
    return _best_steps(head, solved, probes.gradient / (1 - leverage.clamp(max=_MOST_LEVERAGE))[:, None], count)


def _best_steps(head: GrowingHead, solved: torch.Tensor, push: torch.Tensor, count: int) -> np.ndarray:
    """A Newton step for one judgement changes the weights by the outer product of its `solved` and its `push`."""
    moves = solved @ head.spread.T
    gap = _gap(head)
    gain = 2 * ((moves @ gap) * push).sum(1) - moves.square().sum(1) * push.square().sum(1)
    gains, shortlist = gain.topk(min(_SHORTLIST * count + 32, len(push)))
    moves, push = moves[shortlist], push[shortlist]
    overlap = (gram_matrix(moves * push) if push.shape[1] == 1 else gram_matrix(moves).mul_(gram_matrix(push))).numpy()
    remaining, picks = gains.numpy(), []
    for _ in range(count):
        picks.append(int(remaining.argmax()))
        remaining -= 2 * overlap[picks[-1]]
        remaining[picks[-1]] = -np.inf
    return shortlist.numpy()[picks]


def _gap(head: GrowingHead) -> torch.Tensor:
    """[columns, outputs]: the way from the head's predictions to the reference's.

    A head on a few class labels cannot be as sure as one on all, and need not be: it aims only a little bolder.
    """
    aim, own = head.spread @ head.reference.weights, head.spread @ head.fit.weights
    if head.task.output_count > 1:
        aim *= min(_BOLDER * float(own.norm() / aim.norm().clamp(min=1e-9)) + _LEAST_SCALE, 1)
    return aim - own
