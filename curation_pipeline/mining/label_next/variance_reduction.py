"""Greedy variance reduction."""

import torch


def greedy_variance_reduction(
    covariance: torch.Tensor, noise: torch.Tensor, among: list[int], count: int
) -> tuple[list[int], list[float]]:
    """Greedy picks by how much each answer tells about the others.

    Counting what it tells of itself favours outliers.
    """
    picks, gains, total = list[int](), [], max(float(covariance.trace()), 1e-12)
    closed = torch.ones(len(noise), dtype=torch.bool)
    closed[among] = False
    for _ in range(min(count, len(among))):
        own = covariance.diagonal().clamp(min=0)
        gain = (torch.linalg.vector_norm(covariance, dim=1).square() - own.square()).clamp(min=0) / (own + noise)
        picks.append(best := int(gain.masked_fill(closed, -1).argmax()))
        closed[best] = True
        gains.append(float(gain[best]) / total)
        covariance.addr_(covariance[best].clone(), covariance[best] / (own[best] + noise[best]), alpha=-1)
    return picks, gains
