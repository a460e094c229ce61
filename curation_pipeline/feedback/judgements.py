"""The columns and statuses of the `judgements` table, which has a row for each answer in the feedback."""

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.arrays import Column, with_values

# The values of `status`.
OK = "ok"  # it is used
REJECTED = "rejected"  # something is wrong with it
UNLABELLED = "unlabelled"  # it is in order, but holds no judgement
SET_ASIDE = "set_aside"  # it is in order, but is not used; `reason` says why

DROPPED = "dropped in review"  # the `reason` of a judgement that a reviewer has set aside
OTHER_ANSWERS = "other_answers"  # a column: where a label is several raters' consensus, each one's own target

JUDGEMENTS_SCHEMA = pa.schema(
    {
        "sample_id": pa.string(),
        "kind": pa.string(),  # rating, pair, ...
        "aspect": pa.string(),  # what was judged, such as quality
        "source": pa.string(),  # its item of `feedback` in the project file, usually by its path
        "row": pa.int64(),  # the record's position in its source, from 0
        "image_ids": pa.list_(pa.string()),
        "prompt": pa.string(),
        "group": pa.string(),  # judgements of one group stay in one split, unless the user states their splits
        "split": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),  # why it is not used
        "label": pa.string(),  # the answer as people read it
        "target": pa.list_(pa.float64()),  # the answer as numbers to train on
        "rater": pa.string(),
        "weight": pa.float64(),
        "decision": pa.string(),  # a reviewer's keep, fix or drop
    }
)
# The details lie row for row beside that table, and hold what few readers need.
DETAILS_SCHEMA = pa.schema(
    {
        "fields": pa.large_string(),  # the user's own record, as JSON
        "where": pa.string(),  # its file and line
        "written_label": pa.string(),  # the label and the target from before a reviewer's fix; else null
        "written_target": pa.list_(pa.float64()),
        "paths": pa.list_(pa.string()),  # of its images
        "attachment": pa.large_binary(),  # a label that is a file, such as a mask
        OTHER_ANSWERS: pa.list_(pa.list_(pa.float64())),
        "split_is_hashed": pa.bool_(),  # whether a hash of its group chose the split, and not the user
    }
)


def set_aside(judgements: pa.Table, rows: np.ndarray, reason: str | Column) -> pa.Table:
    """Returns the table with the status `set_aside` at the positions `rows`. `reason` is one text, or one for each."""
    reasons = pa.repeat(reason, len(rows)) if isinstance(reason, str) else reason
    return with_values(judgements, rows, {"status": pa.repeat(SET_ASIDE, len(rows)), "reason": reasons})
