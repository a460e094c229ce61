"""Parquet with image bytes or paths."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.core.errors import InputError, first_line
from curation_pipeline.images.containers.base import Row, WantedRows, to_blobs
from curation_pipeline.images.locations import open_location

_BATCH_BYTES = 16 << 20


def read_rows(location: str, wanted: WantedRows | None) -> Iterator[Row]:
    try:
        with open_location(location) as stream:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            start = 0
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                indices = range(start, start + group.num_rows)
                start = indices.stop
                if not indices or (wanted is not None and not any(index in wanted for index in indices)):
                    continue
                size = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 256)
                batches = file.iter_batches(size, row_groups=[number], use_threads=False)
                for index, values in zip(indices, (row for batch in batches for row in batch.to_pylist()), strict=True):
                    yield Row(index, {column: to_blobs(value) for column, value in values.items()})
    except (OSError, OverflowError, pa.ArrowException) as error:
        raise _unreadable(location, error) from None


def count_rows(location: str) -> int:
    try:
        with open_location(location) as stream:
            return pq.read_metadata(stream).num_rows
    except (OSError, pa.ArrowException) as error:
        raise _unreadable(location, error) from None


def class_names(location: str) -> dict[str, list[str]]:
    """The names of each ClassLabel column, which `datasets` writes into the schema."""
    try:
        with open_location(location) as stream:
            about = (pq.read_schema(stream).metadata or {}).get(b"huggingface", b"{}")
        features = json.loads(about).get("info", {}).get("features", {})
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _unreadable(location, error) from None
    labels = {name: own for name, own in features.items() if isinstance(own, dict) and own.get("_type") == "ClassLabel"}
    return {name: own.get("names") or [] for name, own in labels.items()}


def _unreadable(location: str, error: Exception) -> InputError:
    return InputError(f"{location} is not readable as Parquet: {first_line(error)} Replace or remove it.")
