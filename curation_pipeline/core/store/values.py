"""What assets return. Their IO managers turn these into files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa


@dataclass(kw_only=True)
class AssetValue:
    stored_in: ClassVar[str]  # the name of its IO manager
    metadata: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, pa.Table | bytes | Path] = field(default_factory=dict)  # more tables and files, by name
    preview: pa.Table | None = None  # the rows to show, where those are not the first ones
    undecodable: pa.Table | None = None  # from an asset that decodes images: all that are now known to fail
    stamps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # of the files found by reading
    reusable: bool = True  # False if the same inputs may give another result next time


@dataclass
class Tables(AssetValue):
    stored_in = "tables"
    table: pa.Table

    @classmethod
    def empty(cls, schema: pa.Schema, note: str, **metadata: Any) -> "Tables":
        """`note` says why there are no rows."""
        return cls(schema.empty_table(), metadata={"note": note, **metadata})


@dataclass
class Html(AssetValue):
    stored_in = "pages"
    text: str
