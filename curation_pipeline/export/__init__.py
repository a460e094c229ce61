"""Everything that leaves a project: its tables with their images, its reward, and scores of other files.

- `tables` is `curation export`. `freshness` first checks that the table is up to date, `listing` and `outgoing` give
  its rows with their images and `captions`, `privacy` cleans the images, and `writers` has a module for each format.
- `reward` is `curation export-reward`, with `reward_graphs` and `reward_tokenizers`. `portable` is the code that runs
  inside the exported folder.
- `scores` is `curation score`, `checkpoints` exchanges heads and encoders with other tools, and `dataset` is
  `ImageDataset`.
- `destination` makes any of these appear whole or not at all.

To add an export format, write a `Writer` and register it in `WRITERS`.
"""

from collections.abc import Callable
from pathlib import Path

from curation_pipeline.core.registry import Registry
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.options import Options

__all__ = ["WRITERS", "Listing", "Options", "Writer"]

Writer = Callable[[Listing, Path, Options], int]
"""Writes a table's rows as a new file or folder at the path, and returns how many rows it wrote.

The listing's rows have a `caption`, and its images come without private metadata unless the options keep that.
"""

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
