"""Handles answers that were saved more than once, of which only the latest counts. A format says which those are."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.arrays import is_null, iter_values, with_values

# Two columns of parsed records. They are null for formats that have no repeats.
OCCASION_TYPES = {
    "occasion": pa.string(),  # equal for the records that are one answer
    "recency": pa.string(),  # the latest of them sorts last
}


class _SavedAnswer(NamedTuple):
    row: int
    recency: str
    where: str


def mark_repeats_unlabelled(parsed: pa.Table, entry_numbers: np.ndarray) -> pa.Table:
    """Returns the parsed records with all but the latest copy of each answer marked as unlabelled.

    `entry_numbers` is [rows]. It numbers the items of `feedback` in the project file, and only records of one item
    repeat each other. An unlabelled record is listed with the reason, but is neither used nor a fault.
    """
    rows = np.flatnonzero(~is_null(parsed["occasion"]) & is_null(parsed["problem"]))
    candidates = parsed.select(["occasion", "recency", "where"]).take(rows)
    occasions = list(zip(entry_numbers[rows].tolist(), iter_values(candidates["occasion"]), strict=True))
    answers = map(_SavedAnswer, rows.tolist(), iter_values(candidates["recency"]), iter_values(candidates["where"]))
    latest: dict[tuple[int, str], _SavedAnswer] = {}
    for occasion, answer in zip(occasions, answers, strict=True):
        if occasion not in latest or answer.recency > latest[occasion].recency:
            latest[occasion] = answer

    problems = {
        row: f"this rater's answer is repeated, and only the latest counts ({latest[occasion].where})"
        for row, occasion in zip(rows.tolist(), occasions, strict=True)
        if latest[occasion].row != row
    }
    new_values = {"problem": list(problems.values()), "unlabelled": [True] * len(problems)}
    return with_values(parsed, np.array(list(problems), int), new_values)
