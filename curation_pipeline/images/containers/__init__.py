"""Files that hold many images, or rows that point to them. Each is read as a stream of rows."""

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
