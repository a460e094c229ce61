"""Reading Parquet files whose rows hold the bytes of images, or their paths. A `location` is a path or a URL.

Each public function raises InputError if the file cannot be read.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.errors import InputError, first_line
from curation_pipeline.images.containers.base import Row, WantedRows, to_blobs
from curation_pipeline.images.locations import open_location

_BYTES_PER_BATCH = 16 << 20
_MAX_ROWS_PER_BATCH = 256


def read_rows(location: str, wanted: WantedRows | None) -> Iterator[Row]:
    """Yields all rows of each row group that holds a `wanted` row. With None, it yields every row.

    `wanted` holds indices of rows in the whole file. In a row's values, bytes are wrapped as `Blob`s.
    """
    try:
        with open_location(location) as stream:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            first_index = 0
            for group in range(file.num_row_groups):
                indices = range(first_index, first_index + file.metadata.row_group(group).num_rows)
                first_index = indices.stop
                if not indices or (wanted is not None and not any(index in wanted for index in indices)):
                    continue
                for index, values in zip(indices, _read_row_group(file, group), strict=True):
                    yield Row(index, {column: to_blobs(value) for column, value in values.items()})
    except (OSError, OverflowError, pa.ArrowException) as error:
        raise _unreadable_error(location, error) from None


def _read_row_group(file: pq.ParquetFile, group: int) -> Iterator[dict[str, Any]]:
    """Yields the values of each row of a row group, holding only about 16 MiB of them at a time."""
    metadata = file.metadata.row_group(group)
    rows_that_fit = _BYTES_PER_BATCH * metadata.num_rows // max(metadata.total_byte_size, 1)
    batch_size = min(max(rows_that_fit, 1), _MAX_ROWS_PER_BATCH)
    for batch in file.iter_batches(batch_size, row_groups=[group], use_threads=False):
        yield from batch.to_pylist()


def count_rows(location: str) -> int:
    """Returns the number of rows, from the file's footer alone."""
    try:
        with open_location(location) as stream:
            return pq.read_metadata(stream).num_rows
    except (OSError, pa.ArrowException) as error:
        raise _unreadable_error(location, error) from None


def class_names(location: str) -> dict[str, list[str]]:
    """Returns the class names of each ClassLabel column, which Hugging Face's `datasets` writes into the schema."""
    try:
        with open_location(location) as stream:
            schema_metadata = pq.read_schema(stream).metadata or {}
        features = json.loads(schema_metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _unreadable_error(location, error) from None
    return {
        column: feature.get("names") or []
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _unreadable_error(location: str, error: Exception) -> InputError:
    return InputError(f"{location} is not readable as Parquet: {first_line(error)} Replace or remove it.")
