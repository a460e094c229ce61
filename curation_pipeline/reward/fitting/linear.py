"""Linear heads, fitted to the optimum of any kind's loss plus a ridge penalty."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.reward.arrays.indexing import positions_of
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.lbfgs import descend_finely, descend_quickly
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.repeats import MergedRows, merge_repeats
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.fitting.summed_loss import summed_loss
from curation_pipeline.reward.heads.features import PRIORS
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task

_MOST_SOLVED_DIRECTLY = 800  # rows or columns, whichever are fewer; beyond that, steps are quicker
_MOST_VALUES_SOLVED, _MOST_IN_A_LARGE_TASK = 1 << 26, 1 << 20  # in the features of a direct solution


@dataclass(frozen=True)
class LinearFit:
    weights: torch.Tensor  # [columns, outputs]
    calibration: SourceCalibration
    curve: tuple[float, ...] = ()  # the penalised mean loss, as the solver lowered it

    def to_entry(self) -> NamedArrays:
        return {
            "weights": self.weights.numpy(),
            "links": self.calibration.values.numpy(),
            "curve": np.array(self.curve),
        }

    @classmethod
    def from_entry(cls, entry: NamedArrays, task: Task, regularisation: Regularisation) -> Self:
        calibration = SourceCalibration(task, regularisation.scales(task), torch.tensor(entry["links"]))
        return cls(
            torch.tensor(entry["weights"]), calibration, tuple(entry["curve"].tolist()) if "curve" in entry else ()
        )

    def predict(self, design: DesignMatrix, rows: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
        return predict_rows(self.calibration, lambda items: design.outputs(items, self.weights), rows, into)


def with_shared_bias(fits: list[LinearFit]) -> list[LinearFit]:
    """Gives the folds' scoring heads one bias. Each one's own leans away from the fold that it left out."""
    level = torch.stack([fit.weights[-1:] for fit in fits]).mean(0)
    return [replace(fit, weights=torch.cat([fit.weights[:-1], level])) for fit in fits]


def prior_weights(design: DesignMatrix, task: Task) -> torch.Tensor:
    """With no data, the score is the encoder's own scaled cosine, plus that of an imported head."""
    return torch.from_numpy(np.isin(design.block_of_column, PRIORS)).float()[:, None].repeat(1, task.output_count)


def sample_within_budget(design: DesignMatrix, task: Task, rows: np.ndarray, values: int) -> np.ndarray:
    """All the rows, or a sample of them whose features number about `values`. No head is fitted on such a sample."""
    items = min(int(task.sizes[rows].sum()), len(task.items))
    needed = items * design.slots * len(design.block_of_column) * len(design.mirrors)
    if needed <= values:
        return rows
    count = max(int(len(rows) * values / needed * items / task.sizes[rows].sum()), 1)
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


class LinearProblem:
    """Fixed rows, to be fitted under any regularisation. `weights` holds a weight for every row of the task.

    Repeated answers to a question are discounted and pooled. With mirrored views, both count half: the exact mean of
    drawing one at random. Every row counts, however many there are: the features are passed over in blocks.
    """

    def __init__(self, design: DesignMatrix, task: Task, rows: np.ndarray, weights: np.ndarray) -> None:
        self._design, self._task = design, task
        rows = rows[weights[rows] > 0]
        self._features, items = design.covering(task.items_of(rows))
        self._place, self._mirrors = positions_of(items, len(task.items)), len(design.mirrors)
        self._batches, self._weights = list(batches_of(task, rows)), np.zeros(len(weights))
        self._weights[rows] = own = weights[rows] * task.questions.discounts(rows)
        curvatures = np.array([source.kind.curvature for source in task.sources])
        self._curvature = float(own @ curvatures[task.source[rows]]) / np.sqrt(task.output_count)
        by_link = np.bincount(task.scales.numbers[task.source[rows]], own, minlength=task.scales.count)
        self._rows_by_link = torch.from_numpy(by_link).float()
        self._pooled: dict[bool, list[MergedRows]] = {}

    def fit(
        self, regularisation: Regularisation, start: LinearFit | None = None, *, steps: int = 150, curve: bool = False
    ) -> LinearFit:
        """Small ridge regressions are solved directly, unless the solver's `curve` is wanted."""
        task, prior = self._task, prior_weights(self._design, self._task)
        scales = regularisation.scales(task)
        if not self._batches:
            return LinearFit(prior * (scales[task.scales.reference_source] is None), SourceCalibration(task, scales))
        if regularisation.by_rank not in self._pooled:
            self._pooled[regularisation.by_rank] = [
                own._replace(items=self._place[own.items], weights=own.weights / self._mirrors)
                for own in (merge_repeats(task, batch, self._weights[batch.rows], scales) for batch in self._batches)
            ]
        pooled = self._pooled[regularisation.by_rank]
        shape = sum(len(own.items) for own in pooled) * self._mirrors, len(prior)
        most = _MOST_IN_A_LARGE_TASK if task.is_large else _MOST_VALUES_SOLVED
        if self._is_ridge and min(shape) <= _MOST_SOLVED_DIRECTLY and math.prod(shape) <= most and not curve:
            return LinearFit(
                self._solve(pooled, regularisation.penalties(self._design), prior), SourceCalibration(task, scales)
            )
        return self._descend(pooled, regularisation, scales, start, steps)

    @property
    def _is_ridge(self) -> bool:
        sources = [
            (self._task.sources[batch.source], self._task.scales.numbers[batch.source]) for batch in self._batches
        ]
        return all(
            type(source.kind).loss is Rating.loss and source.loss in source.kind.averaged_losses and link == 0
            for source, link in sources
        )

    def _solve(self, pooled: list[MergedRows], penalties: torch.Tensor, prior: torch.Tensor) -> torch.Tensor:
        mirrors, unit = self._mirrors, penalties.double().rsqrt()
        places = np.concatenate([own.items[:, 0] for own in pooled])
        features = torch.cat([self._features.rows(places, mirror)[:, 0] for mirror in range(mirrors)]).double()
        root = (2 * torch.cat([own.weights for own in pooled]).double().repeat(mirrors)).sqrt()[:, None]
        missed = root * (torch.cat([own.targets for own in pooled]).repeat(mirrors, 1) - features @ prior.double())
        features = features.mul_(root).mul_(unit)
        wide = len(features) < features.shape[1]
        gram = features @ features.T if wide else features.T @ features
        gram.diagonal().add_(1)
        solved = torch.cholesky_solve(missed if wide else features.T @ missed, torch.linalg.cholesky(gram))
        return prior + (unit[:, None] * (features.T @ solved if wide else solved)).float()

    def _descend(
        self,
        pooled: list[MergedRows],
        regularisation: Regularisation,
        scales: list[Scale | None],
        start: LinearFit | None,
        steps: int,
    ) -> LinearFit:
        task, prior = self._task, prior_weights(self._design, self._task)
        sources = [batch.source for batch in self._batches]
        terms = [
            summed_loss(task.sources[s].kind, task.sources[s].loss, own) for s, own in zip(sources, pooled, strict=True)
        ]
        penalties = regularisation.penalties(self._design)[:, None]
        # In these units the objective is nearly round, so L-BFGS needs few steps.
        unit = (self._curvature * self._design.column_variance[:, None] + penalties).rsqrt()
        link_unit = (1 + self._rows_by_link[:, None]).rsqrt()
        units, totals = torch.cat([unit.expand_as(prior).flatten(), link_unit.expand(-1, 2).flatten()]), list[float]()

        def unpack(point: torch.Tensor) -> tuple[torch.Tensor, SourceCalibration]:
            weights, values = (point * units).split([prior.numel(), 2 * len(link_unit)])
            return weights.view_as(prior).clone(), SourceCalibration(task, scales, values.view(-1, 2).clone())

        @torch.enable_grad()
        def objective(point: torch.Tensor) -> tuple[float, torch.Tensor]:
            weights, calibration = unpack(point)
            outputs, values = self._features.times(weights).requires_grad_(), calibration.values.requires_grad_()
            total = calibration.penalty(self._rows_by_link).double()
            for of_mirror in outputs:
                total = total + sum(
                    term(calibration.apply(of_mirror, s)) for s, term in zip(sources, terms, strict=True)
                )
            by_output, by_link = torch.autograd.grad(total, [outputs, values])
            by_weight = self._features.transposed_times(by_output) + penalties * (weights - prior)
            totals.append(total.item() + float((penalties * (weights - prior).square()).sum()) / 2)
            return totals[-1], torch.cat([by_weight.flatten(), by_link.flatten()]) * units

        point = torch.cat([start.weights.flatten(), start.calibration.values.flatten()]) / units if start else 0 * units
        if task.is_large:
            point = descend_quickly(objective, point, steps)
        else:
            point = descend_finely(objective, point, steps, history_size=10, tolerance_grad=2e-3, tolerance_change=1e-4)
        curve = np.minimum.accumulate(totals) / max(float(self._rows_by_link.sum()), 1e-9)
        weights, calibration = unpack(point)
        with_logits = sorted(
            {
                int(link)
                for source, link in zip(task.sources, task.scales.numbers, strict=True)
                if source.kind.has_logits
            }
        )
        if 0 in with_logits:
            weights *= regularisation.confidence
        else:
            calibration.values[with_logits, 0] += math.log(regularisation.confidence)
        return LinearFit(weights, calibration, tuple(curve.tolist()))
