"""The *reference head*: the best linear head that is known for a task, which a subset's own head is to approach."""

from dataclasses import replace

import numpy as np
import torch

from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, sample_within_budget
from curation_pipeline.reward.fitting.regularisation import Regularisation

_MAX_FEATURE_VALUES_IMITATED = 1 << 26  # in the rows on which a given model is turned into a linear head
_IMITATION_PENALTY_FACTOR = 0.01
# Among few rated images, a subset's head falls short of the reference in size. Aiming beyond it picks better ones.
_MAX_FEW_ITEMS = 400
_OVERSHOOT_FOR_FEW_ITEMS = 1.5


def reference_head(
    learner: Learner, rows: np.ndarray, regularisation: Regularisation, given_outputs: np.ndarray | None
) -> LinearFit:
    """Returns a head fitted to the labels of the rows, or with `given_outputs` the one that best imitates those.

    A head that is fitted to the ratings of only a few images has its weights enlarged by half.

    Args:
        learner: The task (the judgements that one head learns from) with its features.
        rows: The task's rows whose labels are believed.
        regularisation: For the fit to the labels.
        given_outputs: [items, 1, outputs] for each of the task's images under its prompt, from the checkpoint that the
            setting `losses.checkpoint` names. None without one.
    """
    task = learner.task
    fit = learner.fit(rows, regularisation)
    if given_outputs is not None:
        return LinearFit(_imitating_weights(learner, rows, given_outputs), fit.calibration)
    has_only_ratings = all(source.kind.has_scale for source in task.sources)
    if has_only_ratings and len(task.items_of(rows)) < _MAX_FEW_ITEMS:
        return replace(fit, weights=fit.weights * _OVERSHOOT_FOR_FEW_ITEMS)
    return fit


def _imitating_weights(learner: Learner, rows: np.ndarray, given_outputs: np.ndarray) -> torch.Tensor:
    """Returns weights [columns, outputs] from a light ridge regression of the given outputs on the rows' features."""
    task = learner.task
    sampled_rows = sample_within_budget(learner.design, task, rows, _MAX_FEATURE_VALUES_IMITATED)
    items = task.item[task.entries_of(sampled_rows)]
    features = learner.design.rows(items).flatten(0, 1).double()
    outputs = torch.from_numpy(given_outputs[items]).flatten(0, 1).double()
    ridge = torch.diag(learner.regularisation.penalties(learner.design)) * _IMITATION_PENALTY_FACTOR
    return torch.linalg.solve(features.T @ features + ridge, features.T @ outputs).float()
