"""The stored `raw_images`, as later assets read it."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.undecodable import mark_failed_rows
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.images.catalog import usable_images


@dataclass(frozen=True)
class RawImages:
    output: Output
    undecodable: pa.Table

    def table(self) -> pa.Table:
        """A row for each file. Those that failed to decode are rejected."""
        table, failed = self.output.table(), self.undecodable
        if not len(failed):
            return table
        return mark_failed_rows(
            table, "rejected", failed["reason"].take(pc.index_in(table["image_id"], failed["image_id"]))
        )

    def usable(self) -> pa.Table:
        return usable_images(self.table())
