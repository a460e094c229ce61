"""Reads a feedback file as a table of records: CSV, TSV, JSON, JSON Lines, Parquet or xlsx, as people save them.

A `location` is a file's full path or URL, and its `name` is what messages call it.
"""

import io
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.arrays import Column, concat_texts
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import MAX_TEXT_BYTES, Table, TableRow
from curation_pipeline.feedback.readers.column_rows import ColumnRows, is_scalar_type
from curation_pipeline.feedback.readers.delimited import read_delimited, refuse_long_lines
from curation_pipeline.feedback.readers.encoding import text_and_notes
from curation_pipeline.feedback.readers.json_records import read_json
from curation_pipeline.feedback.readers.workbook import read_workbook
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline.images.locations import open_location, suffix

_ZIP_SIGNATURE = b"PK\x03\x04"  # an xlsx file is a zip archive
_OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"
_END_OF_FILE_MARK = b"\x1a"  # old Windows tools end files with it


def read_table(location: str, name: str, expected: Collection[str], encoding: str | None = None) -> Table:
    """Reads a file of any supported type, with its rows as a list.

    Args:
        location: The file's full path or URL.
        name: What messages call it.
        expected: Names of columns that it may have. They tell the header from a title above it.
        encoding: That of a text file. Left out, it is detected.

    Raises:
        InputError: The file as a whole cannot be read. A single bad row has a `problem` instead.
    """
    table = read_columnar_table(location, name, expected, encoding)
    return replace(table, rows=list(table.rows))


def read_columnar_table(location: str, name: str, expected: Collection[str], encoding: str | None = None) -> Table:
    """Like `read_table`, but where the file allows it the rows stay Arrow columns, which take far less memory."""
    if suffix(location) == ".parquet":
        if table := read_parquet_columns(location, name, _cannot_hold_images):
            return table
        rows = CONTAINERS[".parquet"](location, None)
        return Table.of(name, (TableRow(row.values, f"row {row.index}") for row in rows))

    wanted = {normalise_name(column) for column in expected}
    data = read_bytes(location, name)
    if data.startswith(_ZIP_SIGNATURE):
        return read_workbook(data, name, wanted)
    if data.startswith(_OLD_EXCEL_SIGNATURE):
        raise InputError(f"{name} is an old or password-protected Excel file. Save it as .xlsx or CSV.")

    is_json = suffix(location) in (".json", ".jsonl", ".ndjson")
    if not is_json:
        refuse_long_lines(data, name)
    text, notes = text_and_notes(data.removesuffix(_END_OF_FILE_MARK), name, encoding)
    if not text.strip():
        raise InputError(f"{name} is empty, as a failed export leaves it. Save it again, or give it its header.")
    if is_json:
        table = read_json(text, name, wanted, is_json_lines=suffix(location) != ".json")
    else:
        table = read_delimited(text, name, wanted)
    return replace(table, notes=notes)


def read_parquet_columns(location: str, name: str, allows_type: Callable[[pa.DataType], bool]) -> Table | None:
    """Reads a Parquet file as Arrow columns, which is the quick way. Returns None if it must be read row by row.

    That is so if it has no rows, a repeated column name or a column whose type is not allowed, if it is damaged, or if
    a plug-in has replaced the reader of Parquet files.
    """
    if CONTAINERS[".parquet"] is not parquet.read_rows:
        return None
    try:
        with open_location(location) as stream, pq.ParquetFile(stream) as file:
            names = file.schema_arrow.names
            if not file.metadata.num_rows or not names or len(set(names)) < len(names):
                return None
            if not all(map(allows_type, file.schema_arrow.types)):
                return None
            cells = pa.table([_in_simplest_type(column) for column in file.read(use_threads=False).columns], names)
    except (OSError, pa.ArrowException):
        return None  # reading it by rows explains what is wrong
    where = concat_texts("row ", pa.array(np.arange(len(cells))).cast(pa.string()))
    no_problems = pa.nulls(len(cells), pa.string())
    return Table(name, names, ColumnRows(cells, where, no_problems, null_is_absent=False))


def is_parquet_without_images(location: str) -> bool:
    """Whether the file is Parquet, and none of its columns has a type that could hold an image's bytes."""
    try:
        with open_location(location) as stream:
            return all(map(_cannot_hold_images, pq.read_schema(stream).types))
    except (OSError, pa.ArrowException):
        return False


def read_bytes(location: str, name: str) -> bytes:
    """Returns all of a feedback file's bytes. Raises InputError if it is missing, unreadable or enormous."""
    try:
        with open_location(location) as file:
            if file.seek(0, io.SEEK_END) > MAX_TEXT_BYTES:
                raise InputError(f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes. Split it, or use Parquet.")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Correct its path in the project file.") from None


def _cannot_hold_images(cell_type: pa.DataType) -> bool:
    """Whether cells of this type are texts, numbers, booleans, times or simple lists, and so no image's bytes."""
    if pa.types.is_list(cell_type) or pa.types.is_large_list(cell_type):
        return is_scalar_type(cell_type.value_type)
    return is_scalar_type(cell_type) or pa.types.is_temporal(cell_type) or pa.types.is_decimal(cell_type)


def _in_simplest_type(column: Column) -> Column:
    """Returns the column without dictionary encoding, and with large strings as ordinary ones."""
    cell_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(pa.string() if cell_type == pa.large_string() else cell_type)
