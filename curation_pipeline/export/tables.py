"""`curation export`: a table with its images, in a form that other tools take."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.core.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.core.progress import log
from curation_pipeline.export import WRITERS
from curation_pipeline.export.destination import new_destination
from curation_pipeline.export.freshness import bring_up_to_date
from curation_pipeline.export.listing import TABLES, Listing
from curation_pipeline.export.options import Options
from curation_pipeline.export.outgoing import OutgoingListing
from curation_pipeline.export.writers.spreadsheet import CSV_ENCODING, write_csv
from curation_pipeline.project import SIDE_TABLES, Project

PLAIN_TABLES = ("raters", "evaluation", "learning_curve", "training", "judgements", "raw_images")
_DEFAULTS = Options()
_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".tar": "webdataset"}


def export_table(
    project: Project,
    destination: Path,
    *,
    table: str = "curated_images",
    format: str | None = None,
    options: Options = _DEFAULTS,
    tell: Callable[[str], object] = log.warning,
) -> int:
    """The destination appears whole or not at all, and nothing is overwritten. Its suffix gives the default format.

    `tell` gets a sentence if the table was out of date, or was made with overridden settings.
    """
    format, destination = format or _BY_SUFFIX.get(destination.suffix.lower(), "folder"), destination.absolute()
    WRITERS.require(format)
    if table not in (*TABLES, *PLAIN_TABLES):
        raise ConfigError(f"There is no table '{table}' to export. {did_you_mean(table, [*TABLES, *PLAIN_TABLES])}")
    follows_labels = table == "curated_images" or format == "pickapic"
    for note in bring_up_to_date(project.config, table, follows_labels=follows_labels):
        tell(note)
    if table in PLAIN_TABLES:
        return _export_plain(_refuse_empty(project, table, project.table(table)), destination, table, format)
    listing = Listing(project, table)
    _refuse_empty(project, table, listing.table)
    return export_listing(listing, destination, format, options)


def export_listing(listing: Listing, destination: Path, format: str, options: Options = _DEFAULTS) -> int:
    with new_destination(destination) as temporary:
        outgoing = OutgoingListing(listing, keep_metadata=options.keep_metadata)
        return WRITERS[format](outgoing, temporary, replace(options, name=destination.name))


def _refuse_empty(project: Project, name: str, table: pa.Table) -> pa.Table:
    if not len(table):
        note = "" if name in SIDE_TABLES else project.metadata(name).get("note", "")
        raise InputError(f"'{name}' is empty, so there is nothing to export. {note}".strip())
    return table


def _export_plain(table: pa.Table, destination: Path, name: str, format: str) -> int:
    if format not in ("csv", "parquet"):
        raise ConfigError(f"'{name}' is exported without images. Give it a name that ends with .csv or .parquet.")
    with new_destination(destination) as path:
        if format == "parquet":
            pq.write_table(table, path)
        else:
            with path.open("w", newline="", encoding=CSV_ENCODING) as file:
                write_csv(
                    file, table.column_names, (row for part in table.to_batches(1024) for row in part.to_pylist())
                )
    return len(table)
