"""Reads an xlsx workbook as a table, with openpyxl."""

import io
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from curation_pipeline.errors import CurationError, InputError, first_line
from curation_pipeline.feedback.readers.base import MAX_TEXT_BYTES, Table, TableRow, refuse_mostly_empty
from curation_pipeline.feedback.readers.header import ROWS_SEARCHED_FOR_HEADER, NumberedCells, best_header, find_header
from curation_pipeline.feedback.texts import is_empty

_MAX_ROWS = 1 << 20  # as in Excel
# A workbook may unpack to this many bytes, or to so many times its size if that is more. Real ones reach about 20.
_UNPACKED_BYTES_ALWAYS_ALLOWED = 16 << 20
_MAX_COMPRESSION_RATIO = 200


def read_workbook(data: bytes, name: str, wanted: Collection[str]) -> Table:
    """Reads the sheet whose header has the most of the `wanted` (normalised) column names.

    If no sheet has any, it reads the first that is not blank. Any other tie is an InputError, as is a damaged file.
    """
    import openpyxl

    with _faults_explained(name):
        unpacked_bytes = _checked_unpacked_size(data, name)
        sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
        top_rows = {sheet: list(islice(_filled_rows(sheet), ROWS_SEARCHED_FOR_HEADER)) for sheet in sheets}
        wanted_counts = {sheet: best_header(rows, wanted).wanted_count for sheet, rows in top_rows.items() if rows}
        if not wanted_counts:
            return Table(name, [], [])
        highest_count = max(wanted_counts.values())
        best_sheets = [sheet for sheet, count in wanted_counts.items() if count == highest_count]
        if len(best_sheets) > 1 and highest_count:
            titles = [sheet.title for sheet in best_sheets]
            raise InputError(f"{name}: the sheets {titles} all look like feedback. Save each as a file of its own.")
        return _read_sheet(best_sheets[0], top_rows[best_sheets[0]], name, wanted, unpacked_bytes)


def _checked_unpacked_size(data: bytes, name: str) -> int:
    """Returns how many bytes the workbook unpacks to. Raises InputError if that is far more than its size."""
    size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
    limit = min(MAX_TEXT_BYTES, max(_UNPACKED_BYTES_ALWAYS_ALLOWED, _MAX_COMPRESSION_RATIO * len(data)))
    if size > limit:
        raise InputError(
            f"{name} unpacks to {size:,} bytes, over the limit of {limit:,} for a workbook of its size. Delete its "
            "longest cells and its unused sheets, or save it as CSV."
        )
    return size


def _read_sheet(
    sheet: Any, top_rows: list[NumberedCells], name: str, wanted: Collection[str], unpacked_bytes: int
) -> Table:
    """Reads the records of a sheet, given its first rows that are not blank.

    It reads no further right than the header. A formatted empty cell may lie in the last of 16,384 columns.
    """
    header = find_header(top_rows, name, wanted)
    columns = header.named
    header_cells = header.written and [header.written[position] for position in columns]
    if header.first_record < len(top_rows):
        first_number, _ = top_rows[header.first_record]
    else:
        first_number = top_rows[-1][0] + 1

    rows = sheet.iter_rows(first_number, _MAX_ROWS + 1, max_col=len(header.columns), values_only=True)
    records: list[TableRow] = []
    for number, row in enumerate(rows, first_number):
        if number > _MAX_ROWS:
            raise InputError(f"{name} has over {_MAX_ROWS:,} rows, the limit for a sheet. Save it as CSV.")
        if row.count(None) == len(row):
            continue
        cells = [row[position] for position in columns]
        refuse_mostly_empty(name, len(records), len(columns), unpacked_bytes)
        if cells != header_cells and not all(map(is_empty, cells)):
            where = f"line {number} of sheet '{sheet.title}'"
            records.append(TableRow(dict(zip(columns.values(), cells, strict=True)), where))
    return Table(name, list(columns.values()), records, image_columns=header.image_columns)


def _filled_rows(sheet: Any) -> Iterator[NumberedCells]:
    """Yields the number and the cells of each row that is not blank, up to its last value."""
    sheet.reset_dimensions()  # some writers state a wrong size
    for number, row in enumerate(sheet.iter_rows(max_row=_MAX_ROWS, values_only=True), 1):
        if row.count(None) == len(row):  # the quick test, for rows of thousands of cells
            continue
        filled_positions = [position for position, cell in enumerate(row) if not is_empty(cell)]
        if filled_positions:
            yield number, row[: filled_positions[-1] + 1]


@contextmanager
def _faults_explained(name: str) -> Iterator[None]:
    """Turns any error of the libraries into an InputError that names the file."""
    try:
        yield
    except CurationError:
        raise
    except Exception as error:  # openpyxl raises whatever its parsers meet
        raise InputError(f"{name} is not readable as an xlsx workbook: {first_line(error)}") from None
