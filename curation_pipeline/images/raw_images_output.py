"""The stored output of `raw_images`, the step that lists and checks a project's images, as later steps read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.tables import read_table_or_none
from curation_pipeline.core.store.undecodable import mark_failed_rows
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.images.catalog import usable_images


@dataclass(frozen=True)
class RawImages:
    """The project's images. The scan checks only a file's structure, so some turn out to be bad when they are decoded.

    Attributes:
        output: The files that `raw_images` stored.
        undecodable: The `image_id` and `reason` of each image that has failed to decode since.
    """

    output: Output
    undecodable: pa.Table

    def table(self) -> pa.Table:
        """Returns `raw_images`, with a row for each image file. Those that failed to decode are marked as rejected."""
        return with_failures_rejected(self.output.table(), self.undecodable)

    def usable(self) -> pa.Table:
        """Returns the rows of `table` that are not rejected."""
        return usable_images(self.table())


def with_failures_rejected(table: pa.Table, undecodable: pa.Table) -> pa.Table:
    """Returns rows of `raw_images` in which the `undecodable` images are marked as rejected, each with its reason."""
    if not len(undecodable):
        return table
    failure_of_row = pc.index_in(table["image_id"], undecodable["image_id"])
    return mark_failed_rows(table, "rejected", undecodable["reason"].take(failure_of_row))


def stored_listings(work_path: Path, columns: Sequence[str] | None = None) -> Iterator[tuple[str, pa.Table]]:
    """Yields the version and the table of each output of `raw_images` that a work folder holds, the newest first."""
    table_files = work_path.glob(f"raw_images/*/{TABLE_FILE}")
    for table_file in sorted(table_files, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        table = read_table_or_none(table_file, columns)
        if table is not None:
            yield table_file.parent.name, table
