"""The strategy `learnable`: the judgements that bring the subset's own head closest to a reference head.

The *pool* is the training judgements that the subset is chosen from. The reference is fitted to all of them but those
*flagged* as likely wrong, or imitates the checkpoint under `losses.checkpoint`. The distance between two heads is the
mean squared difference of their outputs over the pool. A judgement that the subset's head already gets right moves it
little, a wrong one moves it away, and a copy of one just taken has nothing left to add.

No head is refitted to try a candidate. To second order, adding a judgement whose loss has the direction x, the gradient
g and the curvature c changes the weights by one Newton step (by the Sherman-Morrison formula):

    outer(S @ x, -g / (1 + c * x @ S @ x))        where S is the covariance of the weights
"""

import numpy as np
import torch

from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.strategies.growing_head import GrowingHead
from curation_pipeline.mining.strategies.growth import grow_subset
from curation_pipeline.mining.strategies.selection import Selection
from curation_pipeline.mining.strategies.weight_covariance import Moves

_REASON = "learnable: hard for the subset so far, believed by the reference model, and not redundant"
# A batch is picked from a shortlist of so many times its size, and so many more.
_SHORTLIST_FACTOR = 4
_SHORTLIST_EXTRA = 32
_MAX_LEVERAGE = 0.95
# With classes, the reference is scaled down to this factor times the size of the subset's head, plus a minimum.
_AIM_FACTOR = 1.2
_MIN_AIM_SCALE = 0.05


def learnable(selection: Selection) -> None:
    """Fills the selection with the unflagged judgements that teach a head most of what all of them would."""
    grow_subset(selection, _pick_to_add, _REASON, update_weights=True, pick_for_removal=_pick_to_remove)


def _pick_to_add(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    """Returns indices into `rows` of the `count` whose addition brings the head closest to the reference, best first.

    `rows` are the sorted candidates among the task's judgements. `head` is fitted to the subset so far, and is not
    changed.
    """
    losses = head.quadratic_losses(rows, head.fit)
    moves = head.covariance.moves(losses)
    step_sizes = -losses.gradient / (1 + losses.curvature * moves.output_variance)[:, None]
    return _pick_best_steps(head, moves, step_sizes, count)


def _pick_to_remove(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    """Returns indices into the subset's `rows` of the `count` whose removal brings the head nearest the reference."""
    losses = head.quadratic_losses(rows, head.fit)
    moves = head.covariance.moves(losses)
    leverage = losses.precision_factor * moves.output_variance
    step_sizes = losses.gradient / (1 - leverage.clamp(max=_MAX_LEVERAGE))[:, None]  # the leave-one-out formula
    return _pick_best_steps(head, moves, step_sizes, count)


def _pick_best_steps(head: GrowingHead, moves: Moves, sizes: torch.Tensor, count: int) -> np.ndarray:
    """Returns the indices of `count` of n steps, picked greedily so that their sum ends nearest the reference.

    Step i is the outer product of move i and sizes[i], where `sizes` is [n, outputs].
    """
    # In the moves' coordinates the distance is Euclidean, and a step gains norm(gap)² - norm(gap - step)².
    alignment = (moves.times(_gap_to_reference(head)) * sizes).sum(1)
    squared_length = moves.squared_lengths() * sizes.square().sum(1)
    shortlist_size = min(_SHORTLIST_FACTOR * count + _SHORTLIST_EXTRA, len(sizes))
    shortlist_gains, shortlist = (2 * alignment - squared_length).topk(shortlist_size)
    if count == 1:
        return shortlist.numpy()[:1]

    # The inner products of the steps with each other.
    shortlist_moves = moves.take(shortlist)
    sizes = sizes[shortlist]
    if sizes.shape[1] == 1:
        overlaps = gram_matrix(shortlist_moves * sizes).numpy()
    else:
        overlaps = gram_matrix(shortlist_moves).mul_(gram_matrix(sizes)).numpy()

    gains = shortlist_gains.numpy()
    picks = []
    for _ in range(count):
        best = int(gains.argmax())
        picks.append(best)
        gains -= 2 * overlaps[best]  # this part of the gap is now closed
        gains[best] = -np.inf
    return shortlist.numpy()[picks]


def _gap_to_reference(head: GrowingHead) -> torch.Tensor:
    """Returns [columns, outputs] the reference's weights less the head's, both multiplied by `pool_factor`.

    That factor makes the result's norm the root mean square gap between the two heads' outputs over the pool. A head on
    a few class labels cannot be as confident as one on all, and need not be. So it aims at a reference that is only a
    little more confident than itself.
    """
    aim = head.pool_factor @ head.reference.weights
    current = head.pool_factor @ head.fit.weights
    if head.task.output_count > 1:
        relative_size = float(current.norm() / aim.norm().clamp(min=1e-9))
        aim *= min(_AIM_FACTOR * relative_size + _MIN_AIM_SCALE, 1)
    return aim - current
