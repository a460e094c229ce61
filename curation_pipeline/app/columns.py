"""What the pipeline's last run knows of each file, as columns to sort and filter the grid by.

A column has a value for each row of `PipelineResults.files`. It is worked out when it is first asked for, so columns
are passed around as functions that return them. An *aspect* is what is judged, such as quality, and the current one is
that which the user has open. A *judgement* is one label of one or more images, and its *source* is the file that it was
read from.
"""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE, SCORE_MEANS_WORTH
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES

LazyColumns = dict[str, Callable[[], Column]]  # by the name that the user sees
Aggregate = Literal["first", "mean", "max"]

SCORE = "score"
PREDICTED_CLASS = "predicted class"  # these two are always the model's
_FILE_COLUMNS = ("path", "source", "width", "height")
_ISSUE_COLUMNS = ("issues", "cluster", "sharpness", "contrast", "highlights", "shadows", "clipped", "isolation")


def stored_columns(results: PipelineResults, aspect: str) -> LazyColumns:
    """Returns the columns that come from the pipeline's outputs. Those of other aspects are named "aspect: column"."""
    columns: LazyColumns = {name: partial(results.files.column, name) for name in _FILE_COLUMNS}
    if _has_values(results.prompts):
        columns["prompt"] = lambda: results.prompts
    issues = results.table("image_issues")
    if issues is not None:
        for name in _ISSUE_COLUMNS:
            columns[name] = partial(values_by_file, results, issues["image_id"], issues[name], "first")
    columns |= _checkpoint_columns(results, aspect)
    columns |= _feedback_columns(results, aspect)
    for name, column in _columns_of_users_tables(results).items():
        columns.setdefault(f"{name} in your table" if name in (SCORE, PREDICTED_CLASS) else name, column)
    return {name: cache(column) for name, column in columns.items()}


def values_by_file(results: PipelineResults, image_ids: Column, values: Column, aggregate: Aggregate) -> Column:
    """Returns for each file the first, the mean or the highest of its image's values, or null if the image has none.

    `image_ids` and `values` are of one length, and may name an image any number of times.
    """
    if aggregate != "first":
        table = pa.table({"image_id": image_ids, "value": values})
        by_image = table.group_by("image_id").aggregate([("value", aggregate)])
        image_ids = by_image["image_id"]
        values = by_image[f"value_{aggregate}"]
    return values.take(pc.index_in(results.files["image_id"], image_ids))


def _judgement_values_by_file(
    results: PipelineResults, judgements: pa.Table, column: str, aggregate: Aggregate
) -> Column:
    """Returns for each file the first, mean or highest value in a column, over the judgements that show its image."""
    image_ids = pc.list_flatten(judgements["image_ids"])
    values = judgements[column].take(pc.list_parent_indices(judgements["image_ids"]))
    return values_by_file(results, image_ids, values, aggregate)


def _has_values(column: Column) -> bool:
    return column.null_count < len(column)


def _column_name(name: str, its_aspect: str, current_aspect: str) -> str:
    """Returns the name as it is for a column of the current aspect, and otherwise as "aspect: name"."""
    return name if its_aspect == current_aspect else f"{its_aspect}: {name}"


def _checkpoint_columns(results: PipelineResults, current_aspect: str) -> LazyColumns:
    """Returns columns of the checkpoint's score and predicted class for every aspect, and none before it has scored.

    The current aspect also gets `novelty`: how unlike the training images each image is.
    """
    all_scores = results.table("image_scores")
    if all_scores is None:
        return {}
    meaning_by_aspect = results.outputs["image_scores"].metadata.get("meanings", {})
    columns: LazyColumns = {}
    for aspect in all_scores["aspect"].unique().to_pylist():
        scores = all_scores.filter(pc.field("aspect") == aspect)
        by_file = partial(values_by_file, results, scores["image_id"])
        meaning = meaning_by_aspect.get(aspect, SCORE_MEANS_WORTH)
        if meaning != SCORE_MEANS_WORTH:  # such as the confidence in a class, which does not say how good an image is
            score_name = f"{aspect}: {meaning}"
        else:
            score_name = _column_name(SCORE, aspect, current_aspect)
        columns[score_name] = partial(by_file, scores["score"], "mean")
        if aspect == current_aspect and "novelty" in scores.column_names and _has_values(scores["novelty"]):
            columns["novelty"] = partial(by_file, scores["novelty"], "first")
        if _has_values(scores["class"]):
            columns[_column_name(PREDICTED_CLASS, aspect, current_aspect)] = partial(by_file, scores["class"], "first")
    return columns


def _feedback_columns(results: PipelineResults, aspect: str) -> LazyColumns:
    """Returns columns of each image's split and its labels, and for this aspect its `loss` and `consensus`.

    The loss is the highest among the image's judgements, and says how wrong the model is about them. The consensus is
    the estimate of what many raters would say.
    """
    if not results.judgements:
        return {}
    judgements = results.judgements.table(["aspect", "status", "source", "kind", "image_ids", "label", "split"])
    judgements = judgements.filter(pc.field("status") == OK)
    columns: LazyColumns = {"split": partial(_judgement_values_by_file, results, judgements, "split", "first")}
    columns |= _label_columns(results, judgements, aspect)

    all_losses = results.table("sample_losses")
    if all_losses is not None:
        losses = all_losses.filter(pc.field("aspect") == aspect)
        if len(losses):
            columns["loss"] = partial(_judgement_values_by_file, results, losses, "loss", "max")
    consensus = results.consensus().filter(pc.field("aspect") == aspect)
    if len(consensus):
        columns["consensus"] = partial(values_by_file, results, consensus["image_id"], consensus["consensus"], "mean")
    return columns


def _label_columns(results: PipelineResults, judgements: pa.Table, current_aspect: str) -> LazyColumns:
    """Returns a column for each of the user's files of ratings or classes: the mean rating, or the first class.

    An aspect's largest file gets the plain name "label" or "class", and the others add their own name to it. The files
    of answers that the app wrote get none.
    """
    app_sources = results.app_sources.to_pylist()
    origins = judgements.group_by(["aspect", "source", "kind"]).aggregate([([], "count_all")])
    columns: LazyColumns = {}
    for origin in origins.sort_by([("count_all", "descending")]).to_pylist():
        if origin["source"] in app_sources or origin["kind"] not in KINDS:
            continue
        kind = KINDS[origin["kind"]]
        if not kind.has_scale and kind.head != CLASSES:
            continue
        rows = judgements.filter(
            (pc.field("aspect") == origin["aspect"])
            & (pc.field("source") == origin["source"])
            & (pc.field("kind") == kind.name)
        )
        name = _column_name("label" if kind.has_scale else "class", origin["aspect"], current_aspect)
        if name in columns:
            name = f"{name} in {origin['source']}"
        if kind.has_scale:
            rows = rows.append_column("rating", rows["label"].cast(pa.float64()))
            columns[name] = partial(_judgement_values_by_file, results, rows, "rating", "mean")
        else:
            columns[name] = partial(_judgement_values_by_file, results, rows, "label", "first")
    return columns


def _columns_of_users_tables(results: PipelineResults) -> LazyColumns:
    """Returns the user's own columns: those of Parquet and tar rows, and of feedback records about a single image.

    They are stored as a JSON object for each row, under `fields`. Each source's first row says which columns it has.
    """
    columns: LazyColumns = {}
    for table in (_container_rows(results), _single_image_records(results)):
        if table is None:
            continue
        first_rows = pc.index_in(table["source"].unique(), table["source"])
        for fields in table["fields"].take(first_rows).to_pylist():
            for name, value in json.loads(fields).items():
                if not isinstance(value, dict | list):
                    columns[name] = partial(_field_by_file, results, table, name)
    return columns


def _container_rows(results: PipelineResults) -> pa.Table | None:
    """Returns the `source`, `image_id` and `fields` of the images that lie in Parquet or tar files."""
    raw_images = results.outputs.get("raw_images")
    if not raw_images:
        return None
    row_key = ["source", "file", "row"]
    rows = raw_images.table(CONTAINER_ROWS_TABLE).filter(pc.field("fields").is_valid())
    files = results.files.select([*row_key, "image_id"])
    return rows.select([*row_key, "fields"]).join(files, row_key, join_type="inner")


def _single_image_records(results: PipelineResults) -> pa.Table | None:
    """Returns the `source`, `image_id` and `fields` of the records in the user's label files that have one image."""
    if not results.judgements:
        return None
    table = results.judgements.table(["source", "image_ids"])
    has_one_image = pc.equal(pc.list_value_length(table["image_ids"]), 1)
    is_from_label_file = pc.invert(pc.is_in(table["source"], results.app_sources))
    is_wanted = pc.and_(has_one_image, is_from_label_file)
    if not pc.any(is_wanted).as_py():
        return None
    table = table.append_column("fields", results.judgements.detail("fields")).filter(is_wanted)
    return table.append_column("image_id", pc.list_flatten(table["image_ids"]))


def _field_by_file(results: PipelineResults, table: pa.Table, name: str) -> Column:
    """Returns the user's column `name` for each file: the mean if all its values are numbers, else the first.

    `table` has an `image_id`, and under `fields` a JSON object that may have the key `name`.
    """
    values = (json.loads(fields).get(name) for fields in table["fields"].to_pylist())
    texts = pa.array([None if value in (None, "") else str(value) for value in values], pa.string())
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return values_by_file(results, table["image_id"], texts, "first")
    finite_numbers = pc.if_else(pc.is_finite(numbers), numbers, None)
    return values_by_file(results, table["image_id"], finite_numbers, "mean")
