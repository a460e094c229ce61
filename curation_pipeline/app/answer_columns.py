"""What raters have said in the app, as columns to sort and filter the grid by."""

from collections.abc import Sequence
from functools import lru_cache, partial

import pyarrow as pa

from curation_pipeline.app.answers import Answer
from curation_pipeline.app.columns import LazyColumns, values_by_file
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.reviewed_answers import AnswersByWay
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.picks import picks_stamp, read_picks

_COLUMN_OF_WAY = {"stars": "stars", "likes": "liked", "classes": "your class"}


def answer_columns(results: PipelineResults, answers: AnswersByWay) -> LazyColumns:
    """Returns the column `stars`, and one for likes and for classes if there are such answers.

    Where several raters have given stars, each also gets a column such as `stars by ann`.
    """
    columns: LazyColumns = {
        name: partial(_answers_by_file, results, answers.get(way, ()), way)
        for way, name in _COLUMN_OF_WAY.items()
        if answers.get(way) or way == "stars"
    }
    stars_by_rater: dict[str | None, list[Answer]] = {}
    for answer in answers.get("stars", ()):
        stars_by_rater.setdefault(answer.rater, []).append(answer)
    if len(stars_by_rater) > 1:
        for rater in filter(None, stars_by_rater):
            columns[f"stars by {rater}"] = partial(_answers_by_file, results, stars_by_rater[rater], "stars")
    return columns


def flag_column(results: PipelineResults) -> Column:
    """Returns "pick", "reject" or null for each file, as the flags are on disk at this moment."""
    return _flags_by_file(results, picks_stamp(results.config))


@lru_cache(maxsize=1)
def _flags_by_file(results: PipelineResults, stamp: str) -> Column:
    """Reads the flags. `stamp` only tells the cache when to read them again."""
    picks = read_picks(results.config)
    return values_by_file(results, pa.array(picks.keys(), pa.string()), pa.array(picks.values(), pa.string()), "first")


def _answers_by_file(results: PipelineResults, answers: Sequence[Answer], way: str) -> Column:
    """Returns for each file the latest class that was given to it, or the mean of its stars or likes."""
    newest_first = answers[::-1]
    image_ids = pa.array([answer.images[0] for answer in newest_first], pa.string())
    if way == "classes":
        classes = pa.array([answer.label.text for answer in newest_first])
        return values_by_file(results, image_ids, classes, "first")
    ratings = pa.array([answer.label.target[0] for answer in newest_first], pa.float64())
    return values_by_file(results, image_ids, ratings, "mean")
