"""Finding the header among a file's first rows, or that it has none."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from enum import Enum
from typing import Any, NamedTuple

from curation_pipeline.core.errors import InputError
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import MAX_COLUMNS, Table, TableRow
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

ROWS_ABOVE_HEADER = 30
NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
NumberedCells = tuple[int, Sequence[Any]]
_BY_POSITION = re.compile(r"column_\d+")
_Content = Enum("_Content", ["IMAGE", "NUMBER", "TEXT"])


class Header(NamedTuple):
    first_record: int  # a position among the rows
    written: Sequence[Any] | None  # None if the file has no header
    columns: list[str]  # "" for one that has no name
    image_columns: list[str] | None = None

    @property
    def named(self) -> dict[int, str]:
        """The columns that have a name, by position."""
        return {position: column for position, column in enumerate(self.columns) if column}


def column_at(position: int) -> str:
    """What a column without a name is called."""
    return f"column_{position + 1}"


def is_named_by_position(column: str) -> bool:
    return bool(_BY_POSITION.fullmatch(column))


def is_image_name(cell: Any) -> bool:
    return isinstance(cell, str) and suffix(cell.strip().partition("?")[0]) in IMAGE_SUFFIXES


def find_header(top: Sequence[NumberedCells], name: str, wanted: Collection[str]) -> Header:
    """`top` are the first rows that are not blank. `wanted` are the normal names of columns that may appear."""
    rows = [cells for _, cells in top]
    if (width := max(map(len, rows))) > MAX_COLUMNS:
        raise InputError(f"{name} has a row of {width:,} cells, over the limit of {MAX_COLUMNS:,} columns.")
    first = next((index for index, cells in enumerate(rows) if len(_names(cells)) > 1), 0)
    if _is_record(rows[first], rows[first + 1 :], wanted):
        return _no_header(rows, first, wanted)
    position = best_header(top, wanted)[0]
    return Header(position + 1, rows[position], ["" if is_empty(cell) else as_text(cell) for cell in rows[position]])


def best_header(rows: Sequence[NumberedCells], wanted: Collection[str]) -> tuple[int, tuple[int, int]]:
    """The position of the first row with the most wanted names, else the most cells, and those two counts."""
    names = [set(_names(cells)) for _, cells in rows]
    fits = [(len(row.intersection(wanted)), len(row)) for row in names] or [(0, 0)]
    has_values, widest = [_has_values(cells) for _, cells in rows], 0
    for index, row in enumerate(names):
        # A record may hold a word such as "best" or "Rejected". A header is wider than the titles above it.
        is_record = has_values[index] or (fits[index][0] < 2 and not any(has_values))
        if is_record and len(row) <= widest + (widest > 1):  # pandas leaves its index column unnamed
            fits[index] = 0, 0
        widest = max(widest, len(row))
    cells_that_count = 2 if any(found for found, _ in fits) else 1000
    position = max(range(len(fits)), key=lambda index: (fits[index][0], min(fits[index][1], cells_that_count)))
    return position, fits[position]


def table_of_grid(
    rows: Sequence[NumberedCells], name: str, wanted: Collection[str], where: Callable[[int], str]
) -> Table:
    """Rows of cells that are already split, as in a sheet."""
    if not (rows := [row for row in rows if _names(row[1])]):
        return Table(name, [], [])
    header = find_header(rows[:ROWS_ABOVE_HEADER], name, wanted)
    records = [
        TableRow({column: cell for column, cell in zip(header.columns, cells, strict=False) if column}, where(number))
        for number, cells in rows[header.first_record :]
        if cells != header.written
    ]
    return Table(name, [*filter(None, header.columns)], records, image_columns=header.image_columns)


def _is_record(first: Sequence[Any], rest: Sequence[Sequence[Any]], wanted: Collection[str]) -> bool:
    """Whether a row is of the same kind as those below it."""
    own, usual = _contents([first]), _contents(rest or [first])
    if _Content.IMAGE in own.values():
        return any(own[position] is usual.get(position) is _Content.IMAGE for position in own)
    headers = (first, *(cells for cells in rest if not _has_values(cells) or len(_names(cells)) > len(own)))
    if any(name in wanted for cells in headers for name in _names(cells)):
        return False
    alike = all(usual.get(position) is content for position, content in own.items())
    return (alike and _Content.NUMBER in own.values()) or any(map(is_named_by_position, wanted))


def _no_header(rows: Sequence[Sequence[Any]], first: int, wanted: Collection[str]) -> Header:
    usual = _contents(rows[first:])
    width = Counter(map(len, rows[first:])).most_common(1)[0][0]
    # A project file may name a column by its first cell, as if that were a header.
    written = {at: as_text(cell) for at, cell in enumerate(rows[first]) if normalise_name(cell) in wanted}
    if not any(map(is_image_name, written.values())):
        written = {}
    columns = [written.get(at, column_at(at)) for at in range(width)]
    naming = _Content.IMAGE if _Content.IMAGE in usual.values() else _Content.TEXT
    # A row that has lost its label is a record too, to be listed as rejected.
    start = next((index for index in range(first) if any(map(is_image_name, rows[index]))), first)
    return Header(start, None, columns, [columns[at] for at in range(width) if usual.get(at) is naming])


def _contents(rows: Sequence[Sequence[Any]]) -> dict[int, _Content]:
    """What each column that is not empty mostly holds."""
    counts: dict[int, Counter[_Content]] = {}
    for cells in rows:
        for position, cell in enumerate(cells):
            if not is_empty(cell):
                counts.setdefault(position, Counter())[_content(cell)] += 1
    return {position: own.most_common(1)[0][0] for position, own in counts.items()}


def _has_values(cells: Sequence[Any]) -> bool:
    return any(content is not _Content.TEXT for content in _contents([cells]).values())


def _content(cell: Any) -> _Content:
    if is_image_name(cell):
        return _Content.IMAGE
    return _Content.NUMBER if NUMBER.fullmatch(as_text(cell)) else _Content.TEXT


def _names(cells: Sequence[Any]) -> list[str]:
    return [normalise_name(cell) for cell in cells if not is_empty(cell)]
