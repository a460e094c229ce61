"""The one record of images that passed the scan of their headers, and later failed to decode.

Such a failure comes to light only after `raw_images` and `judgements` are stored. Stored outputs never change, so
whoever loads those tables lays this record over them.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.tables import encode_table, read_table_or_none
from curation_pipeline.core.store.workdir import WorkFolder

_RECORD_FILE = "image_embeddings/undecodable.parquet"
# `decoder` is the decoder's version, or null where the file had changed, which says nothing of the image.
UNDECODABLE_SCHEMA = pa.schema({"image_id": pa.string(), "reason": pa.string(), "decoder": pa.int32()})


def read_undecodable(work: WorkFolder) -> pa.Table:
    """Returns the project's images that have failed to decode, with the columns `image_id`, `reason` and `decoder`."""
    table = read_table_or_none(work.path / _RECORD_FILE)
    if table is not None:
        return table
    # In the work folders of earlier releases, each asset that decodes has a table of its own.
    rows = []
    for asset in ("image_embeddings", "sample_losses"):
        output = work.latest(asset)
        if output:
            rows += output.table_or_empty("failures", UNDECODABLE_SCHEMA).to_pylist()
    return pa.Table.from_pylist(rows, UNDECODABLE_SCHEMA)


def write_undecodable(work: WorkFolder, table: pa.Table) -> None:
    """Replaces the project's record of the images that have failed to decode."""
    write_atomically(work.path / _RECORD_FILE, encode_table(table.sort_by("image_id")))


def with_decoding_failures(known: pa.Table, reasons: Mapping[str, str], decoder: int | None) -> pa.Table:
    """Returns the table of known failures with more rows: one for each image id in `reasons`.

    Args:
        decoder: The version of the decoder that failed, or None if the files had changed since they were scanned.
    """
    rows = [{"image_id": image_id, "reason": reason, "decoder": decoder} for image_id, reason in reasons.items()]
    return pa.concat_tables([known, pa.Table.from_pylist(rows, UNDECODABLE_SCHEMA)])


def mark_failed_rows(table: pa.Table, status: str, reasons: pa.ChunkedArray | pa.Array) -> pa.Table:
    """Returns the table with a new `status` and `reason` in each row that was `ok` and has failed.

    Args:
        table: Has the columns `status` and `reason`, as `raw_images` and `judgements` do.
        status: The status that a failed row gets.
        reasons: [rows] Why each row has failed, or null if it has not.
    """
    has_failed = pc.and_(reasons.is_valid(), pc.equal(table["status"], "ok"))
    for column, new_values in (("status", status), ("reason", reasons)):
        values = pc.if_else(has_failed, new_values, table[column])
        table = table.set_column(table.column_names.index(column), column, values)
    return table
