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

from curation_pipeline.core.compute.blas_threads import one_blas_thread
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.penalised_loss import PenalisedLoss
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.repeats import MergedRows, merge_repeats
from curation_pipeline.reward.fitting.ridge import RidgeRegression, has_quick_closed_form
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task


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


def is_least_squares(task: Task, source: int) -> bool:
    """Whether the rows of `task.sources[source]` are ratings under the squared error, on the head's own scale."""
    kind = task.sources[source].kind
    is_squared_error = type(kind).loss is Rating.loss and task.sources[source].loss in kind.averaged_losses
    return is_squared_error and task.scales.numbers[source] == 0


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
        self._rows = rows
        self._batches = list(batches_of(task, rows))
        self._merged_by_rank_setting: dict[bool, list[MergedRows]] = {}
        self._loss_by_rank_setting: dict[bool, PenalisedLoss] = {}
        self._row_weights = np.zeros(len(weights))
        self._row_weights[rows] = weights[rows] * task.questions.discounts(rows)

    def fit(
        self, regularisation: Regularisation, start: LinearFit | None = None, *, steps: int = 150, curve: bool = False
    ) -> LinearFit:
        """Returns the head that minimises the penalised loss. Small ridge regressions are solved in closed form.

        Args:
            start: Where L-BFGS sets out. By default all weights start at zero.
            steps: The most steps that L-BFGS may take.
            curve: Whether to use L-BFGS in any case, so that the fit has a `curve`.
        """
        task = self._task
        scales = regularisation.scales(task)
        if not self._batches:
            weights = torch.zeros(len(self._design.block_of_column), task.output_count)
            if scales[task.scales.reference_source] is None:  # the prior is in log-odds, and not on a rating scale
                weights += torch.from_numpy(self._design.prior_weights)[:, None]
            return LinearFit(weights, SourceCalibration(task, scales))
        if curve or not self._has_closed_form(regularisation):
            return self._fit_by_lbfgs(regularisation, start, steps)
        with one_blas_thread():
            weights = self._ridge_regression(regularisation).solve()
        return LinearFit(weights, SourceCalibration(task, scales))

    def solve_folds(self, regularisation: Regularisation, folds: Folds) -> list[LinearFit] | None:
        """Returns for each fold the head on the rows outside it, if one closed form gives them all. Otherwise None."""
        task = self._task
        rows = self._rows
        if not self._batches or not self._has_closed_form(regularisation):
            return None
        item_of_row = task.item[task.offsets[rows]]
        fold_of_row = folds.of_rows(rows)
        fold_of_item = np.full(len(task.items), -1)
        fold_of_item[item_of_row] = fold_of_row
        # Repeated answers are merged and discounted together, so a fold must hold all of an item's rows or none.
        # And no fold may hold every row, which would leave its head nothing to learn from.
        if (fold_of_item[item_of_row] != fold_of_row).any() or np.ptp(fold_of_row) == 0:
            return None
        items = np.concatenate([merged.items[:, 0] for merged in self._merged_rows(regularisation)])
        held_out_by_fold = [fold_of_item[items] == fold for fold in folds.numbers]
        with one_blas_thread():
            weights_by_fold = self._ridge_regression(regularisation).solve_without(held_out_by_fold)
        return [LinearFit(weights, SourceCalibration(task, regularisation.scales(task))) for weights in weights_by_fold]

    def _merged_rows(self, regularisation: Regularisation) -> list[MergedRows]:
        """Returns each batch with its repeated answers merged."""
        if regularisation.by_rank not in self._merged_by_rank_setting:
            scales = regularisation.scales(self._task)
            merged = [merge_repeats(batch, self._row_weights[batch.rows], scales) for batch in self._batches]
            self._merged_by_rank_setting[regularisation.by_rank] = merged
        return self._merged_by_rank_setting[regularisation.by_rank]

    def _has_closed_form(self, regularisation: Regularisation) -> bool:
        """Whether all rows are ratings under the squared error, on the head's own scale, and few enough to solve."""
        if not all(is_least_squares(self._task, batch.source) for batch in self._batches):
            return False
        item_count = sum(len(merged.items) for merged in self._merged_rows(regularisation))
        return has_quick_closed_form(self._design, item_count, is_large=self._task.is_large)

    def _ridge_regression(self, regularisation: Regularisation) -> RidgeRegression:
        batches = self._merged_rows(regularisation)
        items = np.concatenate([merged.items[:, 0] for merged in batches])
        targets = np.concatenate([merged.targets.numpy()[:, 0] for merged in batches])
        weights = np.concatenate([merged.weights.numpy() for merged in batches])
        return RidgeRegression(self._design, items, targets, weights, regularisation)

    def _fit_by_lbfgs(self, regularisation: Regularisation, start: LinearFit | None, steps: int) -> LinearFit:
        """Fits the weights and the calibration together."""
        by_rank = regularisation.by_rank
        if by_rank not in self._loss_by_rank_setting:
            sources = [batch.source for batch in self._batches]
            batches = list(zip(sources, self._merged_rows(regularisation), strict=True))
            self._loss_by_rank_setting[by_rank] = PenalisedLoss(self._design, self._task, batches)
        start_values = (start.weights, start.calibration.values) if start else None
        optimum = self._loss_by_rank_setting[by_rank].minimise(regularisation, start_values, steps)
        calibration = SourceCalibration(self._task, regularisation.scales(self._task), optimum.gains_and_offsets)
        _scale_logits(optimum.weights, calibration, regularisation.confidence)
        return LinearFit(optimum.weights, calibration, tuple(optimum.curve.tolist()))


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
