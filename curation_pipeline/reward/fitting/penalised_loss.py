"""What L-BFGS minimises to fit a linear head: the summed loss of some judgements, plus a ridge penalty.

A *head* is a model on an encoder's features, and a *task* is what it learns from. The task's *rows* are its judgements,
and a *source* is one origin of them, such as a file. An *item* is a distinct image under a prompt or none, and the
*design matrix* has its features. Scale 0 is the one on which the head predicts. Any other gets a gain and an offset.

The *parameters* are one flat vector: the weights [columns, outputs], and then each scale's log gain and offset. Each
kind of feedback gives its loss's derivatives in the head's outputs, and the chain rule from there is written out: the
features may be too large to hold in memory, and on small data autograd's records cost more than the arithmetic.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.blas_threads import one_blas_thread, one_scipy_blas_thread
from curation_pipeline.reward.arrays.indexing import distinct, positions_of
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.lbfgs import minimise
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.repeats import MergedRows
from curation_pipeline.reward.fitting.source_calibration import MAX_LOG_GAIN, SourceCalibration
from curation_pipeline.reward.fitting.summed_loss import SummedLoss
from curation_pipeline.reward.tasks.task import Task


class Optimum(NamedTuple):
    """Where the solver ended.

    Attributes:
        weights: [columns, outputs].
        gains_and_offsets: [scales, 2] the logarithm of each gain, and each offset.
        curve: [evaluations] the lowest penalised mean loss so far.
    """

    weights: torch.Tensor
    gains_and_offsets: torch.Tensor
    curve: np.ndarray


class PenalisedLoss:
    """The loss of some rows as a function of a linear head's parameters, under any ridge penalty."""

    def __init__(self, design: DesignMatrix, task: Task, batches: Sequence[tuple[int, MergedRows]]) -> None:
        """Each of the `batches` has the index of a source, and some of its rows."""
        self._design = design
        self._task = task
        self._weights_shape = (len(design.block_of_column), task.output_count)
        self._weight_count = len(design.block_of_column) * task.output_count
        self._calibration = SourceCalibration(task, task.scales.linear)  # only for what it says of the scales

        used_items = distinct(np.concatenate([rows.items.ravel() for _, rows in batches]))
        self._features, held_items = design.covering(used_items)
        position_of_item = positions_of(held_items, len(task.items))
        self._losses = []
        self._weight_by_scale = np.zeros(task.scales.count)
        self._curvature = 0.0  # about the summed loss's second derivative in an output
        for source_index, rows in batches:
            source = task.sources[source_index]
            held_rows = rows._replace(items=position_of_item[rows.items])
            if len(design.mirrors) > 1:
                held_rows = _with_mirrored(held_rows, len(held_items))
            loss = SummedLoss(source.kind, source.loss, held_rows, len(design.mirrors) * len(held_items))
            self._losses.append((source_index, loss))
            total_weight = rows.weights.numpy().sum(dtype=np.float64)
            self._weight_by_scale[task.scales.numbers[source_index]] += total_weight
            self._curvature += total_weight * source.kind.curvature / np.sqrt(task.output_count)

    def minimise(self, regularisation: Regularisation, start: Sequence[torch.Tensor] | None, steps: int) -> Optimum:
        """Takes at most so many steps from `start`: weights, and gains and offsets. By default all are zero."""
        weight_penalties = regularisation.penalties(self._design).numpy()
        on_negative, on_positive = self._calibration.penalties(self._weight_by_scale)
        penalties_below_prior = self._parameters_from(weight_penalties, on_negative)
        penalties_above_prior = self._parameters_from(weight_penalties, on_positive)
        prior = self._parameters_from(self._design.prior_weights, 0)
        # A diagonal preconditioner: in these units every curvature is about one, so L-BFGS needs few steps.
        weight_curvatures = self._curvature * self._design.column_variance.numpy() + weight_penalties
        units = self._parameters_from(weight_curvatures, 1 + self._weight_by_scale[:, None]) ** -0.5
        values_met = []

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = point * units
            loss, gradient = self._loss_and_gradient(parameters)
            from_prior = parameters - prior
            pull = np.where(from_prior > 0, penalties_above_prior, penalties_below_prior) * from_prior
            values_met.append(loss + float((pull * from_prior).sum(dtype=np.float64)) / 2)
            return values_met[-1], (gradient + pull) * units

        start_point = np.zeros_like(units)
        if start:
            start_point = np.concatenate([values.numpy().ravel() for values in start]) / units
        # Only a large task's passes over its features are long enough to gain from more threads.
        with one_scipy_blas_thread() if self._task.is_large else one_blas_thread():
            best_point = minimise(objective, start_point, steps, is_large=self._task.is_large)
        weights, gains_and_offsets = self._split(best_point * units)
        curve = np.minimum.accumulate(values_met) / max(self._weight_by_scale.sum(), 1e-9)
        return Optimum(torch.tensor(weights), torch.tensor(gains_and_offsets), curve)

    def _loss_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the rows' summed loss, without the penalty, and its gradient [parameters]."""
        weights, gains_and_offsets = self._split(parameters)
        gradient = np.zeros_like(parameters)
        weight_gradient, calibration_gradient = self._split(gradient)  # views, which fill it in
        outputs = self._features.times(weights)
        output_gradient = np.zeros_like(outputs)
        total = 0.0
        for source, loss_of in self._losses:
            if not self._calibration.has_gain(source):
                loss, slopes = loss_of(outputs)
                output_gradient += slopes
                total += loss
                continue
            scale = self._task.scales.numbers[source]
            log_gain, offset = gains_and_offsets[scale]
            has_offset = self._task.sources[source].kind.has_scale
            gain = math.exp(min(max(log_gain, -MAX_LOG_GAIN), MAX_LOG_GAIN))
            loss, slopes = loss_of(gain * outputs + offset if has_offset else gain * outputs)
            output_gradient += gain * slopes
            total += loss
            if abs(log_gain) <= MAX_LOG_GAIN:
                calibration_gradient[scale, 0] += gain * (slopes * outputs).sum()
            if has_offset:
                calibration_gradient[scale, 1] += slopes.sum()
        weight_gradient[:] = self._features.transposed_times(output_gradient)
        return total, gradient

    def _split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns views of the weights [columns, outputs], and of the log gains and offsets [scales, 2]."""
        weights = parameters[: self._weight_count].reshape(self._weights_shape)
        return weights, parameters[self._weight_count :].reshape(-1, 2)

    def _parameters_from(self, by_column: np.ndarray, by_scale: np.ndarray | float) -> np.ndarray:
        """Returns float32 [parameters], from values [columns] for all outputs, and values that fill [scales, 2]."""
        parameters = np.empty(self._weight_count + 2 * len(self._weight_by_scale), np.float32)
        weights, gains_and_offsets = self._split(parameters)
        weights[:] = by_column[:, None]
        gains_and_offsets[:] = by_scale
        return parameters


def _with_mirrored(rows: MergedRows, item_count: int) -> MergedRows:
    """Returns the rows, and then the same for their mirrored images, which follow the `item_count` unmirrored ones.

    Each side counts half, which is the exact mean of drawing one at random.
    """
    return MergedRows(
        items=np.concatenate([rows.items, rows.items + item_count]),
        targets=rows.targets.repeat(2, 1),
        valid=rows.valid.repeat(2, 1),
        weights=rows.weights.repeat(2) / 2,
    )
