"""Greedy variance reduction: picks the questions whose answers would tell most about all the others.

A *question* is an image, or a pair of images, that could be labelled. The true answers are taken to be jointly normal
with a covariance C. Observing question i with noise removes from each other question j the variance

    C[i, j]² / (C[i, i] + noise[i])

What an answer tells of its own question is not counted, since that would favour outliers.
"""

import torch


def greedy_variance_reduction(
    covariance: torch.Tensor, noise: torch.Tensor, among: list[int], count: int
) -> tuple[list[int], list[float]]:
    """Picks questions one at a time, each the one that removes the most variance from the others after those before it.

    Args:
        covariance: [n, n] of the questions' true answers. It is overwritten with what is left after the picks.
        noise: [n] the variance of one answer to each question.
        among: The questions that may be picked, as indices into `noise`.
        count: The most to pick.

    Returns:
        The picked indices, best first, and the share of the starting total variance that each removes.
    """
    total_variance = max(float(covariance.trace()), 1e-12)
    is_unavailable = torch.ones(len(noise), dtype=torch.bool)
    is_unavailable[among] = False
    picks: list[int] = []
    gains: list[float] = []
    for _ in range(min(count, len(among))):
        variance = covariance.diagonal().clamp(min=0)
        squared_covariances = (torch.linalg.vector_norm(covariance, dim=1).square() - variance.square()).clamp(min=0)
        removed_variance = squared_covariances / (variance + noise)
        best = int(removed_variance.masked_fill(is_unavailable, -1).argmax())
        is_unavailable[best] = True
        picks.append(best)
        gains.append(float(removed_variance[best]) / total_variance)
        # Conditions on the answer, by a rank-one update.
        covariance.addr_(covariance[best].clone(), covariance[best] / (variance[best] + noise[best]), alpha=-1)
    return picks, gains
