"""One linear head for each fold, and the out-of-fold outputs that they give.

A *head* is a model on images' features, and a *task* is what it learns from. The task's *rows* are its judgements, and
its *entries* their images, end to end. An image has one *slot*, or for a mask one for each patch. The *design matrix*
has the images' features.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from curation_pipeline.core.progress import progress
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task

_STACKED_ARRAYS = ("weights", "links")  # those of a `LinearFit` that are kept for each fold


def fit_folds(
    design: DesignMatrix,
    folds: Folds,
    regularisation: Regularisation,
    weights: np.ndarray,
    starts: Sequence[LinearFit] | None,
) -> NamedArrays:
    """Fits a head for each fold to the training rows outside it, and returns them as arrays for the cache of fits.

    The arrays are "weights" [folds, columns, outputs], and "links" [folds, scales, 2] with the log gain and offset for
    each scale of feedback.

    Args:
        weights: A weight for every row of the task.
        starts: For each fold, a head that has seen nothing of it, from which the solver may set out.
    """
    task = folds.task
    fits = LinearProblem(design, task, task.train, weights).solve_folds(regularisation, folds)
    if fits is None:
        fits = []
        reporting = progress("Cross-validating", len(folds.numbers), "folds") if task.is_large else nullcontext()
        with reporting as advance:
            for fold in folds.numbers:
                problem = LinearProblem(design, task, folds.rows_outside(task.train, fold), weights)
                fits.append(problem.fit(regularisation, starts[fold] if starts else None))
                if advance:
                    advance(1)
    arrays_by_fold = [fit.to_arrays() for fit in fits]
    return {name: np.stack([arrays[name] for arrays in arrays_by_fold]) for name in _STACKED_ARRAYS}


def unpack_fold_fits(arrays: NamedArrays, task: Task, regularisation: Regularisation) -> list[LinearFit]:
    """Returns each fold's head, from the arrays that `fit_folds` gave."""
    return [
        LinearFit.from_arrays({name: arrays[name][fold] for name in _STACKED_ARRAYS}, task, regularisation)
        for fold in range(len(arrays["weights"]))
    ]


def predict_across_folds(design: DesignMatrix, folds: Folds, fits: Sequence[LinearFit], rows: np.ndarray) -> np.ndarray:
    """Returns the task's outputs [entries, slots, outputs] for these rows, each image's from `fits[its fold]`."""
    outputs = folds.task.empty_outputs()
    for fold, fit in enumerate(fits):
        touching = rows[folds.touches(rows, fold)]
        if folds.one_pool:  # a comparison's images may then be in different folds
            entries = folds.task.entries_of(touching)
            in_fold = entries[folds.fold[entries] == fold]
            outputs[in_fold] = fit.predict(design, touching)[in_fold]
        else:
            fit.predict(design, touching, into=outputs)
    return outputs
