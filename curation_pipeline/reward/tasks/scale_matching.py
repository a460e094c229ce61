"""Puts a task's rating sources on the scales that their ratings and their feedback entries show."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.entries import find_entry
from curation_pipeline.feedback.rating_scales import RatingSet, find_anchor, find_ranges, find_scales
from curation_pipeline.reward.arrays.indexing import mask_of
from curation_pipeline.reward.scales.ends import scale_ends_of
from curation_pipeline.reward.tasks.task import Task


def with_scales_matched(task: Task, feedback: Sequence[FeedbackSettings]) -> Task:
    """Returns the task with each rating source's `link`, `first_of_range` and `anchor` set."""
    if sum(source.kind.has_scale for source in task.sources) < 2:
        return task
    numbers, sets = _ratings_by_source(task, feedback)
    scales = find_scales(sets)
    by_scale = {
        first: reduce(
            RatingSet.merged_with, [ratings for ratings, scale in zip(sets, scales, strict=True) if scale == first]
        )
        for first in set(scales)
    }
    sources = list(task.sources)
    for number, scale, first_of_range in zip(numbers, scales, find_ranges(sets), strict=True):
        first = task.sources[numbers[scale]]
        sets_the_score = task.scales.numbers[numbers[scale]] == 0
        # Scores of classes are no ends: the worst class need not be the worst rating.
        has_range = find_entry(feedback, task.aspect, first.name, first.kind.name).range is not None
        may_anchor = has_range and not sets_the_score and task.scales.numbers[numbers[0]] == 0
        sources[number] = replace(
            sources[number],
            scale_name=first.scale_name,
            first_of_range=numbers[first_of_range],
            anchor=find_anchor(by_scale[0], by_scale[scale]) if may_anchor else None,
        )
    return replace(task, sources=sources)


def _ratings_by_source(task: Task, feedback: Sequence[FeedbackSettings]) -> tuple[list[int], list[RatingSet]]:
    """Returns the numbers of the sources that rate single images, those that train first, and each one's ratings.

    Held-out ratings count only for a source that has no others.
    """
    is_trained = mask_of(task.train, len(task.source))
    trained: dict[int, RatingSet] = {}
    held_out: dict[int, RatingSet] = {}
    for number, source in enumerate(task.sources):
        rows = task.without_outliers(np.flatnonzero(task.source == number))
        if not (source.kind.has_scale and len(rows) and (task.sizes[rows] == 1).all()):
            continue
        trains = is_trained[rows].any()
        entries = task.offsets[rows[is_trained[rows]] if trains else rows]
        entry = find_entry(feedback, task.aspect, source.name, source.kind.name)
        is_negated = entry.lower_is_better and not entry.range
        (trained if trains else held_out)[number] = RatingSet(
            task.item[entries],
            task.target[entries, 0],
            stated_ends=scale_ends_of(source.stated_ratings),
            stated_scale=source.scale_name if entry.scale else None,
            unit=f"-{source.kind.name}" if is_negated else source.kind.name,
        )
    return [*trained, *held_out], [*trained.values(), *held_out.values()]
