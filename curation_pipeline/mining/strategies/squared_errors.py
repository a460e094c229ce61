"""The expansions and fits of a pool of plain ratings, written out.

Growing a subset of repeated ratings takes thousands of small steps. The general code, with its batches and autograd,
would spend most of each step on preparing the same labels again.

The *pool* is the judgements that a subset is chosen from, as *rows* of a *task*. An *item* is a distinct image under a
prompt or none.
"""

from typing import Self

import numpy as np
import torch

from curation_pipeline.core.compute.blas_threads import one_blas_thread
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.mining.strategies.quadratic_losses import QuadraticLosses, floored_curvature
from curation_pipeline.reward.arrays.indexing import distinct, renumber
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.linear import is_least_squares
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.ridge import RidgeRegression, has_quick_closed_form
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task


class SquaredErrors:
    """The losses of a pool whose rows are all ratings under the squared error, on the head's own scale.

    Methods take sorted rows of the pool, and weights [columns, 1] on the design's columns.
    """

    def __init__(self, design: DesignMatrix, task: Task, pool_rows: np.ndarray, regularisation: Regularisation) -> None:
        self._design = design
        self._task = task
        self._regularisation = regularisation
        # These are [rows of the task].
        self._item = task.item[task.offsets[:-1]]
        self._curvature = (Rating.curvature * task.weight).astype(np.float32)
        self._target = np.zeros(len(task.source), np.float32)  # on the standard scale
        for batch in batches_of(task, pool_rows):
            targets, _ = batch.standard_labels(regularisation.scales(task))
            self._target[batch.rows] = targets.numpy()[:, 0]

    @classmethod
    def of(cls, design: DesignMatrix, task: Task, pool_rows: np.ndarray, regularisation: Regularisation) -> Self | None:
        """Returns the pool's losses, or None if any is of another kind, or counts for nothing."""
        are_ratings = all(is_least_squares(task, source) for source in distinct(task.source[pool_rows]))
        if are_ratings and task.weight[pool_rows].all():
            return cls(design, task, pool_rows, regularisation)
        return None

    def expand(self, rows: np.ndarray, weights: torch.Tensor) -> QuadraticLosses:
        """Returns what `expand_losses` does."""
        items, position = renumber(self._item[rows])
        outputs = self._design.outputs(items, weights).numpy().ravel()
        slope = (self._curvature[rows] * (outputs[position] - self._target[rows]))[:, None]
        gradient = np.abs(slope)
        curvature = floored_curvature(self._curvature[rows], gradient[:, 0])
        arrays = (position[:, None], np.sign(slope), gradient, curvature)
        return QuadraticLosses(self._design, items, *map(torch.from_numpy, arrays))

    def solve(self, rows: np.ndarray) -> torch.Tensor | None:
        """Returns the weights that `LinearProblem` fits to the rows, or None where it would take L-BFGS."""
        items, position = renumber(self._item[rows])
        if not len(items) or not has_quick_closed_form(self._design, len(items), is_large=self._task.is_large):
            return None
        row_weights = self._task.weight[rows] * self._task.questions.discounts(rows)
        item_weights = np.bincount(position, row_weights)
        mean_targets = np.bincount(position, row_weights * self._target[rows]) / item_weights
        with one_blas_thread():
            return RidgeRegression(self._design, items, mean_targets, item_weights, self._regularisation).solve()

    def has_no_discount(self, rows: np.ndarray) -> bool:
        """Whether a fit to the rows counts each in full, which it does unless two answer the same question."""
        return bool((self._task.questions.discounts(rows) == 1).all())

    def has_true_curvatures(self, rows: np.ndarray, losses: QuadraticLosses) -> bool:
        """Whether the rows' expansions have their true curvature. Those of a huge error, or of none at all, do not."""
        return np.array_equal(losses.curvature_of_item(), self._curvature[rows])
