"""Parquet tables that carry a format version."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.core.errors import NewerFormatError, StoreError, first_line
from curation_pipeline.core.store.records import refuse_newer_format

TABLE_FORMAT = 1
_VERSION_KEY = b"curation_format_version"


def encode_table(table: pa.Table) -> bytes:
    """Equal tables give equal bytes, whatever their chunks, so the bytes can serve as a data version."""
    sink = pa.BufferOutputStream()
    stamped = table.combine_chunks().replace_schema_metadata({_VERSION_KEY: str(TABLE_FORMAT)})
    pq.write_table(stamped, sink, compression="zstd", row_group_size=65_536)
    return sink.getvalue().to_pybytes()


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            refuse_newer_format(path, int((file.schema_arrow.metadata or {}).get(_VERSION_KEY, 0)), TABLE_FORMAT)
            return file.read(columns=None if columns is None else list(columns))
    except (OSError, pa.ArrowInvalid) as error:
        raise StoreError(f"Cannot read {path}: {first_line(error)}. Materialize its asset again.") from None


def read_table_or_none(path: Path, columns: Sequence[str] | None = None) -> pa.Table | None:
    """A table that only saves work: None if it is missing or damaged."""
    try:
        return read_table(path, columns)
    except NewerFormatError:
        raise
    except StoreError:
        return None
