"""Principal component analysis: the directions in which features vary most."""

import torch

# An axis whose eigenvalue is below either of these holds only rounding errors.
_MIN_SHARE_OF_STRONGEST = 1e-6
_MIN_EIGENVALUE = 1e-8


def principal_axes(values: torch.Tensor, count: int) -> torch.Tensor:
    """Returns orthonormal axes [width, at most count], the strongest first, for centred `values` [n, width]."""
    # With fewer rows than columns, the rows' Gram matrix is the smaller one, and has the same eigenvalues.
    is_wide = len(values) < values.shape[1]
    gram = values @ values.T if is_wide else values.T @ values
    eigenvalues, eigenvectors = torch.linalg.eigh(gram.double())
    eigenvalues = eigenvalues.flip(0)[:count].float()
    eigenvectors = eigenvectors.flip(1)[:, :count].float()
    kept = eigenvalues > max(_MIN_SHARE_OF_STRONGEST * float(eigenvalues[0]), _MIN_EIGENVALUE)
    if is_wide:
        return values.T @ (eigenvectors[:, kept] / eigenvalues[kept].sqrt())
    return eigenvectors[:, kept]
