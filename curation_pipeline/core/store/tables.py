"""Parquet tables that carry a format version."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.errors import NewerFormatError, StoreError, first_line

TABLE_FORMAT = 1
_FORMAT_KEY = b"curation_format_version"  # in the schema's metadata
_ROWS_PER_GROUP = 65_536


def encode_table(table: pa.Table) -> bytes:
    """Returns the table as a Parquet file. Equal tables give equal bytes, so their hash can serve as a version."""
    # How a table is chunked in memory would otherwise show in the file.
    with_format = table.combine_chunks().replace_schema_metadata({_FORMAT_KEY: str(TABLE_FORMAT)})
    buffer = pa.BufferOutputStream()
    pq.write_table(with_format, buffer, compression="zstd", row_group_size=_ROWS_PER_GROUP)
    return buffer.getvalue().to_pybytes()


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """Returns a stored table, or only these of its columns.

    Raises:
        StoreError: The file is missing, damaged, or from a newer release.
    """
    try:
        with pq.ParquetFile(path) as file:
            metadata = file.schema_arrow.metadata or {}
            refuse_newer_format(path, int(metadata.get(_FORMAT_KEY, 0)), TABLE_FORMAT)
            return file.read(columns=None if columns is None else list(columns))
    except (OSError, pa.ArrowInvalid) as error:
        raise StoreError(f"Cannot read {path}: {first_line(error)}. 'curation run' makes it again.") from None


def read_table_or_none(path: Path, columns: Sequence[str] | None = None) -> pa.Table | None:
    """Returns a table that can be computed again, or None if it is missing or damaged. A newer format is an error."""
    try:
        return read_table(path, columns)
    except NewerFormatError:
        raise
    except StoreError:
        return None
