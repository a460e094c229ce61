"""Judgements in the form that `templates/review.js` shows for review, in the report and in the app.

In the *review*, the user keeps, fixes or drops labels that look wrong. An *item* here is the dict for one such label.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.feedback.decisions.corrections import CORRECTION_COLUMNS, Corrections
from curation_pipeline.feedback.kinds.base import REGIONS, Kind
from curation_pipeline.feedback.stored import Judgements

Row = dict[str, Any]

_COLUMNS_OF_AN_ITEM = ["sample_id", "source", "row", "kind", "aspect", "image_ids", "prompt", "rater"]
_COLUMNS_OF_A_JUDGEMENT = [*_COLUMNS_OF_AN_ITEM, "label", "target", "decision", "status", "reason", "split"]
_DETAIL_COLUMNS = ["paths", "attachment", "where", "written_label", "written_target"]


class ReviewItems:
    """Looks judgements up with their details, and turns them into items for the review.

    Attributes:
        corrections: Knows which labels each judgement may be corrected to.
    """

    def __init__(self, judgements: Judgements, feedback: Sequence[FeedbackSettings], root: Path) -> None:
        """`feedback` is that section of the project file, and `root` is the folder that its paths start from."""
        self._judgements = judgements
        self.corrections = Corrections(judgements.table(CORRECTION_COLUMNS), feedback, root)

    def rows(self, table_rows: np.ndarray) -> list[Row]:
        """Returns the judgements at these positions of the table `judgements`.

        Each also has its images' `paths`, its `attachment` if it is a mask, and `where` the user's file has it.
        """
        judgements = self._judgements.table(_COLUMNS_OF_A_JUDGEMENT).take(table_rows).to_pylist()
        details = self._details.take(table_rows).to_pylist()
        for judgement, detail in zip(judgements, details, strict=True):
            judgement.update(detail)
            if not judgement.get("where"):  # a table of an earlier release has no line numbers
                judgement["where"] = f"{judgement['source']}, record {judgement['row'] + 1:,}"
        return judgements

    def judgements_by_id(self, sample_ids: Sequence[str]) -> dict[str, Row]:
        """Returns the judgements with these ids, as `rows` does, in the given order. Unknown ids are skipped."""
        is_wanted = pc.is_in(self._judgements["sample_id"], pa.array(sample_ids, pa.string())).to_numpy()
        by_id = {row["sample_id"]: row for row in self.rows(np.flatnonzero(is_wanted))}
        return {sample_id: by_id[sample_id] for sample_id in sample_ids if sample_id in by_id}

    def item(self, judgement: Row, queue_row: Mapping[str, Any]) -> Row:
        """Returns a judgement as the review shows it: its label, why that looks wrong, and how it can be fixed.

        `was` is the label, and `suspicion` the probability that it is wrong. `control` names the widget for fixing it,
        which takes the `options`, the `ends` of a scale, or a `pattern` and `hint` for typed text. The caller must add
        a `src` to each of the item's `pictures`.

        Args:
            judgement: One of those from `rows`.
            queue_row: Its row of the table `review_queue`, or an empty mapping.
        """
        allowed = self.corrections.allowed_for(judgement)
        kind = allowed.kind
        form = kind.form(len(judgement["image_ids"]), allowed.classes)
        options = list(allowed.steps or allowed.classes or form.options)
        if not kind.label_role:  # its label is a file, such as a mask, and can only be kept or dropped
            control = "none"
        elif options:
            control = "options"
        else:
            control = form.control
        return {name: judgement[name] for name in (*_COLUMNS_OF_AN_ITEM, "where")} | {
            "was": judgement["label"],
            "suggested": queue_row.get("suggested_label") if kind.label_role else None,
            "suspicion": queue_row.get("suspicion"),
            "issues": queue_row.get("issues") or [],
            "control": control,
            "options": options,
            "ends": allowed.ends,
            "pattern": form.pattern,
            "hint": form.hint,
            "is_mask": kind.head == REGIONS and judgement["attachment"] is not None,
            "pictures": _pictures(judgement, kind),
        }

    @cached_property
    def _details(self) -> pa.Table:
        return self._judgements.output.table(DETAILS_TABLE, _DETAIL_COLUMNS)


def _pictures(judgement: Row, kind: Kind) -> list[Row]:
    """Returns each of a judgement's images with its path, its name (such as "a"), and whether the rater chose it."""
    image_count = len(judgement["image_ids"])
    is_chosen = np.zeros(image_count, bool)
    if kind.compares:
        (preference,) = kind.preference(np.array([judgement["target"]]))
        is_chosen = (preference == preference.max()) & (preference > preference.min())  # a tie chooses none
    names = kind.image_names(image_count)
    return [
        {"image_id": image_id, "path": path, "name": name, "chosen": bool(chosen)}
        for image_id, path, name, chosen in zip(
            judgement["image_ids"], judgement["paths"], names, is_chosen, strict=False
        )
    ]
