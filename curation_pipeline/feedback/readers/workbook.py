"""xlsx workbooks."""

import io
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from curation_pipeline.core.errors import CurationError, InputError, first_line
from curation_pipeline.feedback.readers.base import MAX_TEXT_BYTES, Table, TableRow, require_filled
from curation_pipeline.feedback.readers.header import ROWS_ABOVE_HEADER, NumberedCells, best_header, find_header
from curation_pipeline.feedback.texts import is_empty

_MOST_ROWS = 1 << 20  # as in Excel
# Beyond the first figure, a workbook may unpack to the second times its size. Real ones reach about 20.
_BYTES_ALWAYS_UNPACKED = 16 << 20
_MOST_TIMES_LARGER = 200


def read_workbook(data: bytes, name: str, wanted: Collection[str]) -> Table:
    """The sheet that has the most wanted columns."""
    import openpyxl

    with _faults_explained(name):
        size = _unpacked_size(data, name)
        sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
        tops = {sheet: list(islice(_filled_rows(sheet), ROWS_ABOVE_HEADER)) for sheet in sheets}
        found = {sheet: best_header(top, wanted)[1][0] for sheet, top in tops.items() if top}
        best = [sheet for sheet in found if found[sheet] == max(found.values())]
        if len(best) > 1 and found[best[0]]:
            titles = [sheet.title for sheet in best]
            raise InputError(f"{name}: the sheets {titles} all look like feedback. Save each as a file of its own.")
        return _read_sheet(best[0], tops[best[0]], name, wanted, size) if best else Table(name, [], [])


def _unpacked_size(data: bytes, name: str) -> int:
    size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
    limit = min(MAX_TEXT_BYTES, max(_BYTES_ALWAYS_UNPACKED, _MOST_TIMES_LARGER * len(data)))
    if size > limit:
        raise InputError(
            f"{name} unpacks to {size:,} bytes, over the limit of {limit:,} for a workbook of its size. Delete its "
            "longest cells and its unused sheets, or save it as CSV."
        )
    return size


def _read_sheet(sheet: Any, top: list[NumberedCells], name: str, wanted: Collection[str], size: int) -> Table:
    """Reads no further right than the header. A formatted empty cell may lie in the last of 16,384 columns."""
    header = find_header(top, name, wanted)
    named = header.named
    written = header.written and [header.written[position] for position in named]
    start = top[header.first_record][0] if header.first_record < len(top) else top[-1][0] + 1
    rows = sheet.iter_rows(start, _MOST_ROWS + 1, max_col=len(header.columns), values_only=True)
    records: list[TableRow] = []
    for number, row in enumerate(rows, start):
        if number > _MOST_ROWS:
            raise InputError(f"{name} has over {_MOST_ROWS:,} rows, the limit for a sheet. Save it as CSV.")
        if row.count(None) == len(row):
            continue
        cells = [row[position] for position in named]
        require_filled(name, len(records), len(named), size)
        if cells != written and not all(map(is_empty, cells)):
            where = f"line {number} of sheet '{sheet.title}'"
            records.append(TableRow(dict(zip(named.values(), cells, strict=True)), where))
    return Table(name, list(named.values()), records, image_columns=header.image_columns)


def _filled_rows(sheet: Any) -> Iterator[NumberedCells]:
    """The rows that are not blank, each up to its last value."""
    sheet.reset_dimensions()  # some writers state a wrong size
    for number, row in enumerate(sheet.iter_rows(max_row=_MOST_ROWS, values_only=True), 1):
        if row.count(None) < len(row):
            filled = [position for position, cell in enumerate(row) if not is_empty(cell)]
            if filled:
                yield number, row[: filled[-1] + 1]


@contextmanager
def _faults_explained(name: str) -> Iterator[None]:
    try:
        yield
    except CurationError:
        raise
    except Exception as error:  # openpyxl raises whatever its parsers meet
        raise InputError(f"{name} is not readable as an xlsx workbook: {first_line(error)}") from None
