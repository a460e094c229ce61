"""Facts and warnings about whole feedback sources, which go into the metadata of `review_queue` and on to the report.

A *task* holds the judgements that one head learns from, and a *learner* is a task with its features.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.review.directions import opposite_sources
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.tasks.task import Task


def source_notes(judgements: Judgements, learners: Sequence[Learner], is_outlier: np.ndarray) -> dict[str, Any]:
    """Returns the notes by their key in the metadata.

    `is_outlier` [rows of `judgements`] marks the *wild* ratings: those far off their scale, such as 999 among stars.
    """
    tasks = [learner.task for learner in learners]
    return {
        "all_alike": [task.sources[0].name for task in tasks if _has_one_label_throughout(task)],
        "rating_scales": [scale for task in tasks for scale in _rating_scales(task)],
        "wild_values": _describe_outliers(judgements, is_outlier),
        "opposite_sources": [warning for learner in learners for warning in _opposite_source_warnings(learner)],
    }


def _has_one_label_throughout(task: Task) -> bool:
    """Returns whether the task has one source, of ratings or classes, whose several training labels are all equal."""
    if len(task.sources) != 1 or len(task.train) <= 1:
        return False
    if not (task.classes or task.sources[0].kind.has_scale):
        return False
    return not np.ptp(task.target[task.offsets[task.train]])


def _rating_scales(task: Task) -> list[dict[str, Any]]:
    """Returns for each rating scale the task's `aspect` (what is judged), and the names of the `sources` on it."""
    sources_by_scale: dict[str, list[str]] = {}
    for source in task.sources:
        if source.kind.has_scale:
            sources_by_scale.setdefault(source.scale_name, []).append(source.name)
    return [{"aspect": task.aspect, "sources": names} for names in sources_by_scale.values()]


def _describe_outliers(judgements: Judgements, is_outlier: np.ndarray) -> dict[str, Any]:
    """Returns the number of wild ratings in all splits, with the source, label and path of the first. Empty if none."""
    if not is_outlier.any():
        return {}
    first = int(is_outlier.argmax())
    return {
        "source": judgements["source"][first].as_py(),
        "label": judgements["label"][first].as_py(),
        "count": int(is_outlier.sum()),
        "path": judgements.detail("paths")[first].as_py()[0],
    }


def _opposite_source_warnings(learner: Learner) -> Iterator[str]:
    """Yields a warning, with advice, for each pair of the task's sources that order images in opposite ways."""
    task = learner.task
    if task.head != SCORE:
        return
    for first_index, second_index in opposite_sources(learner):
        first = task.sources[first_index]
        second = task.sources[second_index]
        # Not for subclasses of Rating: classes with scores do not take `lower_is_better`.
        if Rating in (type(first.kind), type(second.kind)):
            advice = "If low ratings are the good ones in one of them, give it 'lower_is_better: true'."
        else:
            advice = "Check which way their answers point."
        yield (
            f"{first.name} and {second.name} run opposite ways for {task.aspect}: what one calls better, "
            f"the other calls worse. {advice}"
        )
