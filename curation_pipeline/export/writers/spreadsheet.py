"""The export format `csv`: a table that is safe to open in a spreadsheet."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from curation_pipeline.export.listing import Listing
from curation_pipeline.export.options import Options

CSV_ENCODING = "utf-8-sig"  # without the byte order mark, Excel reads UTF-8 as Windows-1252
# The last four are the full-width forms of the first four.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", *"\uff1d\uff0b\uff0d\uff20")


def write_listing(listing: Listing, path: Path, options: Options) -> int:
    """Writes a listing's table as a CSV file, without images or masks. Returns the number of rows."""
    columns = [name for name in listing.table.column_names if name != "mask"]
    with path.open("w", newline="", encoding=CSV_ENCODING) as file:
        return write_csv(file, columns, listing.rows())


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Writes a header and these columns of the rows, so that no cell runs as a formula. Returns the number of rows."""
    # All text is quoted, since a spreadsheet set to semicolons would otherwise start a new cell within it.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_safe_cell, columns))
    count = 0
    for row in rows:
        writer.writerow(_safe_cell(row[name]) for name in columns)
        count += 1
    return count


def _safe_cell(value: Any) -> Any:
    """Returns a list as JSON, and text that would be run as a formula behind the apostrophe that marks it as text."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _could_be_a_formula(value) and not _is_number(value):
        return f"'{value}"
    return value


def _could_be_a_formula(text: str) -> bool:
    return text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdigit()
