"""The matrix product on which selection and advice spend most of their time."""

import torch


def gram_matrix(rows: torch.Tensor) -> torch.Tensor:
    """[n, n]: each row's product with each. numpy sees the symmetry and works out only half, which torch does not."""
    values = rows.numpy()
    return torch.from_numpy(values @ values.T)
