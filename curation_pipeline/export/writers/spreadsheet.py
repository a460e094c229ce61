"""CSV that is safe to open in a spreadsheet."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from curation_pipeline.export.listing import Listing
from curation_pipeline.export.options import Options

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", *"\uff1d\uff0b\uff0d\uff20")
CSV_ENCODING = "utf-8-sig"  # without the mark, Excel reads UTF-8 as Windows-1252


def write_listing(listing: Listing, path: Path, options: Options) -> int:
    with path.open("w", newline="", encoding=CSV_ENCODING) as file:
        return write_csv(file, [name for name in listing.table.column_names if name != "mask"], listing.rows())


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    # All text is quoted, since a spreadsheet set to semicolons would otherwise start a new cell within it.
    writer, count = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC), 0
    writer.writerow(map(_cell, columns))
    for row in rows:
        writer.writerow(_cell(row[name]) for name in columns)
        count += 1
    return count


def _cell(value: Any) -> Any:
    """Text that would be run as a formula gets the apostrophe that marks it as text."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and (value.startswith(_STARTS_A_FORMULA) or value.lstrip().startswith(_STARTS_A_FORMULA)):
        return value if _is_number(value) else f"'{value}"
    return value


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdigit()
