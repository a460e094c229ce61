"""Sources of one aspect that run opposite ways, as a quality score and a distortion score do."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from curation_pipeline.reward.evaluation_set import CV, Exam
from curation_pipeline.reward.learner import Learner
from curation_pipeline.reward.linear import predict_rows
from curation_pipeline.reward.links import Links
from curation_pipeline.reward.metrics import by_source
from curation_pipeline.reward.tasks import Task

_MOST_TEACHERS = 4
_MOST_ROWS = 5000


def opposite_sources(learner: Learner) -> Iterator[tuple[int, int]]:
    """Pairs of sources where a head that learned only the first orders the second's images clearly backwards.

    The larger source teaches. A head from a few labels has a direction of its own, which many rows would only confirm.
    """
    task, rng, found = learner.task, np.random.default_rng(0), set[frozenset[int]]()
    if len(task.sources) < 2:
        return
    trained = dict(by_source(task, task.tame(task.train)))
    samples = {
        source: np.sort(rng.permutation(trained.get(source, rows))[:_MOST_ROWS])
        for source, rows in by_source(task, task.tame(np.arange(len(task.source))))
    }
    teachers = [source for source in trained if _has_an_order(task, samples[source])]
    for teacher in sorted(teachers, key=lambda source: -len(trained[source]))[:_MOST_TEACHERS]:
        weights = learner.fit(samples[teacher]).weights
        for pupil, rows in samples.items():
            is_larger = len(trained.get(pupil, ())) > len(trained[teacher])
            if pupil == teacher or is_larger or frozenset((teacher, pupil)) in found:
                continue
            links = Links(task, task.linear_scales)
            outputs = predict_rows(links, partial(learner.design.outputs, weights=weights), rows)
            # Turned round, the head must be clearly better than chance. Merely tied scores are not.
            exam = Exam(task, CV, rows, learner.partition.units_of(rows), resamples=100)
            if (low := exam.headline_figure([-outputs]).low) is not None and low > exam.chance:
                found.add(frozenset((teacher, pupil)))
                yield teacher, pupil


def _has_an_order(task: Task, rows: np.ndarray) -> bool:
    """Whether these rows of one source call any image better than another."""
    return bool(np.ptp(task.target[task.entries_of(rows)]))
