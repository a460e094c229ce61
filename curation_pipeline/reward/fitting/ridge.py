"""Weighted ridge regression in closed form: how a linear head is fitted to ratings under the squared error.

It minimises sum(weight * (x @ w - target)²) + sum(penalty * (w - prior)²) / 2 over the weights w, where x is a row of
the *design matrix*: the features of an *item*, which is an image under a prompt or none. An *observation* is such a row
with its target. Where images are also seen mirrored, each item gives two.

With few observations it is solved in the dual, as a Gaussian process is:

    (kernel + diag(1 / (2 * weight))) @ coefficients = target - x @ prior        kernel = x @ diag(1 / penalty) @ x.T

The kernel is a sum over the design matrix's blocks of columns, whose Gram matrices all fits share. So a fit costs one
Cholesky factorisation. An eigendecomposition would serve every penalty at once, but costs as much as twenty of those,
and serves only one weighting of the rows and of the blocks.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import torch

from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.regularisation import SWITCHED_OFF, Regularisation

# Bounds on the observations' features. Beyond them, L-BFGS is quicker or leaner.
_MAX_RANK = 800  # observations or columns, whichever are fewer
_MAX_VALUES = 1 << 26
_MAX_VALUES_IF_LARGE = 1 << 20
# Shared Gram matrices have all of the design matrix's rows. They pay for a fit to a good part of those.
_MAX_SHARED_GRAM_ROWS = 2048  # 32 MiB for each block
_MIN_SHARE_FOR_SHARED_GRAM = 0.2
_MIN_COLUMNS_FOR_SHARED_GRAM = 16  # the product of a narrower block is quicker than looking it up
_MAX_DUAL_OBSERVATIONS_PER_COLUMN = 1.25  # about where the dual and the primal form cost the same
_MIN_WEIGHT = 1e-30  # the dual form divides by the weights


def has_quick_closed_form(design: DesignMatrix, item_count: int, *, is_large: bool) -> bool:
    """Whether a regression on so many items is solved sooner in closed form than by L-BFGS, and in bounded memory.

    `is_large` says that the task has very many judgements. L-BFGS then ends sooner.
    """
    observation_count = item_count * len(design.mirrors)
    column_count = len(design.block_of_column)
    max_values = _MAX_VALUES_IF_LARGE if is_large else _MAX_VALUES
    return min(observation_count, column_count) <= _MAX_RANK and observation_count * column_count <= max_values


class RidgeRegression:
    """The regression of some targets on their items' features, under one regularisation."""

    def __init__(
        self,
        design: DesignMatrix,
        items: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        regularisation: Regularisation,
    ) -> None:
        """`items`, `targets` and `weights` are [n]. An item may occur several times. Its mirrors share its weight."""
        mirror_count = len(design.mirrors)
        self._design = design
        self._items = items
        self._is_dual = _suits_dual(design, len(items))
        self._penalties = regularisation.penalties(design).numpy().astype(np.float64)
        self._features = design.mirrored_rows(items).astype(np.float64)  # [observations, columns]
        self._residuals = np.tile(targets, mirror_count) - self._features @ design.prior_weights
        # The squared error has a curvature of two.
        self._precisions = np.tile(2 / mirror_count * weights.astype(np.float64).clip(min=_MIN_WEIGHT), mirror_count)

    def solve(self) -> torch.Tensor:
        """Returns the weights [columns, 1]."""
        if not self._is_dual:
            return self._solve_primal(slice(None))
        return self._weights_from(_solve_positive_definite(self._dual_matrix(), self._residuals))

    def solve_without(self, held_out_by_fold: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """Returns for each mask [n] the weights [columns, 1] of the regression on the targets outside it.

        In the dual, all follow from one inverse P, by the block leave-out identity: without the observations h, the
        coefficients c become c - P[:, h] @ inverse(P[h, h]) @ c[h]. The held-out targets cancel out of that exactly.
        """
        masks = [np.tile(held_out, len(self._design.mirrors)) for held_out in held_out_by_fold]
        if not self._is_dual:
            return [self._solve_primal(~mask) for mask in masks]
        inverse = _invert_positive_definite(self._dual_matrix())
        coefficients = inverse @ self._residuals
        weights_by_fold = []
        for mask in masks:
            held_out_part = inverse[mask]
            errors = _solve_positive_definite(held_out_part[:, mask], coefficients[mask])
            weights_by_fold.append(self._weights_from(np.where(mask, 0, coefficients - errors @ held_out_part)))
        return weights_by_fold

    def _dual_matrix(self) -> np.ndarray:
        """Returns [observations, observations]: the kernel, with each observation's noise on its diagonal."""
        design = self._design
        is_left = self._penalties < SWITCHED_OFF  # the columns that the kernel still lacks
        shared_blocks = {}  # with their penalties
        if _shares_grams(design, len(self._items)):
            for block, columns in design.columns_of_block.items():
                if np.count_nonzero(is_left[columns]) >= _MIN_COLUMNS_FOR_SHARED_GRAM:
                    shared_blocks[block] = self._penalties[columns.start]
                    is_left[columns] = False

        scaled = self._features.compress(is_left, 1) / np.sqrt(self._penalties[is_left])
        matrix = scaled @ scaled.T
        for block, penalty in shared_blocks.items():
            gram = design.gram(block, self._items)
            gram /= penalty
            matrix += gram
        np.fill_diagonal(matrix, matrix.diagonal() + 1 / self._precisions)
        return matrix

    def _weights_from(self, coefficients: np.ndarray) -> torch.Tensor:
        """Returns the weights [columns, 1] for the dual form's coefficients [observations]."""
        return self._added_to_prior(coefficients @ self._features / self._penalties)

    def _solve_primal(self, observations: np.ndarray | slice) -> torch.Tensor:
        """Returns the weights [columns, 1] for these observations, from the normal equations."""
        root_precisions = np.sqrt(self._precisions[observations])
        scaled = self._features[observations] * root_precisions[:, None]
        matrix = scaled.T @ scaled
        np.fill_diagonal(matrix, matrix.diagonal() + self._penalties)
        right_side = (root_precisions * self._residuals[observations]) @ scaled
        return self._added_to_prior(_solve_positive_definite(matrix, right_side))

    def _added_to_prior(self, change: np.ndarray) -> torch.Tensor:
        return torch.from_numpy((self._design.prior_weights + change).astype(np.float32)[:, None])


def _shares_grams(design: DesignMatrix, item_count: int) -> bool:
    """Whether a fit to so many items takes its kernel from the design matrix's Gram matrices.

    Sizes alone decide that, so a fit's rounding never depends on which fits came before it.
    """
    is_small_design = len(design.items) * len(design.mirrors) <= _MAX_SHARED_GRAM_ROWS
    has_enough_items = item_count >= _MIN_SHARE_FOR_SHARED_GRAM * len(design.items)
    return is_small_design and has_enough_items and _suits_dual(design, item_count)


def _suits_dual(design: DesignMatrix, item_count: int) -> bool:
    return item_count * len(design.mirrors) <= _MAX_DUAL_OBSERVATIONS_PER_COLUMN * len(design.block_of_column)


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """Returns the lower Cholesky factor of a positive definite matrix, which it overwrites."""
    # The transpose is the same matrix, in the order that LAPACK takes without a copy.
    return scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _solve_positive_definite(matrix: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Returns x [n] for which matrix @ x = right_side. It overwrites the matrix [n, n]."""
    return scipy.linalg.cho_solve((_cholesky(matrix), True), right_side, check_finite=False)


def _invert_positive_definite(matrix: np.ndarray) -> np.ndarray:
    """Returns the inverse of the matrix [n, n], which it overwrites."""
    lower_half, _ = scipy.linalg.lapack.dpotri(_cholesky(matrix), lower=True, overwrite_c=True)
    return lower_half.T + np.tril(lower_half, -1)
