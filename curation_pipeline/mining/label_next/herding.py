"""Kernel herding: greedily picks a few rows that together resemble a whole set.

The kernel is the squared cosine, so the picks' directions come to have the same second moments as the set's. Each pick
is the row that is most like the set, less how much it is like what is already known or picked.
"""

import torch
import torch.nn.functional as F

# Counted in full, many known rows would leave one pick too little weight to keep its near-copies out of the batch.
_MAX_KNOWN_ROWS_PER_PICK = 2


def herd(candidates: torch.Tensor, known: torch.Tensor, count: int, known_share: float) -> list[int]:
    """Returns the indices of up to `count` candidates that, with the known rows, best stand for both together.

    Args:
        candidates: [n, d] the features of the rows to pick from.
        known: [m, d] the features of the rows that are already labelled.
        count: How many to pick.
        known_share: The known rows' share of the whole set. It is given, since either array may be only a sample.
    """
    candidates = F.normalize(candidates, dim=1)
    known = F.normalize(known, dim=1)
    similarity = (candidates @ candidates.T).square_()
    # These are [n]: each candidate's mean similarity to the known rows, and to the whole set.
    similarity_to_known = ((candidates @ (known.T @ known)) * candidates).sum(1) / max(len(known), 1)
    similarity_to_all = (1 - known_share) * similarity.mean(1) + known_share * similarity_to_known

    known_count = min(len(known), _MAX_KNOWN_ROWS_PER_PICK * count)
    # Summed over the known rows and the picks. The half is a candidate's similarity to itself, as it counts in the
    # squared distance between the two sets' mean embeddings.
    similarity_to_chosen = known_count * similarity_to_known + 0.5
    picks: list[int] = []
    for _ in range(min(count, len(candidates))):
        chosen_count = known_count + len(picks) + 1
        shortfall = similarity_to_all - similarity_to_chosen / chosen_count
        shortfall[picks] = -torch.inf
        best = int(shortfall.argmax())
        picks.append(best)
        similarity_to_chosen += similarity[best]
    return picks
