"""Finding which of a task's rating sources share a scale, from their ratings and their settings.

A *task* holds the judgements that one model, its *head*, learns from. A *source* is one origin of those, such as a
file, and `feedback` has each source's settings from the project file. The *head's own* scale, number 0, is the one on
which it predicts: that of the first ratings that it is trained on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.entries import find_entry
from curation_pipeline.feedback.rating_scales import RatingSet, find_anchor, find_ranges, find_scales
from curation_pipeline.reward.arrays.indexing import mask_of
from curation_pipeline.reward.scales.ends import scale_ends_of
from curation_pipeline.reward.tasks.task import Task


def with_scales_matched(task: Task, feedback: Sequence[FeedbackSettings]) -> Task:
    """Returns the task with each rating source's `scale_name`, `first_of_range` and `anchor` set.

    Sources that turn out to be on one scale all take the `scale_name` of the first. `first_of_range` is the index of
    the first source with the same range of ratings. Another scale than the head's own may get an `anchor` if its range
    is stated: a linear map that matches its ends with those of the head's own. A task with fewer than two rating
    sources is returned as it is.
    """
    if sum(source.kind.has_scale for source in task.sources) < 2:
        return task
    ratings_by_source = _ratings_by_source(task, feedback)
    # Below, a position counts among these rating sources, and an index among all the task's sources.
    source_indices = list(ratings_by_source)
    rating_sets = list(ratings_by_source.values())
    first_on_scale = find_scales(rating_sets)
    first_of_range = find_ranges(rating_sets)

    all_on_scale: dict[int, RatingSet] = {}  # by the position of the scale's first source
    for first, ratings in zip(first_on_scale, rating_sets, strict=True):
        all_on_scale[first] = all_on_scale[first].merged_with(ratings) if first in all_on_scale else ratings

    def is_on_heads_scale(position: int) -> bool:
        return task.scales.numbers[source_indices[position]] == 0

    sources = list(task.sources)
    for position, index in enumerate(source_indices):
        first = first_on_scale[position]
        first_source = task.sources[source_indices[first]]
        # Scores of classes are no ends: the worst class need not be the worst rating.
        has_range = find_entry(feedback, task.aspect, first_source.name, first_source.kind.name).range is not None
        may_anchor = has_range and is_on_heads_scale(0) and not is_on_heads_scale(first)
        sources[index] = replace(
            sources[index],
            scale_name=first_source.scale_name,
            first_of_range=source_indices[first_of_range[position]],
            anchor=find_anchor(all_on_scale[0], all_on_scale[first]) if may_anchor else None,
        )
    return replace(task, sources=sources)


def _ratings_by_source(task: Task, feedback: Sequence[FeedbackSettings]) -> dict[int, RatingSet]:
    """Returns the ratings of each source that rates single images, by its index in `task.sources`.

    They are its training ratings, without outliers. A source that has none gives its held-out ratings, and comes last.
    """
    is_training = mask_of(task.train, len(task.source))
    training: dict[int, RatingSet] = {}
    held_out: dict[int, RatingSet] = {}
    for index, source in enumerate(task.sources):
        rows = task.without_outliers(np.flatnonzero(task.source == index))
        if not (source.kind.has_scale and len(rows) and (task.sizes[rows] == 1).all()):
            continue
        training_rows = rows[is_training[rows]]
        entries = task.offsets[training_rows if len(training_rows) else rows]
        settings = find_entry(feedback, task.aspect, source.name, source.kind.name)
        is_negated = settings.lower_is_better and not settings.range
        ratings = RatingSet(
            task.item[entries],
            task.target[entries, 0],
            stated_ends=scale_ends_of(source.stated_ratings),
            stated_scale=source.scale_name if settings.scale else None,
            unit=f"-{source.kind.name}" if is_negated else source.kind.name,
        )
        if len(training_rows):
            training[index] = ratings
        else:
            held_out[index] = ratings
    return training | held_out
