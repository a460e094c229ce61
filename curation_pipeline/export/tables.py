"""`curation export`: writing one of a project's tables, with its images, in a format that other tools take.

A *listing* is a table whose rows can be read together with their images.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.core.progress import log
from curation_pipeline.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.export import WRITERS
from curation_pipeline.export.destination import new_destination
from curation_pipeline.export.freshness import bring_up_to_date
from curation_pipeline.export.listing import TABLES_WITH_IMAGES, Listing, iterate_rows
from curation_pipeline.export.options import Options
from curation_pipeline.export.outgoing import OutgoingListing
from curation_pipeline.export.writers.spreadsheet import CSV_ENCODING, write_csv
from curation_pipeline.project import SIDE_TABLES, Project

_TABLES_WITHOUT_IMAGES = ("raters", "evaluation", "learning_curve", "training", "judgements", "raw_images")
_DEFAULT_OPTIONS = Options()
_FORMAT_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".tar": "webdataset"}


def export_table(
    project: Project,
    destination: Path,
    *,
    table: str = "curated_images",
    format: str | None = None,
    options: Options = _DEFAULT_OPTIONS,
    tell: Callable[[str], object] = log.warning,
) -> int:
    """Exports a stored table, after checking that it is up to date. Returns how many rows were written.

    It raises ConfigError for an unknown table, InputError for an empty one, and StoreError if a run is needed first.

    Args:
        project: The project whose results are exported.
        destination: A new file or folder. It appears whole or not at all.
        table: The table's name.
        format: A name in `WRITERS`. By default the destination's suffix decides, and without a known one it is
            `folder`.
        options: What the format's writer is told.
        tell: Is given a sentence if the table was out of date, or was made with overridden settings.
    """
    format = format or _FORMAT_BY_SUFFIX.get(destination.suffix.lower(), "folder")
    destination = destination.absolute()
    WRITERS.require(format)
    require_exportable(table)
    depends_on_labels = table == "curated_images" or format == "pickapic"
    for note in bring_up_to_date(project.config, table, depends_on_labels=depends_on_labels):
        tell(note)

    if table in _TABLES_WITHOUT_IMAGES:
        rows = project.table(table)
        _require_rows(project, table, rows)
        return _export_without_images(table, rows, destination, format)
    listing = Listing(project, table)
    _require_rows(project, table, listing.table)
    return export_listing(listing, destination, format, options)


def require_exportable(table: str) -> None:
    """Raises ConfigError unless there is a table of this name to export."""
    known_tables = [*TABLES_WITH_IMAGES, *_TABLES_WITHOUT_IMAGES]
    if table not in known_tables:
        raise ConfigError(f"There is no table '{table}' to export. {did_you_mean(table, known_tables)}")


def export_listing(listing: Listing, destination: Path, format: str, options: Options = _DEFAULT_OPTIONS) -> int:
    """Writes a listing's rows and images to a new file or folder, in one of `WRITERS`. Returns how many rows."""
    with new_destination(destination) as temporary:
        outgoing = OutgoingListing(listing, keep_metadata=options.keep_metadata)
        write = WRITERS[format]
        return write(outgoing, temporary, replace(options, name=destination.name))


def _require_rows(project: Project, name: str, rows: pa.Table) -> None:
    """Raises InputError for an empty table, with any note on why from the step of the pipeline that made it."""
    if not len(rows):
        note = "" if name in SIDE_TABLES else project.metadata(name).get("note", "")
        raise InputError(f"'{name}' is empty, so there is nothing to export. {note}".strip())


def _export_without_images(name: str, rows: pa.Table, destination: Path, format: str) -> int:
    """Writes a table as it is, and returns its number of rows. The format must be `csv` or `parquet`."""
    if format not in ("csv", "parquet"):
        raise ConfigError(f"'{name}' is exported without images. Give it a name that ends with .csv or .parquet.")
    with new_destination(destination) as path:
        if format == "parquet":
            pq.write_table(rows, path)
        else:
            with path.open("w", newline="", encoding=CSV_ENCODING) as file:
                write_csv(file, rows.column_names, iterate_rows(rows))
    return len(rows)
