"""Parses the records of one feedback file: the names of their images, their labels, raters, weights and splits.

A *role* is a value that a record may have, such as `image` or `rating`. The *kind* (rating, pair, ...) reads a label
from those, as text and as a *target* of numbers. The *format* says which column has which role. To *fit* a label to its
images is to check it against them, as a mask is against its image's size. A *key* is an image's name as one text.

A record's first *problem* ends its parsing. It keeps its row, so that it can be listed with that reason.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import Rejected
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
from curation_pipeline.feedback.names.keys import name_key
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.names.search import KnownImage
from curation_pipeline.feedback.parsing.repeats import OCCASION_TYPES
from curation_pipeline.feedback.parsing.roles import (
    PROBLEM_TYPES,
    ColumnRecords,
    RecordReader,
    Records,
    RowRecords,
    problem_columns,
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
        "row": pa.int64(),  # its position within the file
        "where": pa.string(),  # its file and line
        "fields": pa.large_string(),  # all of its cells, as JSON
        "prompt": pa.string(),
        "rater": pa.string(),
        "names": pa.list_(pa.string()),  # of its images, as `name_key` gives them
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
# These `images` methods only return the cells of some roles, so whole columns can stand in for calling them.
_IMAGE_ROLES_BY_METHOD: dict[Any, tuple[str, ...]] = {Kind.images: ("image",), Pair.images: ("image_a", "image_b")}


class ParsedRecords(NamedTuple):
    """The parsed records of one file.

    Attributes:
        table: A row for each, in `PARSED_SCHEMA`.
        kind: The name of their kind of feedback, such as "rating".
        compares: Whether that kind compares images with each other.
        depends_on_images: Whether the labels were fitted to their images, as masks are.
    """

    table: pa.Table
    kind: str = ""
    compares: bool = False
    depends_on_images: bool = False


def parse_records(
    table: Table, rows: np.ndarray, format: Format, context: ReadContext, finder: ImageFinder
) -> ParsedRecords:
    """Parses some rows of a file's table.

    Args:
        table: The file's records.
        rows: The positions of those to parse.
        format: Says the file's kind of feedback, and which column has which role.
        context: What a kind needs to read a label: the file's folder and any map of class names.
        finder: Finds the images, if labels must be fitted to them.
    """
    if not table.rows and not table.columns:
        return ParsedRecords(PARSED_SCHEMA.empty_table())
    table = format.prepare(table)
    kind, column_by_role = format.bind(table)
    loss_name(kind, format.settings)  # raises ConfigError for a loss that this kind does not have

    needs_no_rows = inherits_unchanged(format, Format, "convert") and inherits_unchanged(kind, Kind, "assemble")
    if needs_no_rows and isinstance(table.rows, ColumnRows):
        records, columns = _start_by_column(table, rows, kind, column_by_role)
    else:
        records, columns = _start_by_row(table, rows, format, kind, column_by_role)
    columns["where"] = concat_texts(f"{table.name}, ", columns["where"])

    depends_on_images = not inherits_unchanged(kind, Kind, "fit_to_images")
    steps = _ParsingSteps(records, columns)
    steps.read_prompts_and_raters()
    steps.read_image_names(kind)
    steps.read_labels(kind, context, finder if depends_on_images else None)
    steps.read_optional_roles(never_trains=format.settings.ratio == 0)
    parsed = pa.table(steps.columns).select(PARSED_SCHEMA.names).cast(PARSED_SCHEMA)
    return ParsedRecords(parsed, kind.name, kind.compares, depends_on_images)


def inherits_unchanged(instance: object, base: type, *methods: str) -> bool:
    """Whether an object leaves all of these methods as the base class defines them."""
    return all(getattr(getattr(instance, name), "__func__", None) is getattr(base, name) for name in methods)


def look_up_named_images(names: Column, folder: str, finder: ImageFinder) -> tuple[pa.Array, pa.Table]:
    """Returns the distinct keys in a parsed column `names`, and a table with a row for each one's image.

    The row is null if there is no such image. `folder` is the feedback file's.
    """
    _, keys = factorise(pc.list_flatten(names))
    return keys, finder.describe(finder.find(keys, pa.repeat(folder, len(keys))))


def _start_by_column(
    table: Table, positions: np.ndarray, kind: Kind, column_by_role: Mapping[str, str]
) -> tuple[Records, dict[str, Column]]:
    """Returns the records at `positions` as Arrow columns by role, and the first columns of their parsed table."""
    assert isinstance(table.rows, ColumnRows)
    rows = table.rows if len(positions) == len(table.rows) else table.rows.take(positions)
    number_columns = [rows.cells[name] for name in _number_columns(kind, column_by_role)]
    distinct_texts = (factorise_cells(column)[1] for column in number_columns if column.type == pa.string())
    mark = detect_decimal_mark((text for texts in distinct_texts for text in iter_values(texts)), table.delimiter)
    records = ColumnRecords({role: rows.cells[name] for role, name in column_by_role.items()}, len(rows), mark)
    return records, {
        "row": pa.array(positions),
        "where": rows.where,
        "fields": rows.as_json([name for name in rows.cells.column_names if name != "record"]),
        "problem": rows.problems,
        "unlabelled": pa.nulls(len(rows), pa.bool_()),
    }


def _start_by_row(
    table: Table, positions: np.ndarray, format: Format, kind: Kind, column_by_role: Mapping[str, str]
) -> tuple[Records, dict[str, Column]]:
    """Returns the records at `positions` as mappings by role, and the first columns of their parsed table.

    On the way, the kind may assemble several rows into one record, and the format converts each record.
    """
    all_rows = list(table.rows)
    rows = [all_rows[position] for position in positions]
    number_columns = _number_columns(kind, column_by_role)
    mark = detect_decimal_mark((row.values.get(name) for row in rows for name in number_columns), table.delimiter)

    def cells_by_role(values: Mapping[str, Any]) -> dict[str, Any]:
        return {role: values.get(column) for role, column in column_by_role.items()}

    records: list[Mapping[str, Any]] = []
    columns: dict[str, list[Any]] = {name: [] for name in ("row", "where", "fields", *PROBLEM_TYPES)}
    for index, values in kind.assemble([{} if row.problem else cells_by_role(row.values) for row in rows]):
        row = rows[index]
        parsed_row = {"row": positions[index], "where": str(row.where), "fields": _users_cells_as_json(row.values)}
        try:
            if row.problem:
                raise Rejected(row.problem)
            records.append(format.convert(Cells(values, mark)))
        except Rejected as problem:
            records.append({})
            parsed_row |= problem_columns(problem)
        for name, column in columns.items():
            column.append(parsed_row.get(name))
    arrays = {name: pa.array(column, PARSED_SCHEMA.field(name).type) for name, column in columns.items()}
    return RowRecords(records, mark), arrays


def _number_columns(kind: Kind, column_by_role: Mapping[str, str]) -> list[str]:
    """Returns the names of the file's columns that hold numbers, which show its decimal mark."""
    return [column_by_role[role] for role in (*kind.number_roles, "weight") if role in column_by_role]


def _users_cells_as_json(values: Mapping[str, Any]) -> str:
    """Returns a record as JSON, without the columns that a format added and without the bytes of masks."""
    kept = {}
    for column, cell in values.items():
        is_attachment = isinstance(cell, dict) and ATTACHMENT_KEY in cell
        if column not in ("record", OCCASION) and not is_attachment:
            kept[column] = cell
    return json.dumps(kept, default=str)


class _ParsingSteps:
    """Adds the columns of `PARSED_SCHEMA` to `columns`, step by step. A record takes part up to its first problem."""

    def __init__(self, records: Records, columns: dict[str, Column]) -> None:
        self._records = records
        self.columns = columns

    def read_prompts_and_raters(self) -> None:
        """Adds `prompt` and `rater`."""
        for role in ("prompt", "rater"):
            self.columns[role] = self._read_texts(role, Cells.optional_text)

    def read_image_names(self, kind: Kind) -> None:
        """Adds `names`: the list of each record's images, or null if it fails before it has named them."""
        image_roles = _IMAGE_ROLES_BY_METHOD.get(getattr(kind.images, "__func__", None))
        if image_roles is None:
            self._add_columns(lambda cells: {"names": [name_key(cell) for cell in kind.images(cells)]}, "names")
            return
        keys_by_role = [self._read_texts(role, lambda cells, role: name_key(cells.raw(role))) for role in image_roles]
        has_names = self._has_no_problem
        # The roles' columns are laid end to end, and each record picks its own row from each of them.
        all_keys = pa.concat_arrays([as_array(keys) for keys in keys_by_role])
        role_starts = self._records.count * np.arange(len(image_roles))
        picks = (np.flatnonzero(has_names)[:, None] + role_starts).ravel()
        sizes = np.where(has_names, len(image_roles), 0)
        names = list_array(offsets_from_sizes(sizes), all_keys.take(picks))
        self.columns["names"] = names if has_names.all() else pc.if_else(has_names, names, None)

    def read_labels(self, kind: Kind, context: ReadContext, finder: ImageFinder | None) -> None:
        """Adds `label`, `target` and `attachment`. With a `finder`, each label is also fitted to its images."""
        images = None if finder is None else _images_by_key(self.columns["names"], context.folder, finder)
        self._add_columns(partial(_read_label, kind=kind, context=context, images=images), *_LABEL_TYPES)

    def read_optional_roles(self, *, never_trains: bool) -> None:
        """Adds `weight`, `has_group`, `group`, `split`, and the columns that only some formats fill.

        Those are single raters' answers, and what tells the repeats of an answer. With `never_trains`, a record whose
        split is train or is not stated gets the test split.
        """

        def read_split(cells: Cells) -> dict[str, Any]:
            split = split_from_cell(cells.text("split")) if cells.has("split") else None
            return {"split": TEST if never_trains and split in (None, TRAIN) else split}

        def read_roles_from_format(cells: Cells) -> dict[str, Any]:
            occasion_and_recency = dict(zip(OCCASION_TYPES, cells.values.get(OCCASION) or (), strict=False))
            return {OTHER_ANSWERS: cells.values.get(OTHER_ANSWERS), **occasion_and_recency}

        self._add_columns(read_roles_from_format, OTHER_ANSWERS, *OCCASION_TYPES)
        self._add_columns(lambda cells: {"weight": cells.weight()}, "weight")
        self.columns["has_group"] = pa.array(self._has_no_problem)
        self.columns["group"] = self._read_texts("group", Cells.optional_text)
        self._add_columns(read_split, "split")

    @property
    def _has_no_problem(self) -> np.ndarray:
        return is_null(self.columns["problem"])

    def _add_columns(self, read: RecordReader, *names: str) -> None:
        """Adds these columns, as `read` gives them for each record that has no problem so far."""
        results = self._read_all(read, {name: PARSED_SCHEMA.field(name).type for name in names}, self._has_no_problem)
        self.columns.update({name: results[name] for name in names})

    def _read_texts(self, role: str, read: Callable[[Cells, str], str | None]) -> Column:
        """Returns `read(cells, role)` for each record with no problem. Plain ASCII text may be kept without a call."""
        has_no_problem = self._has_no_problem
        clean_texts = pc.if_else(has_no_problem, self._records.clean_texts(role), None)
        needs_reading = has_no_problem & is_null(clean_texts)
        results = self._read_all(lambda cells: {"text": read(cells, role)}, {"text": pa.string()}, needs_reading)
        return pc.coalesce(clean_texts, results["text"])

    def _read_all(self, read: RecordReader, types: Mapping[str, pa.DataType], is_wanted: np.ndarray) -> pa.Table:
        """Returns what `read` gives for each record where `is_wanted`, and adds any new problems to `columns`."""
        results = self._records.read_all(read, types, is_wanted)
        if results["problem"].null_count < len(results):
            self.columns |= {name: pc.coalesce(results[name], self.columns[name]) for name in PROBLEM_TYPES}
        return results


def _read_label(
    cells: Cells, kind: Kind, context: ReadContext, images: Mapping[str, KnownImage] | None
) -> dict[str, Any]:
    """Returns a record's `label`, `target` and `attachment`, which is the content of a label that is a file.

    With `images`, the file's images by key, the label is also fitted to the record's own. If that fails, the result has
    a `problem`.
    """
    label = kind.label(cells, context)
    as_written = {"label": label.text, "target": label.target}
    if images is not None:
        keys = [name_key(cell) for cell in kind.images(cells)]
        if not all(key in images for key in keys):
            return as_written  # matching the record to its images will reject it
        try:
            label = kind.fit_to_images(label, [images[key] for key in keys])
        except Rejected as problem:
            return as_written | problem_columns(problem)
    return as_written | {"label": label.text, "attachment": label.attachment}


def _images_by_key(names: Column, folder: str, finder: ImageFinder) -> dict[str, KnownImage]:
    """Returns the image of each key in the column `names`, leaving out the keys that have none."""
    keys, table = look_up_named_images(names, folder, finder)
    images = (KnownImage(*fields) for fields in zip(*map(iter_values, table.columns), strict=True))
    return {key: image for key, image in zip(iter_values(keys), images, strict=True) if image.status is not None}
