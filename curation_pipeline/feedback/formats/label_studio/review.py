"""Reads a Label Studio export of review tasks, each of which asked whether an existing label is right.

The tasks were made from `review_queue`, the table of doubtful labels. An *annotation* is one person's work on one task.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.formats.label_studio.annotations import annotations_of
from curation_pipeline.feedback.formats.label_studio.format import annotation_as_row
from curation_pipeline.feedback.kinds import KINDS


def review_decisions(tasks: Sequence[Any], file_name: str) -> Iterator[dict[str, Any]]:
    """Yields a decision for each annotation, as a dict whose `action` is "keep", "drop" or "fix".

    A click on "keep" or "drop" decides. Otherwise the annotation's answer is the new `label`. An annotation with
    neither yields nothing. `was` and `image_ids` are the label and the images that were shown, and `saved` is when.

    Raises:
        InputError: A task is malformed, or was not made from `review_queue`.
    """
    for annotation in annotations_of(tasks):
        row = annotation_as_row(annotation, columns={})
        values = row.values
        where = f"{file_name}, {row.where}"
        if row.problem or "sample_id" not in values:
            raise InputError(f"{where}: {row.problem or 'it was not exported from review_queue'}.")

        decision = {
            "sample_id": values["sample_id"],
            "was": values.get("was"),
            "image_ids": values.get("image_ids"),
            "saved": values.get("answered") or "",
            "where": where,
        }
        label_role = KINDS[values["kind"]].label_role if values.get("kind") in KINDS else None
        answer = values.get(label_role or "")
        if values.get("review") in ("keep", "drop"):
            yield decision | {"action": values["review"]}
        elif answer is not None:
            yield decision | {"action": "fix", "label": json.dumps(answer) if isinstance(answer, list) else answer}
