"""What every reader returns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from curation_pipeline.core.errors import InputError

MAX_TEXT_BYTES = 4 << 30
MAX_COLUMNS = 16_384  # as in Excel
_MOST_CELLS_IN_ANY_FILE = 20_000_000
_MOST_CELLS_FOR_A_BYTE = 10
_LINE_END = re.compile(r"\r\n|\r|\n")


class TableRow(NamedTuple):
    values: dict[str, Any]
    where: str  # "line 12", for messages
    problem: str | None = None


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    rows: Sequence[TableRow]
    delimiter: str | None = None
    image_columns: Sequence[str] | None = None  # only of a file without a header: those that seem to name images
    notes: Sequence[str] = ()  # what the user should know of how it was read

    @classmethod
    def of(cls, name: str, rows: Iterable[TableRow]) -> "Table":
        listed = list(rows)
        return cls(name, list(dict.fromkeys(column for row in listed for column in row.values)), listed)


def require_filled(name: str, rows: int, columns: int, size: int) -> None:
    """Refuses a table whose short rows, filled up to its header, would take far more memory than its `size` bytes."""
    if rows * columns > max(_MOST_CELLS_IN_ANY_FILE, _MOST_CELLS_FOR_A_BYTE * size):
        raise InputError(
            f"{name} has {columns:,} named columns, and over {_MOST_CELLS_IN_ANY_FILE:,} cells that are nearly all "
            "empty. Delete the columns that it does not use."
        )


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields the lines that are not blank. `splitlines` would also cut at characters that a prompt may hold."""
    return ((number, line) for number, line in enumerate(_LINE_END.split(text), 1) if line.strip())
