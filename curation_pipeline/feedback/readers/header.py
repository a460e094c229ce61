"""Finds the header among a file's first rows, below any title, or finds that it has none.

Throughout, `wanted` are the normalised names of the columns that the file may have, such as "image" and "rating".
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import MAX_COLUMNS, Table, TableRow
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

ROWS_SEARCHED_FOR_HEADER = 30
NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
NumberedCells = tuple[int, Sequence[Any]]  # a row's number in its file, and its cells
_POSITIONAL_NAME = re.compile(r"column_\d+")
_MAX_WIDTH_COMPARED = 1000


class _Content(Enum):
    """What a cell looks like."""

    IMAGE = auto()
    NUMBER = auto()
    TEXT = auto()


class Header(NamedTuple):
    """The columns of a file, and where its records start.

    Attributes:
        first_record: The position of the first record, among the rows that were searched.
        written: The header's cells as the file has them, or None if it has no header.
        columns: The name of each column, or "" for one that has none.
        image_columns: For a file without a header, the columns that seem to name images.
    """

    first_record: int
    written: Sequence[Any] | None
    columns: list[str]
    image_columns: list[str] | None = None

    @property
    def named(self) -> dict[int, str]:
        """The columns that have a name, by position."""
        return {position: column for position, column in enumerate(self.columns) if column}


class HeaderCandidate(NamedTuple):
    """A row that may be the header: its position, how many wanted names it has, and how many names in all."""

    position: int
    wanted_count: int
    width: int


def positional_name(position: int) -> str:
    """Returns what a column of a file without a header is called: `column_1` for position 0."""
    return f"column_{position + 1}"


def is_named_by_position(column: str) -> bool:
    """Whether a column's name is one such as `column_1`."""
    return bool(_POSITIONAL_NAME.fullmatch(column))


def is_image_name(cell: Any) -> bool:
    """Whether a cell is a path or URL with an image's suffix."""
    return isinstance(cell, str) and suffix(cell.strip().partition("?")[0]) in IMAGE_SUFFIXES


def find_header(top_rows: Sequence[NumberedCells], name: str, wanted: Collection[str]) -> Header:
    """Returns the header of the file `name`, given its first rows that are not blank, of which there must be one.

    For a file without a header, the columns are called `column_1` and so on. Raises InputError for too many columns.
    """
    rows = [cells for _, cells in top_rows]
    width = max(map(len, rows))
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has a row of {width:,} cells, over the limit of {MAX_COLUMNS:,} columns.")
    below_titles = next((index for index, cells in enumerate(rows) if len(_names(cells)) > 1), 0)
    if _is_record(rows[below_titles], rows[below_titles + 1 :], wanted):
        return _made_up_header(rows, below_titles, wanted)
    position = best_header(top_rows, wanted).position
    columns = ["" if is_empty(cell) else as_text(cell) for cell in rows[position]]
    return Header(position + 1, rows[position], columns)


def best_header(rows: Sequence[NumberedCells], wanted: Collection[str]) -> HeaderCandidate:
    """Returns the first row with the most wanted names, or if no row has any, with the most cells."""
    if not rows:
        return HeaderCandidate(0, 0, 0)
    has_values = [_has_image_or_number(cells) for _, cells in rows]
    candidates = []
    widest_above = 0
    for position, (_, cells) in enumerate(rows):
        names = set(_names(cells))
        wanted_count = len(names.intersection(wanted))
        # A record may hold a word such as "best" or "Rejected". A header is wider than the titles above it.
        may_be_record = has_values[position] or (wanted_count < 2 and not any(has_values))
        # Below a real header, a record may have one cell more: pandas leaves its index column unnamed.
        record_width = widest_above + 1 if widest_above > 1 else widest_above
        if may_be_record and len(names) <= record_width:
            candidates.append(HeaderCandidate(position, 0, 0))
        else:
            candidates.append(HeaderCandidate(position, wanted_count, len(names)))
        widest_above = max(widest_above, len(names))

    # Where wanted names decide, the width only tells a header from a title of one cell.
    width_cap = 2 if any(row.wanted_count for row in candidates) else _MAX_WIDTH_COMPARED
    return max(candidates, key=lambda row: (row.wanted_count, min(row.width, width_cap)))


def table_of_grid(
    rows: Sequence[NumberedCells], name: str, wanted: Collection[str], where: Callable[[int], str]
) -> Table:
    """Returns a table of rows that are already split into cells. `where` words a row's number for messages."""
    filled_rows = [(number, cells) for number, cells in rows if _names(cells)]
    if not filled_rows:
        return Table(name, [], [])
    header = find_header(filled_rows[:ROWS_SEARCHED_FOR_HEADER], name, wanted)
    records = [
        TableRow({column: cell for column, cell in zip(header.columns, cells, strict=False) if column}, where(number))
        for number, cells in filled_rows[header.first_record :]
        if cells != header.written
    ]
    return Table(name, list(header.named.values()), records, image_columns=header.image_columns)


def _is_record(row: Sequence[Any], rows_below: Sequence[Sequence[Any]], wanted: Collection[str]) -> bool:
    """Whether a file's first row is a record like those below it, so that the file has no header."""
    contents = _usual_contents([row])
    contents_below = _usual_contents(rows_below or [row])
    image_positions = [position for position, content in contents.items() if content is _Content.IMAGE]
    if image_positions:
        return any(contents_below.get(position) is _Content.IMAGE for position in image_positions)

    headers_below = [
        cells for cells in rows_below if not _has_image_or_number(cells) or len(_names(cells)) > len(contents)
    ]
    if any(name in wanted for cells in (row, *headers_below) for name in _names(cells)):
        return False
    is_like_the_rest = all(contents_below.get(position) is content for position, content in contents.items())
    user_expects_no_header = any(map(is_named_by_position, wanted))
    return (is_like_the_rest and _Content.NUMBER in contents.values()) or user_expects_no_header


def _made_up_header(rows: Sequence[Sequence[Any]], first: int, wanted: Collection[str]) -> Header:
    """Names the columns of a file without a header. `first` is the position of its first row of several cells."""
    contents = _usual_contents(rows[first:])
    usual_width = Counter(map(len, rows[first:])).most_common(1)[0][0]
    # A project file may name a column by its first cell, as if that were a header.
    named_by_user = {at: as_text(cell) for at, cell in enumerate(rows[first]) if normalise_name(cell) in wanted}
    if not any(map(is_image_name, named_by_user.values())):
        named_by_user = {}
    columns = [named_by_user.get(position, positional_name(position)) for position in range(usual_width)]

    # Images may be named without a suffix, and then look like any text.
    content_of_images = _Content.IMAGE if _Content.IMAGE in contents.values() else _Content.TEXT
    image_columns = [column for position, column in enumerate(columns) if contents.get(position) is content_of_images]
    # A row that has lost its label is a record too, to be listed as rejected.
    first_record = next((index for index in range(first) if any(map(is_image_name, rows[index]))), first)
    return Header(first_record, None, columns, image_columns)


def _usual_contents(rows: Sequence[Sequence[Any]]) -> dict[int, _Content]:
    """Returns what each column that is not empty mostly holds, by position."""
    counts: dict[int, Counter[_Content]] = {}
    for cells in rows:
        for position, cell in enumerate(cells):
            if not is_empty(cell):
                counts.setdefault(position, Counter())[_content(cell)] += 1
    return {position: counter.most_common(1)[0][0] for position, counter in counts.items()}


def _has_image_or_number(cells: Sequence[Any]) -> bool:
    return any(_content(cell) is not _Content.TEXT for cell in cells if not is_empty(cell))


def _content(cell: Any) -> _Content:
    if is_image_name(cell):
        return _Content.IMAGE
    return _Content.NUMBER if NUMBER.fullmatch(as_text(cell)) else _Content.TEXT


def _names(cells: Sequence[Any]) -> list[str]:
    """Returns the cells that are not empty, as normalised column names."""
    return [normalise_name(cell) for cell in cells if not is_empty(cell)]
