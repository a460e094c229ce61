"""`curation export`: a table with its images, in a form that other tools take.

A format is one function and one line.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from curation_pipeline.errors import ConfigError, InputError, Rejected
from curation_pipeline.listing import Listing
from curation_pipeline.project import Project
from curation_pipeline.registry import Registry
from curation_pipeline.store.files import temporary_beside


@dataclass(frozen=True)
class Options:
    min_margin: float = 0.5  # of a confident pair, in standard deviations of the scores
    url_prefix: str = "/data/local-files/?d="
    shard_bytes: int = 1 << 30
    name: str = ""  # of the destination


Writer = Callable[[Listing, Path, Options], int]
"""Makes the file or folder at the path, and returns how many rows it holds."""

WRITERS: Registry[Writer] = Registry(
    "export format",
    {
        "folder": f"{__name__}.files:write_folder",
        "webdataset": f"{__name__}.files:write_webdataset",
        "csv": f"{__name__}.spreadsheet:write_listing",
        "parquet": f"{__name__}.parquet:write_parquet",
        "pickapic": f"{__name__}.pairs:write_pairs",
        "label_studio": f"{__name__}.label_studio:write_tasks",
    },
)
_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".tar": "webdataset"}


def export(
    project: Project,
    destination: Path,
    *,
    table: str = "curated_images",
    format: str | None = None,
    options: Options = Options(),
) -> int:
    """The destination appears whole or not at all, and nothing is overwritten. Its suffix gives the default format."""
    write = WRITERS[format or _BY_SUFFIX.get(destination.suffix.lower(), "folder")]
    listing, destination = Listing(project, table), destination.absolute()
    if not len(listing.table):
        raise InputError(
            f"'{table}' is empty, so there is nothing to export. {project.metadata(table).get('note', '')}".strip()
        )
    with new_path(destination) as temporary:
        try:
            return write(listing, temporary, replace(options, name=destination.name))
        except Rejected as problem:
            raise InputError(f"An image of '{table}' cannot be read: {problem}.") from None


@contextmanager
def new_path(destination: Path) -> Iterator[Path]:
    """Yields where to write, and moves the result into place."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise ConfigError(f"{destination} already exists. Choose a new name, or remove it first.")
    temporary = temporary_beside(destination)
    try:
        yield temporary
        if destination.is_dir():
            destination.rmdir()
        temporary.rename(destination)
    finally:
        shutil.rmtree(temporary) if temporary.is_dir() else temporary.unlink(missing_ok=True)
