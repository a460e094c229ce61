"""JSON and JSON Lines: a list of records, a list of rows, or labels under their images' names."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from curation_pipeline.core.errors import InputError, first_line
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import Table, TableRow, numbered_lines, require_filled
from curation_pipeline.feedback.readers.header import column_at, is_image_name, table_of_grid

_KEY, _VALUE = column_at(0), column_at(1)
MAX_JSON_DEPTH = 100


def read_json(text: str, name: str, wanted: Collection[str], *, by_line: bool) -> Table:
    """`by_line` says that the file's name promises JSON Lines."""
    try:
        document = _parse(text)
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to be feedback: the limit is {MAX_JSON_DEPTH} levels.") from None
    except ValueError as error:
        if text.lstrip().startswith("[") or next(numbered_lines(text), (0, ""))[1].strip() == "{":
            raise InputError(f"{name} is not valid JSON: {first_line(error)}.") from None
        return Table.of(name, (_line(line, f"line {number}") for number, line in numbered_lines(text)))
    if isinstance(document, dict):
        if by_line:
            return Table.of(name, [_record(document, f"line {next(numbered_lines(text))[0]}")])
        lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) != 1 and (table := _keyed(document, text, name, wanted)):
            return table
        document = lists[0] if len(lists) == 1 else [document]
    if not isinstance(document, list):
        raise InputError(f"{name} should hold a list of records.")
    if document and all(isinstance(row, list) for row in document):
        return table_of_grid(list(enumerate(document)), name, wanted, "record {}".format)
    return Table.of(name, (_record(record, f"record {index}") for index, record in enumerate(document)))


def _parse(text: str) -> Any:
    """Raises RecursionError beyond the limit, since what Python can only just parse would fail at a later step."""
    level = [document := json.loads(text)]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return document
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    raise RecursionError


def _keyed(document: dict[str, Any], text: str, name: str, wanted: Collection[str]) -> Table | None:
    """Returns None if the object is a single record."""
    names_images = any(map(is_image_name, document))
    names_columns = not names_images and any(normalise_name(key) in wanted for key in document)
    nested = [value for value in document.values() if isinstance(value, dict)]
    if nested and len(nested) == len(document) and not names_images:
        inner = dict.fromkeys(key for column in nested for key in column)
        # pandas writes a mapping for each column, from the rows' labels to their cells.
        if names_columns or all(map(str.isdigit, inner)) or any(map(is_image_name, inner)):
            require_filled(name, len(inner), len(document), len(text))
            return _by_key(name, ((key, {c: cells.get(key) for c, cells in document.items()}) for key in inner))
    one_type = len({float if type(v) is int else type(v) for v in document.values() if v is not None}) == 1
    if not names_images and (names_columns or not one_type):
        return None
    # A name may be there twice, and a dict would keep only its last label.
    objects: list[list[tuple[str, Any]]] = []
    json.loads(text, object_pairs_hook=lambda pairs: objects.append(pairs) or dict(pairs))  # type: ignore[func-returns-value]
    return _by_key(name, objects[-1])


def _by_key(name: str, pairs: Iterable[tuple[str, Any]]) -> Table:
    rows = (
        TableRow({_KEY: key} | (value if isinstance(value, dict) else {_VALUE: value}), f"key {key[:200]!r}")
        for key, value in pairs
    )
    return replace(Table.of(name, rows), image_columns=[_KEY])


def _line(line: str, where: str) -> TableRow:
    try:
        return _record(_parse(line), where)
    except (ValueError, RecursionError) as error:
        return TableRow({}, where, f"not valid JSON: {getattr(error, 'msg', 'nested too deeply')}")


def _record(record: Any, where: str) -> TableRow:
    return TableRow(record, where) if isinstance(record, dict) else TableRow({}, where, "not a JSON object")
