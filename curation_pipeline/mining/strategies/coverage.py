"""`coverage`: the judgements that most reduce the variance of the head's predictions over the pool."""

import numpy as np
import torch

from curation_pipeline.mining.strategies.growth import GrowingHead, grow
from curation_pipeline.mining.strategies.selection import Selection


def coverage(selection: Selection) -> None:
    grow(selection, _least_covered, "coverage: unlike the subset so far, and like many other judgements", learn=False)


def _least_covered(head: GrowingHead, rows: np.ndarray, count: int) -> np.ndarray:
    direction = head.probes(rows, head.reference).direction
    # The same curvature for all: one that followed the loss would favour the labels that the reference doubts.
    curvature = torch.tensor([source.kind.curvature for source in head.task.sources])[head.task.source[rows]]
    solved, spread = direction @ head.covariance(), head.spread
    moves = solved @ spread.T
    noise = 1 / curvature + (solved * direction).sum(1)
    kept = (moves.square().sum(1) / noise).topk(min(2 * count + 64, len(noise))).indices
    direction, solved, moves, noise = direction[kept], solved[kept], moves[kept], noise[kept]
    picks = list[int]()  # each lowers the worth of those like it
    for _ in range(min(count, len(kept))):
        gain = torch.linalg.vector_norm(moves, dim=1).square() / noise.clamp(min=1e-9)
        gain[picks] = -1
        picks.append(best := int(gain.argmax()))
        shared = solved @ direction[best]
        share = shared / noise[best]
        solved.addr_(share, solved[best].clone(), alpha=-1)
        moves.addr_(share, moves[best].clone(), alpha=-1)
        noise = noise - share * shared
    return kept.numpy()[picks]
