"""The Gram matrix, on which selecting a subset and choosing what to label spend most of their time."""

import torch


def gram_matrix(rows: torch.Tensor) -> torch.Tensor:
    """Returns [n, n] the dot product of each of the rows [n, d] with each.

    It goes through numpy, which sees the symmetry and computes only half of the result. Torch does not.
    """
    values = rows.numpy()
    return torch.from_numpy(values @ values.T)
