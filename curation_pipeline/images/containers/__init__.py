"""Containers: files that hold many images, or rows that point to them. Each is read as a stream of rows.

base: `Row` and `Blob`, which every container yields.
parquet, jsonl, tar: The built-in readers.
tar_index, tar_grouping: Walking a tar's headers, and telling which of its files make a row.
"""

from curation_pipeline.core.registry import Registry
from curation_pipeline.images.containers.base import Container

CONTAINERS: Registry[Container] = Registry(
    "container",
    {
        ".parquet": f"{__name__}.parquet:read_rows",
        ".tar": f"{__name__}.tar:read_rows",
        ".jsonl": f"{__name__}.jsonl:read_rows",
    },
)
"""The function that reads each kind of container, by the file's suffix in lower case."""
