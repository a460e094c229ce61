"""Reads JSON and JSON Lines as a table. These shapes are understood:

[{"image": "a.png", "rating": 4}, ...]           a list of records; or one record on each line
{"items": [{"image": "a.png", "rating": 4}]}     an object around one such list
[["a.png", 4], ...]                              a list of rows, with or without a header
{"a.png": 4} or {"a.png": {"rating": 4}}         labels under their images' names
{"image": {"0": "a.png"}, "rating": {"0": 4}}    a mapping for each column, as pandas writes it
"""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from curation_pipeline.errors import InputError, first_line
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import Table, TableRow, numbered_lines, refuse_mostly_empty
from curation_pipeline.feedback.readers.header import is_image_name, positional_name, table_of_grid

MAX_JSON_DEPTH = 100
_KEY_COLUMN = positional_name(0)
_VALUE_COLUMN = positional_name(1)


def read_json(text: str, name: str, wanted: Collection[str], *, is_json_lines: bool) -> Table:
    """Reads a file's text as a table.

    Args:
        text: One JSON document, or one on each line.
        name: The file's name, for messages.
        wanted: The normalised names of the columns that it may have.
        is_json_lines: Whether its suffix promises JSON Lines, so that a single object is one record.
    """
    try:
        document = _parse(text)
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to be feedback: the limit is {MAX_JSON_DEPTH} levels.") from None
    except ValueError as error:
        if _starts_like_one_document(text):
            raise InputError(f"{name} is not valid JSON: {first_line(error)}.") from None
        return Table.of(name, (_row_of_line(line, f"line {number}") for number, line in numbered_lines(text)))

    if isinstance(document, dict):
        if is_json_lines:
            line_number, _ = next(numbered_lines(text))
            return Table.of(name, [_row_of_record(document, f"line {line_number}")])
        record_lists = [value for value in document.values() if _is_list_of_records(value)]
        if len(record_lists) == 1:
            document = record_lists[0]
        elif table := _table_of_object(document, text, name, wanted):
            return table
        else:
            document = [document]
    if not isinstance(document, list):
        raise InputError(f"{name} should hold a list of records.")
    if document and all(isinstance(row, list) for row in document):
        return table_of_grid(list(enumerate(document)), name, wanted, "record {}".format)
    return Table.of(name, (_row_of_record(record, f"record {index}") for index, record in enumerate(document)))


def _parse(text: str) -> Any:
    """Parses JSON. Raises RecursionError beyond the depth limit: what Python can only just parse would fail later."""
    document = json.loads(text)
    level = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return document
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    raise RecursionError


def _starts_like_one_document(text: str) -> bool:
    """Whether the text opens a list, or an object that spans lines. JSON Lines do neither."""
    _, opening_line = next(numbered_lines(text), (0, ""))
    return text.lstrip().startswith("[") or opening_line.strip() == "{"


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _table_of_object(document: dict[str, Any], text: str, name: str, wanted: Collection[str]) -> Table | None:
    """Reads an object whose keys are columns or images' names. Returns None if it is a single record instead."""
    keys_are_images = any(map(is_image_name, document))
    keys_are_columns = not keys_are_images and any(normalise_name(key) in wanted for key in document)
    holds_only_objects = bool(document) and all(isinstance(value, dict) for value in document.values())
    if holds_only_objects and not keys_are_images:
        row_labels = dict.fromkeys(key for cells in document.values() for key in cells)
        # pandas writes a mapping for each column, from the rows' labels to their cells.
        if keys_are_columns or all(map(str.isdigit, row_labels)) or any(map(is_image_name, row_labels)):
            refuse_mostly_empty(name, len(row_labels), len(document), len(text))
            rows = ((label, {column: cells.get(label) for column, cells in document.items()}) for label in row_labels)
            return _table_by_key(name, rows)

    # Images may be named without a suffix. Their labels then show by being all of one type.
    value_types = {float if type(value) is int else type(value) for value in document.values() if value is not None}
    if keys_are_images or (len(value_types) == 1 and not keys_are_columns):
        return _table_by_key(name, _outermost_pairs(text))
    return None


def _outermost_pairs(text: str) -> list[tuple[str, Any]]:
    """Returns the keys and values of a JSON object. A key may be there twice, and a dict would keep only the last."""
    last_closed: list[tuple[str, Any]] = []

    def note_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal last_closed
        last_closed = pairs
        return dict(pairs)

    json.loads(text, object_pairs_hook=note_object)
    return last_closed


def _table_by_key(name: str, pairs: Iterable[tuple[str, Any]]) -> Table:
    """Returns a row for each pair, with its key as `column_1`. Its value is more columns, or else `column_2`."""
    rows = []
    for key, value in pairs:
        cells = value if isinstance(value, dict) else {_VALUE_COLUMN: value}
        rows.append(TableRow({_KEY_COLUMN: key} | cells, f"key {key[:200]!r}"))
    return replace(Table.of(name, rows), image_columns=[_KEY_COLUMN])


def _row_of_line(line: str, where: str) -> TableRow:
    try:
        return _row_of_record(_parse(line), where)
    except (ValueError, RecursionError) as error:
        return TableRow({}, where, f"not valid JSON: {getattr(error, 'msg', 'nested too deeply')}")


def _row_of_record(record: Any, where: str) -> TableRow:
    return TableRow(record, where) if isinstance(record, dict) else TableRow({}, where, "not a JSON object")
