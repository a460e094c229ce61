"""Sorting, filtering and searching the files."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from curation_pipeline.app.models import Models
from curation_pipeline.app.requests import ImageId, Named
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.arrays import Column

_MOST_OFFERED = 40


class Filter(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    column: str
    test: Literal["is", "is not", "contains", "at least", "at most", "is empty", "is not empty"]
    value: str = ""


class Query(Named):
    """A search by `words`, or for images `like` one, keeps the `top` most alike, in that order."""

    sort: str | None = None
    descending: bool = True
    filters: tuple[Filter, ...] = ()
    name: str = ""
    words: str = ""
    like: ImageId | None = None
    top: int = Field(100, ge=1)


@lru_cache(2)  # so that turning a page costs nothing
def found_files(scene: AspectSnapshot, models: Models, query: Query) -> np.ndarray:
    """The files that pass, in order. Those without a value come last."""
    wanted = np.ones(len(scene.ground.results.files), bool)
    by_name = [Filter(column="path", test="contains", value=query.name)] if query.name else []
    for own in (*query.filters, *by_name):
        wanted &= _passes(scene.column(own.column), own)
    if query.words or query.like:
        order = _order(closeness := _closeness(scene, models, query), descending=True)
        return order[(wanted & _true(closeness.is_valid()))[order]][: query.top]
    order = _order(scene.column(query.sort or "path"), descending=query.descending and query.sort is not None)
    return order[wanted[order]]


def _closeness(scene: AspectSnapshot, models: Models, query: Query) -> pa.Array:
    ground = scene.ground
    if ground.features is None:
        raise Rejected("This search needs embeddings, and none are ready yet.")
    if query.like:
        if (row := ground.row_of_image[ground.results.image_of_file[ground.results.file(query.like)]]) < 0:
            raise Rejected("This image is not embedded yet.")
        return ground.by_file(ground.features.pooled @ ground.features.pooled[row])
    return ground.by_file(ground.features.pooled @ models.texts([query.words])[0])


def _order(column: Column, *, descending: bool) -> np.ndarray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column, ", ")
    return pc.sort_indices(pa.table({"key": column}), [("key", "descending" if descending else "ascending")]).to_numpy()


def kind_of(column: Column) -> str:
    return "list" if pa.types.is_list(column.type) else "text" if pa.types.is_string(column.type) else "number"


def _passes(column: Column, own: Filter) -> np.ndarray:
    kind = kind_of(column)
    if own.test in ("is empty", "is not empty"):
        filled = pc.greater(pc.list_value_length(column), 0) if kind == "list" else column.is_valid()
        return _true(filled) == (own.test == "is not empty")
    values = pc.list_flatten(column) if kind == "list" else column
    if own.test == "contains":
        found = pc.match_substring(values.cast(pa.string()), own.value, ignore_case=True)
    else:
        compare = {"at least": pc.greater_equal, "at most": pc.less_equal}.get(own.test, pc.equal)
        found = compare(values, _number(own) if kind == "number" else own.value)
    passed = _true(found)
    if kind == "list":
        passed = np.isin(np.arange(len(column)), np.asarray(pc.list_parent_indices(column))[passed])
    return passed != (own.test == "is not")


def _number(own: Filter) -> float:
    try:
        return float(own.value)
    except ValueError:
        raise Rejected(f"'{own.column}' holds numbers, and {own.value!r} is not one. Write it as in 3.5.") from None


def _true(flags: Column) -> np.ndarray:
    return np.asarray(flags.fill_null(False))


def describe(column: Column) -> dict[str, Any]:
    """Its kind, and its commonest values with their counts."""
    if (kind := kind_of(column)) == "number":
        return {"kind": kind, "values": []}
    counted = pc.value_counts((pc.list_flatten(column) if kind == "list" else column).drop_null())
    commonest = counted.take(pc.array_sort_indices(counted.field("counts"), "descending")[:_MOST_OFFERED])
    return {"kind": kind, "values": [list(own.values()) for own in commonest.to_pylist()]}


def tiles(scene: AspectSnapshot, files: np.ndarray, more: list[str]) -> list[dict[str, Any]]:
    """What the grid shows of each file."""
    names = [
        name for name in dict.fromkeys(["path", "score", "stars", "liked", "issues", *more]) if name in scene.columns
    ]
    rows = pa.table({name: scene.column(name).take(files) for name in names}).to_pylist()
    ids = scene.ground.results.files["image_id"].take(files).to_pylist()
    return [{"id": image, "values": row} for image, row in zip(ids, rows, strict=True)]
