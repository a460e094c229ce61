"""A linear head that is fitted to the subset so far, with the covariance of its weights.

That covariance tells what one more judgement would do to the head.

A *task* holds the judgements that one head learns from, as *rows*. The subset is chosen from a *pool* of them, so that
its head approaches the *reference*: the best linear head that is known for the whole pool.
"""

import numpy as np
import torch

from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.strategies.quadratic_losses import QuadraticLosses, expand_losses
from curation_pipeline.mining.strategies.squared_errors import SquaredErrors
from curation_pipeline.mining.strategies.weight_covariance import WeightCovariance
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.tasks.batches import Batch, batches_of

_MAX_COLUMNS = 768
_MAX_COLUMNS_IN_LARGE_TASK = 256
_MIN_COLUMN_VARIANCE = 1e-7  # that a column adds to the outputs under the prior; below it, the column is switched off
_MAX_FEATURE_VALUES_AT_ONCE = 1 << 24
_MIN_ROWS_AT_ONCE = 16
_MAX_ROWS_FOR_POOL_COVARIANCE = 4096
# Below the first size, the head is fitted anew after every batch. Up to the second, it is whenever the subset has grown
# by the factor. Otherwise the weights take a Newton step, as they do at any size where that is exact.
ALWAYS_REFIT_BELOW_ROWS = 2000
_NEVER_REFIT_FROM_ROWS = 20_000
_REFIT_GROWTH_FACTOR = 1.25
_REFIT_STEPS = 25


class GrowingHead:
    """A linear head on a subset that starts empty, beside the reference head that it is to approach.

    It works on only those feature columns that vary most under the prior, since the cost grows with their square.

    Args:
        learner: The task with its features.
        pool_rows: The rows that the subset is chosen from.
        reference: The head to approach, on all of the learner's columns.
        regularisation: That of the subset's own head.

    Attributes:
        fit: The subset's head, with weights [columns, outputs].
        reference: The reference head on the same columns.
        pool_factor: [columns, columns] a square root of the second moments of the pool's features. A change w of the
            weights moves the pool's outputs by norm(pool_factor @ w), as a root mean square.
        covariance: That of the weights, given the subset so far.
        max_rows_at_once: How many rows' features fit in the memory budget.
    """

    def __init__(
        self, learner: Learner, pool_rows: np.ndarray, reference: LinearFit, regularisation: Regularisation
    ) -> None:
        self.task = learner.task
        self._regularisation = regularisation
        penalties = regularisation.penalties(learner.design)
        prior_variance = learner.design.column_variance / penalties
        # By the task's size and not the pool's, so that a trial on a sample of the pool selects in the same way.
        max_columns = _MAX_COLUMNS_IN_LARGE_TASK if self.task.is_large else _MAX_COLUMNS
        column_count = min(max_columns, int((prior_variance > _MIN_COLUMN_VARIANCE).sum()))
        columns = prior_variance.topk(column_count).indices.sort().values
        self._design = learner.design.with_columns(columns)
        self._penalties = penalties[columns]

        self.reference = LinearFit(reference.weights[columns], reference.calibration)
        self.fit = LinearFit(torch.zeros_like(self.reference.weights), reference.calibration)
        self._squared_errors = SquaredErrors.of(self._design, self.task, pool_rows, regularisation)
        self._is_in_subset = np.zeros(len(self.task.source), bool)
        self._size_at_last_refit = 0
        self._is_exact = False  # whether the covariance is the inverse of the Hessian of a quadratic loss

        values_per_row = column_count * self._design.slots * self.task.sizes.mean()
        self.max_rows_at_once = max(int(_MAX_FEATURE_VALUES_AT_ONCE / values_per_row), _MIN_ROWS_AT_ONCE)
        sample_size = min(self.max_rows_at_once, _MAX_ROWS_FOR_POOL_COVARIANCE)
        pool_sample = np.random.default_rng(0).permutation(pool_rows)[:sample_size]
        self.pool_factor = _covariance_factor(self._feature_moments(np.sort(pool_sample)))
        self.covariance = WeightCovariance(self._design, self.task, pool_rows, self._penalties, self.pool_factor)

    def quadratic_losses(self, rows: np.ndarray, fit: LinearFit) -> QuadraticLosses:
        """Returns the second-order expansion of each of the sorted rows' weighted losses, around a head's weights."""
        if self._squared_errors:
            return self._squared_errors.expand(rows, fit.weights)
        return expand_losses(self._design, rows, fit)

    def add(self, rows: np.ndarray, *, update_weights: bool) -> None:
        """Adds sorted rows to the subset, and updates the weights' covariance.

        With `update_weights`, `fit` follows too: by a Newton step where that is exact or a full fit is costly, and
        otherwise by a full fit. Without, it stays at zero, and curvatures are taken at the reference.
        """
        was_empty = not self._is_in_subset.any()
        self._is_in_subset[rows] = True
        if update_weights and (losses := self._losses_if_step_is_exact(rows)):
            self.covariance.add(losses)
            self._move_weights(-self.covariance.times_gradient(losses))
            return
        size = np.count_nonzero(self._is_in_subset)
        has_grown_enough = self._size_at_last_refit * _REFIT_GROWTH_FACTOR < size < _NEVER_REFIT_FROM_ROWS
        if update_weights and (was_empty or size < ALWAYS_REFIT_BELOW_ROWS or has_grown_enough):
            self._refit()
            return
        for chunk in self._in_chunks(rows):
            losses = self.quadratic_losses(chunk, self.fit if update_weights else self.reference)
            self.covariance.add(losses)
            if update_weights:
                self._move_weights(-self.covariance.times_gradient(losses))

    def remove(self, rows: np.ndarray) -> None:
        """Removes sorted rows from the subset, and fits the head to the rest."""
        self._is_in_subset[rows] = False
        if losses := self._losses_if_step_is_exact(rows):
            self.covariance.remove(losses)
            self._move_weights(self.covariance.times_gradient(losses))
        else:
            self._refit()

    def _move_weights(self, step: torch.Tensor) -> None:
        self.fit = LinearFit(self.fit.weights + step, self.fit.calibration)

    def _losses_if_step_is_exact(self, rows: np.ndarray) -> QuadraticLosses | None:
        """Returns the losses of rows that have just joined or left, if a cheap Newton step on them equals a refit."""
        if self._is_exact and self._allows_exact_steps(np.flatnonzero(self._is_in_subset)):
            losses = self.quadratic_losses(rows, self.fit)
            if self._squared_errors and self._squared_errors.has_true_curvatures(rows, losses):
                return losses
        self._is_exact = False
        return None

    def _allows_exact_steps(self, rows: np.ndarray) -> bool:
        """Whether a subset of these rows has a plain sum of squares as its loss, and a Newton step is cheap."""
        squared_errors = self._squared_errors
        return bool(squared_errors and self.covariance.keeps_moves and squared_errors.has_no_discount(rows))

    def _refit(self) -> None:
        """Fits the head to the whole subset, starting from its present weights, and rebuilds the covariance."""
        rows = np.flatnonzero(self._is_in_subset)
        self._size_at_last_refit = len(rows)
        weights = self._squared_errors.solve(rows) if self._squared_errors else None
        if weights is None:
            problem = LinearProblem(self._design, self.task, rows, self.task.weight)
            self.fit = problem.fit(self._regularisation, self.fit, steps=_REFIT_STEPS)
        else:
            self.fit = LinearFit(weights, self.fit.calibration)

        self.covariance.clear()
        self._is_exact = len(rows) > 0 and self._allows_exact_steps(rows)
        for chunk in self._in_chunks(rows):
            losses = self.quadratic_losses(chunk, self.fit)
            self.covariance.add(losses)
            if self._is_exact and self._squared_errors:
                self._is_exact = self._squared_errors.has_true_curvatures(chunk, losses)

    def _feature_moments(self, rows: np.ndarray) -> torch.Tensor:
        """Returns float64 [columns, columns]: the mean of outer(x, x) over the features x of sorted rows' images."""
        column_count = len(self._penalties)
        total = torch.zeros(column_count, column_count, dtype=torch.float64)
        slot_count = 0
        for batch in batches_of(self.task, rows):
            features = self._features(batch)
            valid = torch.from_numpy(batch.valid)
            if self.task.sources[batch.source].kind.compares:  # only differences within a judgement matter
                sums = features.where(valid[..., None, None], 0).sum(1, keepdim=True)
                features = features - sums / valid.sum(1).view(-1, 1, 1, 1)
            slot_features = features[valid].flatten(0, 1).double()
            total += gram_matrix(slot_features.T)
            slot_count += len(slot_features)
        return total / slot_count

    def _features(self, batch: Batch) -> torch.Tensor:
        """Returns [n, images, slots, columns]. An image has one slot, or for a mask one for each patch."""
        return self._design.rows(self.task.item[batch.entries].ravel()).unflatten(0, batch.entries.shape)

    def _in_chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cuts the rows into equal parts of at most `max_rows_at_once`. There is no part if there is no row."""
        if not len(rows):
            return []
        return np.array_split(rows, len(rows) // self.max_rows_at_once + 1)


def _covariance_factor(covariance: torch.Tensor) -> torch.Tensor:
    """Returns the upper Cholesky factor F of a covariance [d, d], so that F.T @ F is that, with a little jitter."""
    jitter = 1e-9 * (1 + covariance.trace()) * torch.eye(len(covariance))
    return torch.linalg.cholesky(covariance.double() + jitter).T.float()
