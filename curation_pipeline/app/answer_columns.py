"""What raters have said in the app, as columns to sort and filter the grid by."""

from functools import partial

import pyarrow as pa

from curation_pipeline.app.columns import LazyColumns, values_by_file
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.reviewed_answers import AnswersByWay
from curation_pipeline.feedback.arrays import Column

_COLUMN_OF_WAY = {"stars": "stars", "likes": "liked", "classes": "your class"}


def answer_columns(results: PipelineResults, answers: AnswersByWay) -> LazyColumns:
    """Returns a column for each way of labelling single images that has answers."""
    return {
        name: partial(_answers_by_file, results, answers, way)
        for way, name in _COLUMN_OF_WAY.items()
        if answers.get(way)
    }


def _answers_by_file(results: PipelineResults, answers: AnswersByWay, way: str) -> Column:
    """Returns for each file the latest class that was given to it, or the mean of its stars or likes."""
    newest_first = answers[way][::-1]
    image_ids = pa.array([answer.images[0] for answer in newest_first])
    if way == "classes":
        classes = pa.array([answer.label.text for answer in newest_first])
        return values_by_file(results, image_ids, classes, "first")
    ratings = pa.array([answer.label.target[0] for answer in newest_first])
    return values_by_file(results, image_ids, ratings, "mean")
