"""`coverage`: the judgements that most reduce the variance of the head's predictions over the pool."""

import numpy as np
import torch

from curation_pipeline.mining.selection import Selection
from curation_pipeline.mining.strategies.growth import GrowingHead, grow


def coverage(selection: Selection) -> None:
    grow(selection, _least_covered, "coverage: unlike the subset so far, and like many other judgements", learn=False)


def _least_covered(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    direction = head.probes(rows, head.reference).direction
    # The same curvature for all: one that followed the loss would favour the labels that the reference doubts.
    curvature = torch.tensor([source.kind.curvature for source in head.task.sources])[head.task.source[rows]]
    return reduce_variance(direction, curvature, head.covariance(), head.spread, count, shortlist=2 * count + 64)[0]


def reduce_variance(
    direction: torch.Tensor,
    curvature: torch.Tensor,
    covariance: torch.Tensor,
    spread: torch.Tensor,
    count: int,
    shortlist: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Greedy picks among the `shortlist` best, and their gains. Each pick lowers the worth of those like it."""
    solved = direction @ covariance
    moves = solved @ spread.T
    noise = 1 / curvature + (solved * direction).sum(1)
    kept = (moves.square().sum(1) / noise).topk(min(shortlist, len(noise))).indices
    direction, solved, moves, noise = direction[kept], solved[kept], moves[kept], noise[kept]
    picks, gains = list[int](), []
    for _ in range(min(count, len(kept))):
        gain = torch.linalg.vector_norm(moves, dim=1).square() / noise.clamp(min=1e-9)
        gain[picks] = -1
        picks.append(best := int(gain.argmax()))
        gains.append(float(gain[best]))
        shared = solved @ direction[best]
        share = shared / noise[best]
        solved.addr_(share, solved[best].clone(), alpha=-1)
        moves.addr_(share, moves[best].clone(), alpha=-1)
        noise = noise - share * shared
    return kept.numpy()[picks], np.array(gains)
