"""One linear head for each fold, and the out-of-fold outputs that they give.

A *head* is a model on images' features, and a *task* is what it learns from. The task's *rows* are its judgements, and
its *entries* their images, end to end. An image has one *slot*, or for a mask one for each patch. The *design matrix*
has the images' features.
"""

from collections.abc import Sequence

import numpy as np

from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task

_STACKED_ARRAYS = ("weights", "links")  # those of a `LinearFit` that are kept for each fold


def fit_folds(
    design: DesignMatrix, folds: Folds, regularisation: Regularisation, earlier: NamedArrays | None
) -> NamedArrays:
    """Fits a head for each fold to the training rows outside it, and returns them as arrays for the cache of fits.

    The arrays are "weights" [folds, columns, outputs], "links" [folds, scales, 2] with the log gain and offset for each
    scale of feedback, and "trained", with a hash of each training row and its fold. The last is empty below 20,000
    training rows. `earlier` is the same result of an earlier run. Its heads are the starting points, unless a row has
    since left training or changed its fold: that row may now be held out from a head that has seen it.
    """
    task = folds.task
    placements = folds.placement_keys() if task.is_large else np.zeros(0)
    starts: Sequence[LinearFit | None] = [None] * len(folds.numbers)
    if earlier and np.isin(earlier["trained"], placements).all():
        starts = unpack_fold_fits(earlier, task, regularisation)

    fits = []
    for fold in folds.numbers:
        problem = LinearProblem(design, task, folds.rows_outside(task.train, fold), task.weight)
        fits.append(problem.fit(regularisation, starts[fold]).to_arrays())
    stacked = {name: np.stack([fit[name] for fit in fits]) for name in _STACKED_ARRAYS}
    return stacked | {"trained": placements}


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
