"""Feedback files as records: CSV, TSV, JSON, JSON Lines, Parquet and xlsx, as people really save them."""

import io
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.core.errors import InputError
from curation_pipeline.feedback.arrays import Column, concat_texts
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import MAX_TEXT_BYTES, Table, TableRow
from curation_pipeline.feedback.readers.column_rows import ColumnRows, is_plain
from curation_pipeline.feedback.readers.delimited import read_delimited, require_short_lines
from curation_pipeline.feedback.readers.encoding import text_and_notes
from curation_pipeline.feedback.readers.json_records import read_json
from curation_pipeline.feedback.readers.workbook import read_workbook
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline.images.locations import open_location, suffix


def read_table(location: str, name: str, expected: Collection[str], encoding: str | None = None) -> Table:
    """`expected` are column names that may appear; they tell the header from a title above it."""
    table = read_columnar_table(location, name, expected, encoding)
    return replace(table, rows=list(table.rows))


def read_columnar_table(location: str, name: str, expected: Collection[str], encoding: str | None = None) -> Table:
    """Like `read_table`, but the rows are `ColumnRows` where the file allows it."""
    if suffix(location) == ".parquet":
        if table := read_parquet_columns(location, name, _holds_no_images):
            return table
        rows = CONTAINERS[".parquet"](location, None)
        return Table.of(name, (TableRow(row.values, f"row {row.index}") for row in rows))
    wanted = {normalise_name(column) for column in expected}
    data = read_bytes(location, name)
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, name, wanted)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    is_json = suffix(location) in (".json", ".jsonl", ".ndjson")
    if not is_json:
        require_short_lines(data, name)
    text, notes = text_and_notes(data.removesuffix(b"\x1a"), name, encoding)  # old Windows tools end files with it
    if not text.strip():
        raise InputError(f"{name} is empty, as a failed export leaves it. Save it again, or give it its header.")
    if is_json:
        return replace(read_json(text, name, wanted, by_line=suffix(location) != ".json"), notes=notes)
    return replace(read_delimited(text, name, wanted), notes=notes)


def read_parquet_columns(location: str, name: str, allows: Callable[[pa.DataType], bool]) -> Table | None:
    """Returns None unless the file has rows, and `allows` the type of every column."""
    if CONTAINERS[".parquet"] is not parquet.read_rows:
        return None
    try:
        with open_location(location) as stream, pq.ParquetFile(stream) as file:
            names, types = file.schema_arrow.names, file.schema_arrow.types
            if not (file.metadata.num_rows and names and len(set(names)) == len(names) and all(map(allows, types))):
                return None
            cells = pa.table([_simplest(column) for column in file.read(use_threads=False).columns], names)
    except (OSError, pa.ArrowException):
        return None  # reading it by rows explains what is wrong
    where = concat_texts("row ", pa.array(np.arange(len(cells))).cast(pa.string()))
    return Table(name, names, ColumnRows(cells, where, pa.nulls(len(cells), pa.string()), null_is_absent=False))


def is_parquet_without_images(location: str) -> bool:
    """By its columns' types alone."""
    try:
        with open_location(location) as stream:
            return all(map(_holds_no_images, pq.read_schema(stream).types))
    except (OSError, pa.ArrowException):
        return False


def _holds_no_images(cell_type: pa.DataType) -> bool:
    if pa.types.is_list(cell_type) or pa.types.is_large_list(cell_type):
        return is_plain(cell_type.value_type)
    return is_plain(cell_type) or pa.types.is_temporal(cell_type) or pa.types.is_decimal(cell_type)


def _simplest(column: Column) -> Column:
    cell_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(pa.string() if cell_type == pa.large_string() else cell_type)


def read_bytes(location: str, name: str) -> bytes:
    try:
        with open_location(location) as file:
            if file.seek(0, io.SEEK_END) > MAX_TEXT_BYTES:
                raise InputError(f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes. Split it, or use Parquet.")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Correct its path in the project file.") from None
