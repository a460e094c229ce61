"""The `judgements` table: its statuses, its columns, and the feedback entry behind a row."""

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.arrays import Column, with_values

OK, REJECTED, UNLABELLED, SET_ASIDE = "ok", "rejected", "unlabelled", "set_aside"
DROPPED = "dropped in review"  # a reason for being set aside
OTHER_ANSWERS = "other_answers"  # a role that formats may fill: each single rater's target, beside their consensus
JUDGEMENTS_SCHEMA = pa.schema(
    {
        "sample_id": pa.string(),
        "kind": pa.string(),
        "aspect": pa.string(),
        "source": pa.string(),
        "row": pa.int64(),
        "image_ids": pa.list_(pa.string()),
        "prompt": pa.string(),
        "group": pa.string(),
        "split": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "label": pa.string(),
        "target": pa.list_(pa.float64()),
        "rater": pa.string(),
        "weight": pa.float64(),
        "decision": pa.string(),
    }
)
# The details lie row for row beside it, and hold what few readers need.
# `fields` is the user's own record, as JSON, and `where` names its file and line.
DETAILS_SCHEMA = pa.schema(
    {
        "fields": pa.large_string(),
        "where": pa.string(),
        "written_label": pa.string(),  # these two only where a review has corrected them
        "written_target": pa.list_(pa.float64()),
        "paths": pa.list_(pa.string()),
        "attachment": pa.large_binary(),
        OTHER_ANSWERS: pa.list_(pa.list_(pa.float64())),
    }
)


def set_aside(judgements: pa.Table, rows: np.ndarray, reason: str | Column) -> pa.Table:
    reasons = pa.repeat(reason, len(rows)) if isinstance(reason, str) else reason
    return with_values(judgements, rows, {"status": pa.repeat(SET_ASIDE, len(rows)), "reason": reasons})
