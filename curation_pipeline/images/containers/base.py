"""What every container yields."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Blob:
    """An encoded image within a row. `problem` says why there is no data."""

    data: bytes
    name: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Row:
    """`captions` are by image name without its suffix, for containers where a caption may lie far from its image."""

    index: int
    values: dict[str, Any]
    captions: dict[str, str] = field(default_factory=dict)
    problem: str | None = None


WantedRows = Set[int] | range
Container = Callable[[str, WantedRows | None], Iterator[Row]]
"""Takes a location and the rows that are wanted (None: all). It may yield others too."""


def to_blobs(value: Any) -> Any:
    """Turns bytes, and the {bytes, path} records of Hugging Face, into blobs. A record with no bytes is its path."""
    if isinstance(value, bytes):
        return Blob(value)
    if isinstance(value, dict) and "bytes" in value and set(value) <= {"bytes", "path"}:
        return value.get("path") if value["bytes"] is None else Blob(value["bytes"], value.get("path"))
    if isinstance(value, list) and value and isinstance(value[0], bytes | dict):
        return [to_blobs(item) for item in value]
    return value
