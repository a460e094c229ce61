"""Improves a head's held-out scores with how each image fared in its other comparisons.

A held-out head has seen no comparison of the image. So each image gets a random effect, which is added to its score:

    score = the head's score + effect[image],    effect ~ Normal(0, 2)

The effects are cross-fitted: those for a comparison come from the other folds, so that no label is evidence for itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.blas_threads import one_blas_thread
from curation_pipeline.reward.fitting.lbfgs import minimise
from curation_pipeline.reward.fitting.repeats import MergedRows
from curation_pipeline.reward.fitting.summed_loss import SummedLoss
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.folds import folds_from_keys
from curation_pipeline.reward.tasks.sources import Source
from curation_pipeline.reward.tasks.task import Task

_EFFECT_VARIANCE = 2.0  # in squared log-odds
_FOLD_COUNT = 10
_SOLVER_STEPS = 10
_TYPICAL_CURVATURE = 0.15  # of one comparison's loss in one image's score; it only scales the solver's steps


class _Comparisons(NamedTuple):
    """Some comparisons of one source, padded to the same number of images."""

    source: Source
    rows: MergedRows  # their items, labels and weights
    head_scores: np.ndarray  # [n, images]: what the effects are added to
    fold: np.ndarray  # [n]

    def outside(self, fold: int) -> "_Comparisons":
        """Returns the comparisons that are not in this fold."""
        kept = np.flatnonzero(self.fold != fold)

        def take(values: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(values.numpy().take(kept, 0))

        items, targets, valid, weights = self.rows
        rows = MergedRows(items.take(kept, 0), take(targets), take(valid), take(weights))
        return _Comparisons(self.source, rows, self.head_scores.take(kept, 0), self.fold[kept])


def with_image_effects(task: Task, outputs: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Returns the outputs with each image's effect added to its score in every training comparison.

    Args:
        task: The judgements that one head learns from.
        outputs: [entries, 1, 1] the head's held-out score for each image of each row.
        weights: [rows] how much each judgement counts.
        seed: Decides the folds.
    """
    source_compares = np.array([source.kind.compares for source in task.sources])
    rows = task.train[source_compares[task.source[task.train]]]
    if not len(rows) or np.bincount(task.item[task.entries_of(rows)]).max() < 2:
        return outputs  # no image is compared twice
    # A row's fold follows from its key, so that it keeps that fold as other rows come and go.
    fold_of_row = np.full(len(task.source), -1)
    fold_of_row[rows] = folds_from_keys(task.row_keys[rows], _FOLD_COUNT, seed)

    batches = []
    for batch in batches_of(task, rows):
        targets, valid = batch.standard_labels(task.scales.linear)
        labels = MergedRows(task.item[batch.entries], targets, valid, torch.from_numpy(weights[batch.rows]))
        head_scores = outputs[batch.entries, 0, 0]
        batches.append(_Comparisons(task.sources[batch.source], labels, head_scores, fold_of_row[batch.rows]))

    outputs = outputs.copy()
    for fold in range(_FOLD_COUNT):
        effects = _fit_effects(task, [comparisons.outside(fold) for comparisons in batches])
        entries = task.entries_of(np.flatnonzero(fold_of_row == fold))
        outputs[entries, 0, 0] += effects[task.item[entries]]
    return outputs


def _fit_effects(task: Task, batches: Sequence[_Comparisons]) -> np.ndarray:
    """Returns [items] the most probable effect of each image under its prompt, in log-odds, by a few L-BFGS steps."""
    compared_items = np.concatenate([batch.rows.items[batch.rows.valid.numpy()] for batch in batches])
    curvature = _TYPICAL_CURVATURE * np.bincount(compared_items, minlength=len(task.items)) + 1 / _EFFECT_VARIANCE
    step_unit = (curvature**-0.5).astype(np.float32)
    losses = [
        SummedLoss(batch.source.kind, batch.source.kind.losses[0], batch.rows, len(task.items), batch.head_scores)
        for batch in batches
        if len(batch.fold)
    ]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        effects = point * step_unit
        total = float(np.square(effects).sum(dtype=np.float64)) / (2 * _EFFECT_VARIANCE)
        gradient = effects / _EFFECT_VARIANCE
        for loss_of in losses:
            loss, slopes = loss_of(effects[:, None, None])
            total += loss
            gradient += slopes[:, 0, 0]
        return total, gradient * step_unit

    with one_blas_thread():
        return minimise(objective, np.zeros_like(step_unit), _SOLVER_STEPS, is_large=task.is_large) * step_unit
