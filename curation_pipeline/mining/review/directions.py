"""Finds feedback sources of one aspect that run opposite ways, as a quality score and a distortion score do.

An *aspect* is what is judged. A *task* holds an aspect's judgements for one head, as *rows*, and a *learner* is a task
with its features, which fits linear heads.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.tasks.task import Task

_MAX_REFERENCE_SOURCES = 4
_MAX_ROWS_PER_SOURCE = 5000
_BOOTSTRAP_RESAMPLES = 100


def opposite_sources(learner: Learner) -> Iterator[tuple[int, int]]:
    """Yields pairs of indices into `task.sources`, where a head fitted to the first orders the second backwards.

    It must do so clearly. The first, the *reference*, never has fewer training rows than the second. A head that is
    fitted to a few labels has a chance direction of its own, which the many rows of a larger source would only confirm.
    """
    task = learner.task
    if len(task.sources) < 2:
        return
    training_rows = dict(split_by_source(task, task.without_outliers(task.train)))
    rng = np.random.default_rng(0)
    sampled_rows = {}
    for source, all_rows in split_by_source(task, task.without_outliers(np.arange(len(task.source)))):
        rows = training_rows.get(source, all_rows)  # a source may be only for evaluation
        sampled_rows[source] = np.sort(rng.permutation(rows)[:_MAX_ROWS_PER_SOURCE])

    references = [source for source in training_rows if _has_an_order(task, sampled_rows[source])]
    references.sort(key=lambda source: -len(training_rows[source]))
    reported: set[frozenset[int]] = set()
    for reference in references[:_MAX_REFERENCE_SOURCES]:
        weights = learner.fit(sampled_rows[reference]).weights
        for other, rows in sampled_rows.items():
            pair = frozenset((reference, other))
            is_larger = len(training_rows.get(other, ())) > len(training_rows[reference])
            if other == reference or is_larger or pair in reported:
                continue
            if _orders_backwards(learner, weights, rows):
                reported.add(pair)
                yield reference, other


def _has_an_order(task: Task, rows: np.ndarray) -> bool:
    """Returns whether these rows of one source call any image better than another."""
    return bool(np.ptp(task.target[task.entries_of(rows)]))


def _orders_backwards(learner: Learner, weights: torch.Tensor, rows: np.ndarray) -> bool:
    """Returns whether the linear head with these weights, once negated, is clearly better than chance on the rows.

    Being worse than chance would not be enough, since a head whose scores merely tie is that too.
    """
    task = learner.task
    calibration = SourceCalibration(task, task.scales.linear)
    outputs = predict_rows(calibration, partial(learner.design.outputs, weights=weights), rows)
    eval_set = EvaluationSet(task, CV, rows, learner.folds.units_of(rows), resamples=_BOOTSTRAP_RESAMPLES)
    interval_low = eval_set.headline_figure([-outputs]).low
    return interval_low is not None and interval_low > eval_set.chance
