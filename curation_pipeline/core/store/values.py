"""What the functions of assets, the pipeline's steps, return. Each asset's IO manager turns the value into files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa


@dataclass(kw_only=True)
class AssetValue:
    """The base of all that assets return. A subclass adds the main content.

    Attributes:
        stored_in: The name of the IO manager that stores it.
        metadata: Counts and notes, which are stored with the output and shown in Dagster.
        beside: More tables and files to store beside the main content, by name.
        preview: The rows to show in Dagster, where those are not the first ones.
        undecodable: From an asset that decodes images: a row for each image that is known to fail, with the reason.
        stamps: For input files that the asset finds only by reading others, as masks are found in a feedback file:
            by the label of each such set of files and then by file, its stamp (such as its size and time) when read.
        reusable: False if the same inputs may give another result next time.
    """

    stored_in: ClassVar[str]
    metadata: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, pa.Table | bytes | Path] = field(default_factory=dict)
    preview: pa.Table | None = None
    undecodable: pa.Table | None = None
    stamps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    reusable: bool = True


@dataclass
class Tables(AssetValue):
    """An asset's main `table`, with any others under `beside`."""

    stored_in = "tables"
    table: pa.Table

    @classmethod
    def empty(cls, schema: pa.Schema, note: str, **metadata: Any) -> "Tables":
        """Returns a table with no rows, and a `note` that tells the user why there are none."""
        return cls(schema.empty_table(), metadata={"note": note, **metadata})


@dataclass
class Html(AssetValue):
    """A self-contained web page."""

    stored_in = "pages"
    text: str
