"""The one record of images that passed the scan and then failed to decode.

That is found only after `raw_images` and `judgements` are stored, so their readers lay this record over them.
"""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.tables import encode_table, read_table_or_none
from curation_pipeline.core.store.workdir import WorkFolder

_FILE = "image_embeddings/undecodable.parquet"
# `decoder` is the decoder's version, or null where the file had changed, which says nothing of the image.
UNDECODABLE_SCHEMA = pa.schema({"image_id": pa.string(), "reason": pa.string(), "decoder": pa.int32()})


def read_undecodable(work: WorkFolder) -> pa.Table:
    if (table := read_table_or_none(work.path / _FILE)) is not None:
        return table
    # Before format 3, each asset that decodes kept a table of its own.
    outputs = filter(None, map(work.latest, ("image_embeddings", "sample_losses")))
    rows = [row for output in outputs for row in output.table_or_empty("failures", UNDECODABLE_SCHEMA).to_pylist()]
    return pa.Table.from_pylist(rows, UNDECODABLE_SCHEMA)


def write_undecodable(work: WorkFolder, table: pa.Table) -> None:
    write_atomically(work.path / _FILE, encode_table(table.sort_by("image_id")))


def with_decoding_failures(known: pa.Table, reasons: Mapping[str, str], decoder: int | None) -> pa.Table:
    rows = [{"image_id": image, "reason": reason, "decoder": decoder} for image, reason in reasons.items()]
    return pa.concat_tables([known, pa.Table.from_pylist(rows, UNDECODABLE_SCHEMA)])


def mark_failed_rows(table: pa.Table, status: str, reasons: pa.ChunkedArray | pa.Array) -> pa.Table:
    """Gives this status to each `ok` row that has one of the `reasons`."""
    failed = pc.and_(reasons.is_valid(), pc.equal(table["status"], "ok"))
    for name, values in (("status", status), ("reason", reasons)):
        table = table.set_column(table.column_names.index(name), name, pc.if_else(failed, values, table[name]))
    return table
