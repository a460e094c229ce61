"""The table of records that every reader of a feedback file returns, and the limits that they share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from curation_pipeline.errors import InputError

MAX_TEXT_BYTES = 4 << 30  # in one file
MAX_COLUMNS = 16_384  # as in Excel
# A table may have this many cells, or more if its file has a byte for every so many of them.
_CELLS_ALWAYS_ALLOWED = 20_000_000
_MAX_CELLS_PER_BYTE = 10
_LINE_END = re.compile(r"\r\n|\r|\n")


class TableRow(NamedTuple):
    """One record of a feedback file.

    Attributes:
        values: Its cells, by column name.
        where: Its place in the file, such as "line 12", for messages.
        problem: Why it could not be read, if so. It is then listed as rejected.
    """

    values: dict[str, Any]
    where: str
    problem: str | None = None


@dataclass(frozen=True)
class Table:
    """The records of one feedback file.

    Attributes:
        name: The file's name, for messages.
        columns: The names of its columns.
        rows: Its records.
        delimiter: What sets its cells apart, if it is CSV or the like.
        image_columns: None if it has a header. Otherwise the columns that seem to name images.
        notes: Sentences for the user on how it was read.
    """

    name: str
    columns: Sequence[str]
    rows: Sequence[TableRow]
    delimiter: str | None = None
    image_columns: Sequence[str] | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, name: str, rows: Iterable[TableRow]) -> "Table":
        """Returns a table of these rows, with every column that any of them has."""
        listed = list(rows)
        return cls(name, list(dict.fromkeys(column for row in listed for column in row.values)), listed)


def refuse_mostly_empty(name: str, rows: int, columns: int, file_bytes: int) -> None:
    """Raises InputError for a table whose short rows, filled up to its header, would dwarf its file in memory."""
    if rows * columns > max(_CELLS_ALWAYS_ALLOWED, _MAX_CELLS_PER_BYTE * file_bytes):
        raise InputError(
            f"{name} has {columns:,} named columns, and over {_CELLS_ALWAYS_ALLOWED:,} cells that are nearly all "
            "empty. Delete the columns that it does not use."
        )


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number from 1.

    `str.splitlines` would also cut at characters that a prompt may hold.
    """
    return ((number, line) for number, line in enumerate(_LINE_END.split(text), 1) if line.strip())
