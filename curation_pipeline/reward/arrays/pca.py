"""Principal component analysis: the directions in which features vary most.

It takes tensors on the CPU, and computes with NumPy and SciPy. They halve the work of a symmetric product, and can find
the strongest eigenvectors alone. Torch does neither.
"""

from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.blas_threads import one_blas_thread

# An axis whose eigenvalue is below either of these holds only rounding errors.
_MIN_SHARE_OF_STRONGEST = 1e-6
_MIN_EIGENVALUE = 1e-8
_MAX_SHARE_FOUND_ALONE = 0.2  # of the eigenvectors. For more, it is quicker to find them all


class PrincipalComponents(NamedTuple):
    """The strongest directions of some centred values [n, width], the strongest first.

    Attributes:
        values: The values themselves.
        eigenvalues: [axes] the values' sum of squares along each axis.
        eigenvectors: Those of the smaller Gram matrix: the rows' [n, axes] if there are fewer rows than columns, and
            otherwise the columns' [width, axes]. Both matrices have the same eigenvalues.
    """

    values: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray

    @classmethod
    def of(cls, values: torch.Tensor, count: int, *, exact: bool = False) -> "PrincipalComponents":
        """Finds at most `count` components of centred float32 `values` [n, width].

        Single precision finds the strongest axes and the space that all span, but mixes neighbouring weak ones. With
        `exact` they are told apart in double precision, which takes twice as long.
        """
        from scipy.linalg import eigh  # slow to import, and not needed to score an image

        matrix = values.numpy()
        size = min(matrix.shape)
        with one_blas_thread():
            gram = matrix @ matrix.T if _is_wide(matrix) else matrix.T @ matrix
            if exact:
                gram = gram.astype(np.float64)
            if 0 < count <= _MAX_SHARE_FOUND_ALONE * size:
                eigenvalues, eigenvectors = eigh(gram, subset_by_index=(size - count, size - 1))
            else:
                eigenvalues, eigenvectors = eigh(gram, driver="evd")
        floor = max(_MIN_SHARE_OF_STRONGEST * float(eigenvalues[-1]), _MIN_EIGENVALUE)
        strongest_first = np.flatnonzero(eigenvalues > floor)[::-1][:count]
        eigenvalues = eigenvalues[strongest_first].astype(np.float32)
        return cls(matrix, eigenvalues, eigenvectors.take(strongest_first, 1).astype(np.float32, copy=False))

    def axes(self) -> torch.Tensor:
        """Returns the orthonormal axes [width, axes]."""
        if _is_wide(self.values):
            return _product(self.values.T, self.eigenvectors / np.sqrt(self.eigenvalues))
        return torch.from_numpy(self.eigenvectors)

    def coordinates(self) -> torch.Tensor:
        """Returns [n, axes]: the values along the axes. For wide values this costs far less than `axes` does."""
        if _is_wide(self.values):
            return torch.from_numpy(self.eigenvectors * np.sqrt(self.eigenvalues))
        return _product(self.values, self.eigenvectors)

    def variances(self) -> torch.Tensor:
        """Returns [axes]: the values' mean square along each axis."""
        return torch.from_numpy(self.eigenvalues / len(self.values))


def principal_axes(values: torch.Tensor, count: int) -> torch.Tensor:
    """Returns orthonormal axes [width, at most count], the strongest first, for centred float32 `values` [n, width]."""
    return PrincipalComponents.of(values, count).axes()


def _product(left: np.ndarray, right: np.ndarray) -> torch.Tensor:
    with one_blas_thread():
        return torch.from_numpy(left @ right)


def _is_wide(matrix: np.ndarray) -> bool:
    return len(matrix) < matrix.shape[1]
