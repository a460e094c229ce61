"""Everything that is written for use outside a project."""

from collections.abc import Callable
from pathlib import Path

from curation_pipeline.core.registry import Registry
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.options import Options

__all__ = ["WRITERS", "Listing", "Options", "Writer"]

Writer = Callable[[Listing, Path, Options], int]
"""Makes the file or folder at the path, and returns how many rows it holds."""

WRITERS: Registry[Writer] = Registry(
    "export format",
    {
        "folder": f"{__name__}.writers.folder:write_folder",
        "webdataset": f"{__name__}.writers.webdataset:write_webdataset",
        "csv": f"{__name__}.writers.spreadsheet:write_listing",
        "parquet": f"{__name__}.writers.parquet:write_parquet",
        "pickapic": f"{__name__}.writers.pairs:write_pairs",
        "label_studio": f"{__name__}.writers.label_studio:write_tasks",
    },
)
