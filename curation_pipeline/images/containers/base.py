"""What every container yields: rows, whose values may be encoded images.

A *container* is a file that holds or names many images, such as a tar or a Parquet file.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Blob:
    """The bytes of a file within a row, usually an image.

    Attributes:
        data: The bytes, still encoded.
        name: The file's name, if the container gives one.
        problem: Why there is no data, if there is none.
    """

    data: bytes
    name: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Row:
    """One row of a container.

    Attributes:
        index: Its position in the container, from 0.
        values: By column. An image is a `Blob`, and several images are a list of them.
        captions: By an image's name without its suffix, for containers where a caption may lie far from its image.
        problem: Why the row could not be read, if it could not.
    """

    index: int
    values: dict[str, Any]
    captions: dict[str, str] = field(default_factory=dict)
    problem: str | None = None


WantedRows = Set[int] | range
"""The indices of the rows that a caller needs."""

Container = Callable[[str, WantedRows | None], Iterator[Row]]
"""Takes a file's path or URL and the wanted rows (None: all), and yields rows in order. It may yield others too."""


class RowMember(NamedTuple):
    """One value of a row, or one item of a list in it.

    Attributes:
        column: The column that holds it.
        name: The column again, or for an item of a list, the column and the position, as in "images/2".
        value: The value or item itself.
    """

    column: str
    name: str
    value: Any


def row_members(row: Row) -> Iterator[RowMember]:
    """Yields each value of a row, with its lists taken apart into their items."""
    for column, value in row.values.items():
        if isinstance(value, list):
            for position, item in enumerate(value):
                yield RowMember(column, f"{column}/{position}", item)
        else:
            yield RowMember(column, column, value)


def to_blobs(value: Any) -> Any:
    """Returns a cell with its bytes, and Hugging Face's {bytes, path} records, turned into blobs, also within lists.

    A record without bytes becomes its path. Any other value stays as it is.
    """
    if isinstance(value, bytes):
        return Blob(value)
    if isinstance(value, dict) and "bytes" in value and set(value) <= {"bytes", "path"}:
        return value.get("path") if value["bytes"] is None else Blob(value["bytes"], value.get("path"))
    if isinstance(value, list) and value and isinstance(value[0], bytes | dict):
        return [to_blobs(item) for item in value]
    return value
