"""The strategy `coverage`: the judgements that most reduce the variance of a linear head's outputs over the pool.

The *pool* is the training judgements that a subset is chosen from. A judgement's worth here depends on where its images
lie in feature space, and not on its loss. This is greedy I-optimal (or V-optimal) experimental design. With S the
covariance of the weights, and F a square root of the second moments of the pool's features, a judgement whose loss
depends on the weights along the direction x (a rated image's features, or the difference of a pair's), with the
curvature c, removes the variance

    norm(F @ S @ x)² / (1 / c + x @ S @ x)
"""

import numpy as np
import torch

from curation_pipeline.mining.strategies.growing_head import GrowingHead
from curation_pipeline.mining.strategies.growth import grow_subset
from curation_pipeline.mining.strategies.selection import Selection

_REASON = "coverage: unlike the subset so far, and like many other judgements"
# A batch is picked from a shortlist of so many times its size, and so many more.
_SHORTLIST_FACTOR = 2
_SHORTLIST_EXTRA = 64


def coverage(selection: Selection) -> None:
    """Fills the selection with the judgements whose images together cover the pool best.

    `grow_subset` adds them batch by batch, each batch from `_pick_least_covered`. It skips labels that are flagged as
    likely wrong. No head is fitted to the subset on the way, since only the covariance S is needed.
    """
    grow_subset(selection, _pick_least_covered, _REASON, update_weights=False)


def _pick_least_covered(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    """Returns indices into `rows` of the `count` judgements that greedily remove the most variance, best first.

    `rows` are the sorted candidates among the judgements of `head.task`. `head` stands for the subset so far: it gives
    S, F (`pool_factor`) and each x, and is not changed. The x are taken at `head.reference`, the best head that is
    known for the whole pool. Only a shortlist of the rows that are best by themselves is searched.
    """
    task = head.task
    x = head.quadratic_losses(rows, head.reference).direction
    # One curvature for all rows of a kind. One that followed the loss would favour labels that the reference doubts.
    curvature = torch.tensor([source.kind.curvature for source in task.sources])[task.source[rows]]
    s_x = x @ head.covariance.matrix()  # [n, columns]: S @ x for each row
    f_s_x = s_x @ head.pool_factor.T  # [n, columns]: F @ S @ x
    label_variance = 1 / curvature + (s_x * x).sum(1)

    shortlist_size = min(_SHORTLIST_FACTOR * count + _SHORTLIST_EXTRA, len(rows))
    shortlist = (f_s_x.square().sum(1) / label_variance).topk(shortlist_size).indices
    x, s_x, f_s_x, label_variance = (values[shortlist] for values in (x, s_x, f_s_x, label_variance))

    picks: list[int] = []
    for _ in range(min(count, len(shortlist))):
        gains = torch.linalg.vector_norm(f_s_x, dim=1).square() / label_variance.clamp(min=1e-9)
        gains[picks] = -1
        best = int(gains.argmax())
        picks.append(best)
        # A rank-one update of S for the new pick, which lowers the gain of the rows that are like it.
        covariance_with_best = s_x @ x[best]
        regression_on_best = covariance_with_best / label_variance[best]
        s_x.addr_(regression_on_best, s_x[best].clone(), alpha=-1)
        f_s_x.addr_(regression_on_best, f_s_x[best].clone(), alpha=-1)
        label_variance = label_variance - regression_on_best * covariance_with_best
    return shortlist.numpy()[picks]
