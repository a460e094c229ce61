"""Answers that were saved more than once, of which only the latest counts."""

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.arrays import is_null, iter_values, with_values

OCCASION_TYPES = {
    "occasion": pa.string(),  # equal for the records that are one answer
    "recency": pa.string(),  # the latest of them sorts last
}


def without_repeats(parsed: pa.Table, origins: np.ndarray) -> pa.Table:
    """Returns parsed records in which each repeat is unlabelled. Only rows with one of `origins` repeat each other."""
    rows = np.flatnonzero(~is_null(parsed["occasion"]) & is_null(parsed["problem"]))
    own = parsed.select(["occasion", "recency", "where"]).take(rows)
    occasions = list(zip(origins[rows].tolist(), iter_values(own["occasion"]), strict=True))
    latest: dict[tuple[int, str], tuple[str, np.integer, str]] = {}
    for row, occasion, recency, where in zip(
        rows, occasions, iter_values(own["recency"]), iter_values(own["where"]), strict=True
    ):
        if occasion not in latest or recency > latest[occasion][0]:
            latest[occasion] = recency, row, where
    repeats = {row: latest[key][2] for row, key in zip(rows, occasions, strict=True) if latest[key][1] != row}
    problems = [f"this rater's answer is repeated, and only the latest counts ({where})" for where in repeats.values()]
    return with_values(parsed, np.array(list(repeats), int), {"problem": problems, "unlabelled": [True] * len(repeats)})
