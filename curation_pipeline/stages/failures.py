"""Images that fail to decode are found after `raw_images` and `judgements` are stored, and laid over them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.judgements import OK, REJECTED, SET_ASIDE
from curation_pipeline.stages.embeddings import FAILURES
from curation_pipeline.store.workdir import Output


def failures_in(*outputs: Output | None) -> pa.Table:
    found = [o.table(FAILURES, ["image_id", "reason"]) for o in outputs if o and o.has_table(FAILURES)]
    return (
        pa.concat_tables(found) if found else pa.schema({"image_id": pa.string(), "reason": pa.string()}).empty_table()
    )


def mark_images(raw_images: pa.Table, failures: pa.Table) -> pa.Table:
    if not len(failures):
        return raw_images
    return _mark(
        raw_images, REJECTED, failures["reason"].take(pc.index_in(raw_images["image_id"], failures["image_id"]))
    )


def mark_judgements(judgements: pa.Table, failures: pa.Table) -> pa.Table:
    if not len(failures):
        return judgements
    lists = judgements["image_ids"].combine_chunks()
    failure = np.full(len(judgements), -1)
    found = pc.index_in(pc.list_flatten(lists), failures["image_id"]).fill_null(-1).to_numpy()
    np.maximum.at(failure, pc.list_parent_indices(lists).to_numpy(), found)
    reasons = failures["reason"].take(pa.array(failure, mask=failure < 0))
    return _mark(judgements, SET_ASIDE, pc.binary_join_element_wise("one of its images is rejected", reasons, ": "))


def _mark(table: pa.Table, status: str, reasons: pa.ChunkedArray) -> pa.Table:
    failed = pc.and_(reasons.is_valid(), pc.equal(table["status"], OK))
    for name, values in (("status", status), ("reason", reasons)):
        table = table.set_column(table.column_names.index(name), name, pc.if_else(failed, values, table[name]))
    return table
