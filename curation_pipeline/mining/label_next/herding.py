"""Kernel herding: a few rows whose directions have the second moments of all of them."""

import torch
import torch.nn.functional as F

# Counted in full, many known rows would leave one pick too little weight to keep its near-copies out of the batch.
_MOST_KNOWN_FOR_EACH_PICK = 2


def herd(candidates: torch.Tensor, known: torch.Tensor, count: int, known_share: float) -> list[int]:
    """Indices into `candidates` [n, d] that, with the `known` rows [m, d], best stand for both together.

    `known_share` is the known rows' share of the whole, since either may be a sample.
    """
    candidates, known = F.normalize(candidates, dim=1), F.normalize(known, dim=1)
    alike = (candidates @ candidates.T).square_()
    like_known = ((candidates @ (known.T @ known)) * candidates).sum(1) / max(len(known), 1)
    wanted = (1 - known_share) * alike.mean(1) + known_share * like_known
    held = min(len(known), _MOST_KNOWN_FOR_EACH_PICK * count)
    covered, picks = held * like_known + 0.5, list[int]()
    for size in range(held + 1, held + 1 + min(count, len(candidates))):
        lacking = wanted - covered / size
        lacking[picks] = -torch.inf
        picks.append(int(lacking.argmax()))
        covered += alike[picks[-1]]
    return picks
