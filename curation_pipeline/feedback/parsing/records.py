"""What one file's records say, before their images are looked for."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.arrays import (
    Column,
    as_array,
    concat_texts,
    factorise,
    is_null,
    iter_values,
    list_array,
    offsets_from_sizes,
)
from curation_pipeline.feedback.cells import Cells, detect_decimal_mark
from curation_pipeline.feedback.entries import loss_name
from curation_pipeline.feedback.formats.base import OCCASION, Format
from curation_pipeline.feedback.judgements import DETAILS_SCHEMA, OTHER_ANSWERS
from curation_pipeline.feedback.kinds.base import Kind, ReadContext
from curation_pipeline.feedback.kinds.pair import Pair
from curation_pipeline.feedback.names.lookup import ImageFinder, KnownImage, name_key
from curation_pipeline.feedback.parsing.repeats import OCCASION_TYPES
from curation_pipeline.feedback.parsing.roles import (
    PROBLEM_TYPES,
    Question,
    Roles,
    RolesByColumn,
    RolesByRow,
    problem_of,
)
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.column_rows import ColumnRows, factorise_cells
from curation_pipeline.feedback.splits.assignment import TEST, TRAIN
from curation_pipeline.feedback.splits.names import split_from_cell
from curation_pipeline.images.scan_records import ATTACHMENT_KEY

_LABEL_TYPES = {"label": pa.string(), "target": pa.list_(pa.float64()), "attachment": pa.large_binary()}
# A record's columns are filled as far as it was read, which is up to its first problem.
PARSED_SCHEMA = pa.schema(
    {
        "row": pa.int64(),  # within the file
        "where": pa.string(),
        "fields": pa.large_string(),
        "prompt": pa.string(),
        "rater": pa.string(),
        "names": pa.list_(pa.string()),  # see `name_key`; null if the record failed before it named its images
        **_LABEL_TYPES,
        OTHER_ANSWERS: DETAILS_SCHEMA.field(OTHER_ANSWERS).type,
        "weight": pa.float64(),
        "has_group": pa.bool_(),  # whether reading got as far as the group, given or not
        "group": pa.string(),
        "split": pa.string(),
        **OCCASION_TYPES,
        **PROBLEM_TYPES,
    }
)
# These methods only return the cells of some roles, so whole columns can stand in for calling them.
_IMAGE_ROLES: dict[Any, tuple[str, ...]] = {Kind.images: ("image",), Pair.images: ("image_a", "image_b")}


class Parsed(NamedTuple):
    """`saw_images` says whether the labels were fitted to their images, and so depend on them."""

    table: pa.Table
    kind: str = ""
    compares: bool = False
    saw_images: bool = False


def inherits(own: object, base: type, *methods: str) -> bool:
    """Whether an object leaves these methods as the base class defines them."""
    return all(getattr(getattr(own, name), "__func__", None) is getattr(base, name) for name in methods)


def parse(table: Table, kept: np.ndarray, format: Format, context: ReadContext, names: ImageFinder) -> Parsed:
    """`kept` holds the positions of the rows to read."""
    if not table.rows and not table.columns:
        return Parsed(PARSED_SCHEMA.empty_table())
    table = format.prepare(table)
    kind, columns = format.bind(table)
    loss_name(kind, format.settings)
    by_column = inherits(format, Format, "convert") and inherits(kind, Kind, "assemble")
    start = _start_by_column if by_column and isinstance(table.rows, ColumnRows) else _start_by_row
    roles, known = start(table, kept, format, kind, columns)
    known["where"] = concat_texts(f"{table.name}, ", known["where"])
    saw_images = not inherits(kind, Kind, "fit_to_images")
    reading = _Reading(roles, known)
    reading.read_names(kind)
    reading.read_labels(kind, context, names if saw_images else None)
    reading.read_the_rest(evaluates_only=format.settings.ratio == 0)
    return Parsed(pa.table(known).select(PARSED_SCHEMA.names).cast(PARSED_SCHEMA), kind.name, kind.compares, saw_images)


def _number_columns(kind: Kind, columns: Mapping[str, str]) -> list[str]:
    return [columns[role] for role in (*kind.number_roles, "weight") if role in columns]


def _start_by_column(
    table: Table, kept: np.ndarray, format: Format, kind: Kind, columns: Mapping[str, str]
) -> tuple[Roles, dict[str, Column]]:
    assert isinstance(table.rows, ColumnRows)
    rows = table.rows if len(kept) == len(table.rows) else table.rows.take(kept)
    texts = (rows.cells[name] for name in _number_columns(kind, columns) if rows.cells[name].type == pa.string())
    mark = detect_decimal_mark(
        (cell for column in texts for cell in iter_values(factorise_cells(column)[1])), table.delimiter
    )
    fields = rows.as_json([name for name in rows.cells.column_names if name != "record"])
    known = {"row": pa.array(kept), "where": rows.where, "fields": fields, "problem": rows.problems}
    roles = RolesByColumn({role: rows.cells[name] for role, name in columns.items()}, len(rows), mark)
    return roles, known | {"unlabelled": pa.nulls(len(rows), pa.bool_())}


def _start_by_row(
    table: Table, kept: np.ndarray, format: Format, kind: Kind, columns: Mapping[str, str]
) -> tuple[Roles, dict[str, Column]]:
    listed, numeric = list(table.rows), _number_columns(kind, columns)
    rows = [listed[position] for position in kept]
    mark = detect_decimal_mark((row.values.get(column) for row in rows for column in numeric), table.delimiter)
    by_role = [{} if row.problem else {r: row.values.get(c) for r, c in columns.items()} for row in rows]
    records: list[Mapping[str, Any]] = []
    known: dict[str, list[Any]] = {name: [] for name in ("row", "where", "fields", *PROBLEM_TYPES)}
    for index, values in kind.assemble(by_role):
        row = rows[index]
        found = {"row": kept[index], "where": str(row.where), "fields": _json(row.values)}
        try:
            if row.problem:
                raise Rejected(row.problem)
            records.append(format.convert(Cells(values, mark)))
        except Rejected as problem:
            records.append({})
            found |= problem_of(problem)
        for name, column in known.items():
            column.append(found.get(name))
    return RolesByRow(records, mark), {
        name: pa.array(own, PARSED_SCHEMA.field(name).type) for name, own in known.items()
    }


def _json(values: Mapping[str, Any]) -> str:
    ours = ("record", OCCASION)
    kept = {k: v for k, v in values.items() if k not in ours and not (isinstance(v, dict) and ATTACHMENT_KEY in v)}
    return json.dumps(kept, default=str)


class _Reading:
    """Adds columns to `known` step by step. A record takes part in the steps up to its first problem."""

    def __init__(self, roles: Roles, known: dict[str, Column]) -> None:
        self._roles, self._known = roles, known

    def read_names(self, kind: Kind) -> None:
        for role in ("prompt", "rater"):
            self._known[role] = self._texts(role, lambda cells, role=role: cells.optional_text(role))
        image_roles = _IMAGE_ROLES.get(getattr(kind.images, "__func__", None))
        if image_roles is None:
            self._add(lambda cells: {"names": [name_key(value) for value in kind.images(cells)]}, "names")
            return
        keys = [self._texts(role, lambda cells, role=role: name_key(cells.raw(role))) for role in image_roles]
        named, count = self._sound, self._roles.count
        entries = (np.flatnonzero(named)[:, None] + count * np.arange(len(keys))).ravel()
        lists = list_array(
            offsets_from_sizes(named * len(keys)), pa.concat_arrays([as_array(key) for key in keys]).take(entries)
        )
        self._known["names"] = lists if named.all() else pc.if_else(named, lists, None)

    def read_labels(self, kind: Kind, context: ReadContext, names: ImageFinder | None) -> None:
        """With `names`, each label is also fitted to its images."""
        images = {} if names is None else _known_images(self._known["names"], context.folder, names)

        def read(cells: Cells) -> dict[str, Any]:
            label = kind.label(cells, context)
            found = {"label": label.text, "target": label.target}
            if names is not None:
                keys = [name_key(value) for value in kind.images(cells)]
                if not all(key in images for key in keys):
                    return found  # matching the record to its images will reject it
                try:
                    label = kind.fit_to_images(label, [images[key] for key in keys])
                except Rejected as problem:
                    return found | problem_of(problem)
            return found | {"label": label.text, "attachment": label.attachment}

        self._add(read, *_LABEL_TYPES)

    def read_the_rest(self, *, evaluates_only: bool) -> None:
        def split(cells: Cells) -> dict[str, Any]:
            named = split_from_cell(cells.text("split")) if cells.has("split") else None
            return {"split": TEST if evaluates_only and named in (None, TRAIN) else named}

        def from_format(cells: Cells) -> dict[str, Any]:
            occasion = dict(zip(OCCASION_TYPES, cells.values.get(OCCASION) or (), strict=False))
            return {OTHER_ANSWERS: cells.values.get(OTHER_ANSWERS), **occasion}

        self._add(from_format, OTHER_ANSWERS, *OCCASION_TYPES)
        self._add(lambda cells: {"weight": cells.weight()}, "weight")
        self._known["has_group"] = pa.array(self._sound)
        self._known["group"] = self._texts("group", lambda cells: cells.optional_text("group"))
        self._add(split, "split")

    @property
    def _sound(self) -> np.ndarray:
        return is_null(self._known["problem"])

    def _add(self, question: Question, *names: str) -> None:
        answers = self._ask(question, {name: PARSED_SCHEMA.field(name).type for name in names}, self._sound)
        self._known.update({name: answers[name] for name in names})

    def _texts(self, role: str, read: Callable[..., str | None]) -> Column:
        """`read` must give a clean text as it is, since it is asked only about the other cells."""
        sound = self._sound
        clean = pc.if_else(sound, self._roles.clean_texts(role), None)
        answers = self._ask(lambda cells: {"text": read(cells)}, {"text": pa.string()}, sound & is_null(clean))
        return pc.coalesce(clean, answers["text"])

    def _ask(self, question: Question, types: Mapping[str, pa.DataType], wanted: np.ndarray) -> pa.Table:
        answers = self._roles.ask(question, types, wanted)
        if answers["problem"].null_count < len(answers):
            self._known |= {name: pc.coalesce(answers[name], self._known[name]) for name in PROBLEM_TYPES}
        return answers


def named_images(lists: Column, folder: str, names: ImageFinder) -> tuple[pa.Array, pa.Table]:
    """Returns the distinct keys in a column of `names`, and the image of each."""
    keys = factorise(pc.list_flatten(lists))[1]
    return keys, names.describe(names.find(keys, pa.repeat(folder, len(keys))))


def _known_images(lists: Column, folder: str, names: ImageFinder) -> dict[str, KnownImage]:
    keys, table = named_images(lists, folder, names)
    images = map(KnownImage, *map(iter_values, table.columns))
    return {key: image for key, image in zip(iter_values(keys), images, strict=True) if image.status is not None}
