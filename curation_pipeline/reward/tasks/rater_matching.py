"""Putting the ratings of the app's raters on one scale, where one of them is clearly harsher or milder than another.

A *task* holds the judgements, or *rows*, that one model learns from, and a *source* is one origin of them. The app
keeps the stars of all its raters in one source.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.rating_scales import RatingSet, find_scales
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.scales.ends import scale_ends_of
from curation_pipeline.reward.tasks.task import Task


def with_raters_matched(task: Task, read_raters: Callable[[], pa.ChunkedArray]) -> Task:
    """Returns the task with each of the app's raters on the scale of the one with the most training ratings.

    A rater's numbers are taken to mean the same as that one's, unless the images that both have rated show otherwise.
    They are then moved and stretched to that one's mean and spread.

    Args:
        read_raters: Gives the column `rater` of the table `judgements`. It is called only for ratings from the app.
    """
    rating_sources = [index for index, source in enumerate(task.sources) if source.from_app and source.kind.has_scale]
    if not rating_sources:
        return task
    rater_of_row = factorise(read_raters().take(task.table_rows))[0]
    target = task.target.copy()
    for source in rating_sources:
        training_rows = task.train[task.source[task.train] == source]
        raters, rating_counts = np.unique(rater_of_row[training_rows], return_counts=True)
        raters = raters[np.argsort(-rating_counts, kind="stable")]
        ends = scale_ends_of(task.sources[source].stated_ratings)
        rating_sets = []
        for rater in raters:
            entries = task.offsets[training_rows[rater_of_row[training_rows] == rater]]
            rating_sets.append(RatingSet(task.item[entries], task.target[entries, 0], ends))

        scale_of_rater = np.array(find_scales(rating_sets), int)
        for scale in np.unique(scale_of_rater[scale_of_rater > 0]):
            wanted = _ratings_on(0, rating_sets, scale_of_rater)
            given = _ratings_on(scale, rating_sets, scale_of_rater)
            is_on_scale = (task.source == source) & np.isin(rater_of_row, raters[scale_of_rater == scale])
            entries = task.offsets[:-1][is_on_scale]
            stretch = wanted.std() / given.std() if np.ptp(given) and np.ptp(wanted) else 1.0
            matched = wanted.mean() + stretch * (target[entries] - given.mean())
            target[entries] = matched.clip(*ends) if ends else matched
    return replace(task, target=target)


def _ratings_on(scale: int, rating_sets: list[RatingSet], scale_of_set: np.ndarray) -> np.ndarray:
    """Returns all ratings of the sets that are on this scale."""
    return np.concatenate([rating_sets[position].value for position in np.flatnonzero(scale_of_set == scale)])
