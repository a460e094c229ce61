"""Linear heads, fitted to the optimum of any kind's loss plus a ridge penalty.

A *head* is a model on an encoder's features, and a *task* is what it learns from. A *kind* is a form of feedback, such
as ratings or pairs, and a *source* is one origin of it, such as a file. A task's *rows* are its judgements, and its
*entries* their images, end to end. An *item* is what a head scores: a distinct image under a prompt or none. It has one
*slot*, or for a mask one for each patch. The *design matrix* has each item's features. The penalty pulls the weights
towards the *prior*: 1 for a feature that is a score already, such as the cosine of image and prompt, and 0 for all
others. The *head's own* scale, number 0, is the one on which it predicts. Any other gets a gain and an offset.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.reward.arrays.indexing import positions_of
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.lbfgs import minimise
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.repeats import MergedRows, merge_repeats
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.fitting.summed_loss import summed_loss
from curation_pipeline.reward.heads.features import PRIORS
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task

# Bounds on the matrix of a ridge regression that is solved directly. Beyond them, L-BFGS is quicker or leaner.
_MAX_SOLVED_RANK = 800  # rows or columns, whichever are fewer
_MAX_SOLVED_VALUES = 1 << 26
_MAX_SOLVED_VALUES_IF_LARGE = 1 << 20


@dataclass(frozen=True)
class LinearFit:
    """A fitted linear head.

    Attributes:
        weights: [columns of the design matrix, outputs]. The last row is the bias.
        calibration: The gains and offsets from its score to each source's scale.
        curve: The penalised mean loss, as the solver lowered it. Empty if it was solved directly.
    """

    weights: torch.Tensor
    calibration: SourceCalibration
    curve: tuple[float, ...] = ()

    def predict(self, design: DesignMatrix, rows: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
        """Returns the task's outputs [entries, slots, outputs], filled in for these rows on the user's scale.

        They are written `into` that array if it is given, and otherwise into zeros.
        """
        return predict_rows(self.calibration, lambda items: design.outputs(items, self.weights), rows, into)

    def to_arrays(self) -> NamedArrays:
        """Returns the arrays to cache: "weights", "curve", and "links" [scales, 2] with each log gain and offset."""
        calibration = self.calibration.values.numpy()
        return {"weights": self.weights.numpy(), "links": calibration, "curve": np.array(self.curve)}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, task: Task, regularisation: Regularisation) -> Self:
        """Reads what `to_arrays` wrote for a fit to this task under this regularisation."""
        calibration = SourceCalibration(task, regularisation.scales(task), torch.tensor(arrays["links"]))
        curve = tuple(arrays["curve"].tolist()) if "curve" in arrays else ()
        return cls(torch.tensor(arrays["weights"]), calibration, curve)


def with_shared_bias(fits: list[LinearFit]) -> list[LinearFit]:
    """Returns the heads of cross-validation's folds, each with its bias replaced by the mean of all their biases.

    A head's own bias leans away from the fold that it left out, which would distort scores that are compared across
    folds.
    """
    bias = torch.stack([fit.weights[-1:] for fit in fits]).mean(0)
    return [replace(fit, weights=torch.cat([fit.weights[:-1], bias])) for fit in fits]


def sample_within_budget(design: DesignMatrix, task: Task, rows: np.ndarray, max_values: int) -> np.ndarray:
    """Returns all the rows, or a sorted random sample of them whose features number about `max_values`.

    Such samples choose settings and give statistics. A checkpoint's head is never fitted on one.
    """
    entry_count = int(task.sizes[rows].sum())
    item_count = min(entry_count, len(task.items))
    needed_values = design.value_count(item_count)
    if needed_values <= max_values:
        return rows
    # Rows share items, but those of a small sample seldom do: it has about as many items as entries.
    count = max(int(len(rows) * max_values / needed_values * item_count / entry_count), 1)
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


class LinearProblem:
    """Some of a task's rows, prepared so that a linear head can be fitted to them under any regularisation.

    Repeated answers about the same images are discounted and merged. Where images are also seen mirrored, each side
    counts half, which is the exact mean of drawing one at random. Every row counts, however many there are, since the
    features are passed over in blocks.
    """

    def __init__(self, design: DesignMatrix, task: Task, rows: np.ndarray, weights: np.ndarray) -> None:
        """`weights` has one for every row of the task. Those of the `rows` that weigh nothing are left out."""
        rows = rows[weights[rows] > 0]
        self._design = design
        self._task = task
        self._mirror_count = len(design.mirrors)
        self._features, held_items = design.covering(task.items_of(rows))
        self._position_of_item = positions_of(held_items, len(task.items))
        self._batches = list(batches_of(task, rows))
        self._merged_by_rank_setting: dict[bool, list[MergedRows]] = {}

        discounted = weights[rows] * task.questions.discounts(rows)
        self._row_weights = np.zeros(len(weights))
        self._row_weights[rows] = discounted
        weight_by_scale = np.bincount(task.scales.numbers[task.source[rows]], discounted, minlength=task.scales.count)
        self._weight_by_scale = torch.from_numpy(weight_by_scale).float()
        # About the summed loss's second derivative in an output. Only the solver's speed depends on it.
        curvatures = np.array([source.kind.curvature for source in task.sources])
        self._curvature = float(discounted @ curvatures[task.source[rows]]) / np.sqrt(task.output_count)

        # With no data, the score is the encoder's own scaled cosine, plus that of an imported head.
        is_prior_score = torch.from_numpy(np.isin(design.block_of_column, PRIORS))
        self._prior_weights = is_prior_score.float()[:, None].repeat(1, task.output_count)

    def fit(
        self, regularisation: Regularisation, start: LinearFit | None = None, *, steps: int = 150, curve: bool = False
    ) -> LinearFit:
        """Returns the head that minimises the penalised loss. Small ridge regressions are solved directly.

        Args:
            start: Where L-BFGS sets out. By default all weights start at zero.
            steps: The most steps that L-BFGS may take.
            curve: Whether to use L-BFGS in any case, so that the fit has a `curve`.
        """
        task = self._task
        scales = regularisation.scales(task)
        if not self._batches:
            is_rated = scales[task.scales.reference_source] is not None
            weights = torch.zeros_like(self._prior_weights) if is_rated else self._prior_weights.clone()
            return LinearFit(weights, SourceCalibration(task, scales))
        merged = self._merged_rows(regularisation)
        if not curve and self._is_ridge_regression() and self._is_small_enough_to_solve(merged):
            weights = self._solve_ridge(merged, regularisation.penalties(self._design))
            return LinearFit(weights, SourceCalibration(task, scales))
        return self._fit_by_lbfgs(merged, regularisation, start, steps)

    def _merged_rows(self, regularisation: Regularisation) -> list[MergedRows]:
        """Returns each batch with its repeated answers merged, and with its items as positions in the features."""
        if regularisation.by_rank not in self._merged_by_rank_setting:
            merged_batches = []
            for batch in self._batches:
                merged = merge_repeats(batch, self._row_weights[batch.rows], regularisation.scales(self._task))
                positions = self._position_of_item[merged.items]
                merged_batches.append(merged._replace(items=positions, weights=merged.weights / self._mirror_count))
            self._merged_by_rank_setting[regularisation.by_rank] = merged_batches
        return self._merged_by_rank_setting[regularisation.by_rank]

    def _is_ridge_regression(self) -> bool:
        """Whether all rows are ratings under the squared error, on the head's own scale."""
        for batch in self._batches:
            source = self._task.sources[batch.source]
            is_squared_error = type(source.kind).loss is Rating.loss and source.loss in source.kind.averaged_losses
            if not is_squared_error or self._task.scales.numbers[batch.source] != 0:
                return False
        return True

    def _is_small_enough_to_solve(self, merged: list[MergedRows]) -> bool:
        """Whether the matrix of these rows' features is small enough for a direct solution to beat L-BFGS."""
        row_count = sum(len(rows.items) for rows in merged) * self._mirror_count
        column_count = len(self._prior_weights)
        max_values = _MAX_SOLVED_VALUES_IF_LARGE if self._task.is_large else _MAX_SOLVED_VALUES
        return min(row_count, column_count) <= _MAX_SOLVED_RANK and row_count * column_count <= max_values

    def _solve_ridge(self, merged: list[MergedRows], penalties: torch.Tensor) -> torch.Tensor:
        """Returns the weights [columns, 1] of ridge regression towards the prior, by a Cholesky factorisation."""
        mirrors = self._mirror_count
        positions = np.concatenate([rows.items[:, 0] for rows in merged])
        features = torch.cat([self._features.rows(positions, mirror)[:, 0] for mirror in range(mirrors)]).double()
        targets = torch.cat([rows.targets for rows in merged]).repeat(mirrors, 1)
        row_weights = torch.cat([rows.weights for rows in merged]).double().repeat(mirrors)

        # Rows and columns are scaled so that every row weighs one and every penalty is one.
        row_scale = (2 * row_weights).sqrt()[:, None]  # the squared error has a curvature of two
        column_scale = penalties.double().rsqrt()
        residuals = row_scale * (targets - features @ self._prior_weights.double())
        features = features.mul_(row_scale).mul_(column_scale)

        if len(features) < features.shape[1]:  # the dual form has the smaller matrix
            solution = features.T @ _solve_with_unit_ridge(features @ features.T, residuals)
        else:
            solution = _solve_with_unit_ridge(features.T @ features, features.T @ residuals)
        return self._prior_weights + (column_scale[:, None] * solution).float()

    def _fit_by_lbfgs(
        self, merged: list[MergedRows], regularisation: Regularisation, start: LinearFit | None, steps: int
    ) -> LinearFit:
        """Fits the weights and the calibration together. The solver sees them as one flat, rescaled vector."""
        task = self._task
        prior = self._prior_weights
        scales = regularisation.scales(task)
        penalties = regularisation.penalties(self._design)[:, None]
        units = self._parameter_units(penalties)
        batch_losses = []
        for batch, rows in zip(self._batches, merged, strict=True):
            source = task.sources[batch.source]
            batch_losses.append((batch.source, summed_loss(source.kind, source.loss, rows)))
        values_met: list[float] = []

        def unpack(point: torch.Tensor) -> tuple[torch.Tensor, SourceCalibration]:
            weights, gains_and_offsets = (point * units).split([prior.numel(), 2 * task.scales.count])
            calibration = SourceCalibration(task, scales, gains_and_offsets.view(-1, 2).clone())
            return weights.view_as(prior).clone(), calibration

        @torch.enable_grad()
        def objective(point: torch.Tensor) -> tuple[float, torch.Tensor]:
            weights, calibration = unpack(point)
            calibration.values.requires_grad_()
            outputs = self._features.times(weights).requires_grad_()
            loss = calibration.penalty(self._weight_by_scale).double()
            for mirror_outputs in outputs:
                loss = loss + sum(loss_of(calibration.apply(mirror_outputs, index)) for index, loss_of in batch_losses)
            # Autograd stops at the outputs, since the features may be too large to hold in memory.
            output_gradient, calibration_gradient = torch.autograd.grad(loss, [outputs, calibration.values])
            weight_gradient = self._features.transposed_times(output_gradient) + penalties * (weights - prior)
            value = loss.item() + float((penalties * (weights - prior).square()).sum()) / 2
            values_met.append(value)
            return value, torch.cat([weight_gradient.flatten(), calibration_gradient.flatten()]) * units

        if start:
            start_point = torch.cat([start.weights.flatten(), start.calibration.values.flatten()]) / units
        else:
            start_point = torch.zeros_like(units)
        weights, calibration = unpack(minimise(objective, start_point, steps, is_large=task.is_large))
        curve = np.minimum.accumulate(values_met) / max(float(self._weight_by_scale.sum()), 1e-9)
        _scale_logits(weights, calibration, regularisation.confidence)
        return LinearFit(weights, calibration, tuple(curve.tolist()))

    def _parameter_units(self, penalties: torch.Tensor) -> torch.Tensor:
        """Returns a unit for each weight, and then for each scale's log gain and offset.

        This is a diagonal preconditioner: in these units every curvature is about one, so L-BFGS needs few steps.
        """
        weight_units = (self._curvature * self._design.column_variance[:, None] + penalties).rsqrt()
        calibration_units = (1 + self._weight_by_scale[:, None]).rsqrt()
        return torch.cat(
            [weight_units.expand_as(self._prior_weights).flatten(), calibration_units.expand(-1, 2).flatten()]
        )


def _solve_with_unit_ridge(gram: torch.Tensor, right_side: torch.Tensor) -> torch.Tensor:
    """Returns x for which (gram + I) x = right_side. It overwrites `gram`."""
    gram.diagonal().add_(1)
    return torch.cholesky_solve(right_side, torch.linalg.cholesky(gram))


def _scale_logits(weights: torch.Tensor, calibration: SourceCalibration, factor: float) -> None:
    """Multiplies a fit's log-odds by a factor, in place.

    If the head's own scale is in log-odds, the weights are multiplied. If it is a rating scale, the gains of the scales
    that are in log-odds are multiplied instead.
    """
    task = calibration.task
    has_logits = [source.kind.has_logits for source in task.sources]
    logit_scales = np.unique(task.scales.numbers[has_logits]).tolist()
    if 0 in logit_scales:
        weights *= factor
    else:
        calibration.values[logit_scales, 0] += math.log(factor)
