"""Feedback files as records: CSV, TSV, JSON, JSON Lines, Parquet and xlsx, as people really save them."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from curation_pipeline.config.loading import decode_text
from curation_pipeline.errors import InputError, first_line
from curation_pipeline.feedback.cells import as_text, is_empty, normal_name
from curation_pipeline.images.containers import CONTAINERS
from curation_pipeline.images.locations import open_location, suffix

MAX_TEXT_BYTES = 4 << 30
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 30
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

    @classmethod
    def of(cls, name: str, rows: Iterable[TableRow]) -> "Table":
        listed = list(rows)
        return cls(name, list(dict.fromkeys(column for row in listed for column in row.values)), listed)


def read_table(location: str, name: str, expected: Collection[str]) -> Table:
    """`expected` are column names that may appear; they tell the header from a title above it."""
    if suffix(location) == ".parquet":
        rows = CONTAINERS[".parquet"](location, None)
        return Table.of(name, (TableRow(row.values, f"row {row.index}") for row in rows))
    wanted = {normal_name(column) for column in expected}
    data = read_bytes(location, name)
    if data.startswith(b"PK\x03\x04"):
        return _read_workbook(data, name, wanted)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    text = decode_text(data).rstrip("\x1a")
    if not text.strip():
        raise InputError(f"{name} is empty, as a failed export leaves it. Save it again, or give it its header.")
    if suffix(location) in (".json", ".jsonl", ".ndjson"):
        return Table.of(name, _json_rows(text, name))
    return _read_delimited(text, name, wanted)


def read_bytes(location: str, name: str) -> bytes:
    try:
        with open_location(location) as file:
            if file.seek(0, io.SEEK_END) > MAX_TEXT_BYTES:
                raise InputError(f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes. Split it, or use Parquet.")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Correct its path in the project file.") from None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. `splitlines` would also cut at characters that a prompt may hold."""
    return ((number, line) for number, line in enumerate(_LINE_END.split(text), 1) if line.strip())


def _json_rows(text: str, name: str) -> list[TableRow]:
    try:
        document = json.loads(text)
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to be feedback.") from None
    except ValueError as error:
        if text.lstrip().startswith("[") or next(numbered_lines(text), (0, ""))[1].strip() == "{":
            raise InputError(f"{name} is not valid JSON: {first_line(error)}.") from None
        return [_json_line(line, f"line {number}") for number, line in numbered_lines(text)]
    if isinstance(document, dict):
        lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        wraps_records = len(lists) == 1 and suffix(name) == ".json"
        document = lists[0] if wraps_records else [document]
    if not isinstance(document, list):
        raise InputError(f"{name} should hold a list of records.")
    return [_json_record(record, f"record {index}") for index, record in enumerate(document)]


def _json_line(line: str, where: str) -> TableRow:
    try:
        return _json_record(json.loads(line), where)
    except (ValueError, RecursionError) as error:
        return TableRow({}, where, f"not valid JSON: {getattr(error, 'msg', 'nested too deeply')}")


def _json_record(record: Any, where: str) -> TableRow:
    return TableRow(record, where) if isinstance(record, dict) else TableRow({}, where, "not a JSON object")


_NumberedCells = tuple[int, Sequence[Any]]


def _read_delimited(text: str, name: str, wanted: set[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))

    def fit(delimiter: str) -> tuple[int, int]:
        return _best_header(list(islice(_cells_by_line(text[:200_000], delimiter), _ROWS_ABOVE_HEADER)), wanted)[1]

    delimiter = max(_DELIMITERS, key=fit)
    try:
        rows = list(_cells_by_record(text, delimiter))
    except csv.Error:
        rows = list(_cells_by_line(text, delimiter))  # one stray quote must not swallow the lines after it
    return _under_header(rows, name, wanted, lambda number: f"line {number}", delimiter)


def _cells_by_record(text: str, delimiter: str) -> Iterator[_NumberedCells]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    for cells in reader:
        yield start, cells
        start = reader.line_num + 1


def _cells_by_line(text: str, delimiter: str) -> Iterator[_NumberedCells]:
    for number, line in numbered_lines(text):
        try:
            yield number, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            yield number, line.split(delimiter)


def _read_workbook(data: bytes, name: str, wanted: set[str]) -> Table:
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_TEXT_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_TEXT_BYTES:,} bytes")
        sheets = {}
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers state a wrong size
            sheets[sheet.title] = list(enumerate(sheet.iter_rows(values_only=True), 1))
    except Exception as error:
        raise InputError(f"{name} is not readable as an xlsx workbook: {first_line(error)}") from None
    found = {title: _best_header(rows[:_ROWS_ABOVE_HEADER], wanted)[1][0] for title, rows in sheets.items()}
    best = [title for title in sheets if found[title] == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise InputError(f"{name}: the sheets {best} all look like feedback. Save each as a file of its own.")
    return _under_header(sheets[best[0]], name, wanted, lambda number: f"line {number} of sheet '{best[0]}'")


def _best_header(rows: Sequence[_NumberedCells], wanted: set[str]) -> tuple[int, tuple[int, int]]:
    """The position of the first row with the most wanted names, else the most cells, and those two counts."""
    names = [{normal_name(cell) for cell in cells if not is_empty(cell)} for _, cells in rows]
    most = max((len(row & wanted) for row in names), default=0)
    fits = [(len(row & wanted), len(row)) for row in names] or [(0, 0)]
    position = max(range(len(fits)), key=lambda index: (fits[index][0], min(fits[index][1], 2 if most else 1000)))
    return position, fits[position]


def _under_header(
    rows: Sequence[_NumberedCells],
    name: str,
    wanted: set[str],
    where: Callable[[int], str],
    delimiter: str | None = None,
) -> Table:
    rows = [row for row in rows if not all(map(is_empty, row[1]))]
    if not rows:
        return Table(name, [], [])
    position = _best_header(rows[:_ROWS_ABOVE_HEADER], wanted)[0]
    header = ["" if is_empty(cell) else as_text(cell) for cell in rows[position][1]]
    records = []
    for number, cells in rows[position + 1 :]:
        if cells == rows[position][1]:
            continue  # files joined end to end repeat their header
        surplus = delimiter and not all(map(is_empty, cells[len(header) :]))
        problem = f"it has {len(cells)} cells, the header {len(header)}. Quote cells that hold {delimiter!r}"
        values = {column: cell for column, cell in zip(header, cells, strict=False) if column}
        records.append(TableRow(values, where(number), problem if surplus else None))
    return Table(name, [column for column in header if column], records, delimiter)
