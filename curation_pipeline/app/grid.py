"""The grid of files: searching, filtering and sorting them, and what each tile shows.

A *file* here is an index into `PipelineResults.files`, and a column has a value for each file. A *snapshot* holds the
columns for one aspect (what is judged, such as quality).
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.requests.grid import Filter, GridQuery
from curation_pipeline.app.search import has_every_word, most_alike
from curation_pipeline.app.selection.files import is_spare_version
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.picks import picks_stamp

_MAX_SUGGESTED_VALUES = 40
_COLUMNS_ON_EVERY_TILE = ("path", "score", "stars", "liked", "issues")
_HIDE_NEAR_DUPLICATES = Filter(column="issues", test="is not", value="near_duplicate")
_COMPARISONS = {"at least": pc.greater_equal, "at most": pc.less_equal, "is": pc.equal, "is not": pc.equal}


def matching_files(snapshot: AspectSnapshot, models: CpuModels, query: GridQuery) -> np.ndarray:
    """Returns the files that pass the query's filters, in its order. Those with no value to sort by come last.

    A search by words or by an image returns only the most alike, as `most_alike` describes.
    """
    return _matching_files(snapshot, models, query, picks_stamp(snapshot.results.config))


@lru_cache(2)  # so that turning a page costs nothing
def _matching_files(snapshot: AspectSnapshot, models: CpuModels, query: GridQuery, picks: str) -> np.ndarray:
    """`picks` only tells the cache when the column `flag` has changed, which it does within one snapshot."""
    passes = np.ones(len(snapshot.results.files), bool)
    if query.name:
        passes &= has_every_word(snapshot.column("path"), query.name)
    for column_filter in query.filters:
        if column_filter == _HIDE_NEAR_DUPLICATES:  # every version has that issue, and the best is to stay
            passes &= ~is_spare_version(snapshot)
        else:
            passes &= _passes_filter(snapshot.column(column_filter.column), column_filter)

    if query.words or query.like:
        return most_alike(snapshot.run, models, query, passes)
    descending = query.descending and query.sort is not None
    order = _sort_order(snapshot.column(query.sort or "path"), descending=descending)
    return order[passes[order]]


def tiles_of(snapshot: AspectSnapshot, files: np.ndarray, more_columns: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Returns, for each of the files, its image's `id` and its `values` in the usual columns and in `more_columns`."""
    wanted_columns = dict.fromkeys([*_COLUMNS_ON_EVERY_TILE, *more_columns])
    columns = {name: snapshot.column(name).take(files) for name in wanted_columns if name in snapshot.columns}
    image_ids = snapshot.results.files["image_id"].take(files).to_pylist()
    rows = pa.table(columns).to_pylist()
    return [{"id": image_id, "values": row} for image_id, row in zip(image_ids, rows, strict=True)]


def describe_column(column: Column) -> dict[str, Any]:
    """Returns a column's `kind`, and unless it holds numbers its commonest `values`, each as [value, count]."""
    kind = _kind_of(column)
    if kind == "number":
        return {"kind": kind, "values": []}
    values = pc.list_flatten(column) if kind == "list" else column
    counts = pc.value_counts(values.drop_null())
    commonest_first = pc.array_sort_indices(counts.field("counts"), "descending")
    commonest = counts.take(commonest_first[:_MAX_SUGGESTED_VALUES]).to_pylist()
    return {"kind": kind, "values": [[entry["values"], entry["counts"]] for entry in commonest]}


def _sort_order(column: Column, *, descending: bool) -> np.ndarray:
    """Returns the indices that sort a column, with nulls last. A list sorts as its items joined by commas."""
    if _kind_of(column) == "list":
        column = pc.binary_join(column, ", ")
    direction = "descending" if descending else "ascending"
    return pc.sort_indices(pa.table({"key": column}), [("key", direction)]).to_numpy()


def _kind_of(column: Column) -> Literal["list", "text", "number"]:
    if pa.types.is_list(column.type):
        return "list"
    if pa.types.is_string(column.type):
        return "text"
    return "number"


def _passes_filter(column: Column, column_filter: Filter) -> np.ndarray:
    """Returns [files]: whether each passes. "is not" passes all that "is" does not, so also those with no value."""
    is_list = _kind_of(column) == "list"
    if column_filter.test in ("is empty", "is not empty"):
        has_value = _as_booleans(pc.greater(pc.list_value_length(column), 0) if is_list else column.is_valid())
        return ~has_value if column_filter.test == "is empty" else has_value
    if is_list:
        item_matches = _matches(pc.list_flatten(column), column_filter, are_numbers=False)
        files_with_match = np.asarray(pc.list_parent_indices(column))[item_matches]
        matches = np.isin(np.arange(len(column)), files_with_match)
    else:
        matches = _matches(column, column_filter, are_numbers=_kind_of(column) == "number")
    return ~matches if column_filter.test == "is not" else matches


def _matches(values: Column, column_filter: Filter, *, are_numbers: bool) -> np.ndarray:
    """Returns whether each value contains, equals, or is at least or at most the filter's value, as its test says."""
    if column_filter.test == "contains":
        return _as_booleans(pc.match_substring(values.cast(pa.string()), column_filter.value, ignore_case=True))
    compare = _COMPARISONS[column_filter.test]
    return _as_booleans(compare(values, _value_as_number(column_filter) if are_numbers else column_filter.value))


def _value_as_number(column_filter: Filter) -> float:
    try:
        return float(column_filter.value)
    except ValueError:
        raise Rejected(
            f"'{column_filter.column}' holds numbers, and {column_filter.value!r} is not one. Write it as in 3.5."
        ) from None


def _as_booleans(flags: Column) -> np.ndarray:
    """Returns Arrow booleans as a NumPy array, with False for null."""
    return np.asarray(flags.fill_null(False))
