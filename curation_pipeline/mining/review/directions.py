"""Sources of one aspect that run opposite ways, as a quality score and a distortion score do."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.tasks.task import Task

_MOST_TEACHERS = 4
_MOST_ROWS = 5000


def opposite_sources(learner: Learner) -> Iterator[tuple[int, int]]:
    """Pairs of sources where a head that learned only the first orders the second's images clearly backwards.

    The larger source teaches. A head from a few labels has a direction of its own, which many rows would only confirm.
    """
    task, rng, found = learner.task, np.random.default_rng(0), set[frozenset[int]]()
    if len(task.sources) < 2:
        return
    trained = dict(split_by_source(task, task.without_outliers(task.train)))
    samples = {
        source: np.sort(rng.permutation(trained.get(source, rows))[:_MOST_ROWS])
        for source, rows in split_by_source(task, task.without_outliers(np.arange(len(task.source))))
    }
    teachers = [source for source in trained if _has_an_order(task, samples[source])]
    for teacher in sorted(teachers, key=lambda source: -len(trained[source]))[:_MOST_TEACHERS]:
        weights = learner.fit(samples[teacher]).weights
        for pupil, rows in samples.items():
            is_larger = len(trained.get(pupil, ())) > len(trained[teacher])
            if pupil == teacher or is_larger or frozenset((teacher, pupil)) in found:
                continue
            calibration = SourceCalibration(task, task.scales.linear)
            outputs = predict_rows(calibration, partial(learner.design.outputs, weights=weights), rows)
            # Turned round, the head must be clearly better than chance. Merely tied scores are not.
            eval_set = EvaluationSet(task, CV, rows, learner.folds.units_of(rows), resamples=100)
            if (low := eval_set.headline_figure([-outputs]).low) is not None and low > eval_set.chance:
                found.add(frozenset((teacher, pupil)))
                yield teacher, pupil


def _has_an_order(task: Task, rows: np.ndarray) -> bool:
    """Whether these rows of one source call any image better than another."""
    return bool(np.ptp(task.target[task.entries_of(rows)]))
