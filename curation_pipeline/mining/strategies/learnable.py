"""`learnable`: the judgements that move the subset's own head closest to a reference fitted on all believed ones.

One that the head already gets right moves it little, a wrong one moves it away, and a copy of one just taken has
nothing left to add.
"""

import numpy as np

from curation_pipeline.mining.selection import Selection
from curation_pipeline.mining.strategies.growth import GrowingHead, grow

_SHORTLIST = 4  # times the batch


def learnable(selection: Selection) -> None:
    reason = "learnable: hard for the subset so far, believed by the reference model, and not redundant"
    grow(selection, _closest_to_reference, reason, learn=True)


def _closest_to_reference(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    direction, gradient, curvature = head.probes(rows, head.fit)
    solved = direction @ head.covariance()
    # A Newton step on one judgement changes the predictions by the outer product of `moves` and `push`.
    moves = solved @ head.spread.T
    push = -gradient / (1 + curvature * (solved * direction).sum(1))[:, None]
    gap = head.spread @ (head.reference.weights - head.fit.weights)
    gain = 2 * ((moves @ gap) * push).sum(1) - moves.square().sum(1) * push.square().sum(1)
    gains, shortlist = gain.topk(min(_SHORTLIST * count + 32, len(rows)))
    overlap = ((moves[shortlist] @ moves[shortlist].T) * (push[shortlist] @ push[shortlist].T)).numpy()
    remaining, picks = gains.numpy(), []
    for _ in range(count):
        picks.append(int(remaining.argmax()))
        remaining -= 2 * overlap[picks[-1]]
        remaining[picks[-1]] = -np.inf
    return shortlist.numpy()[picks]
