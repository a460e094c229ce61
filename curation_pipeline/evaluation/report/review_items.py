"""Judgements as the review's script takes them, in the report and in the app."""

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
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.feedback.stored import Judgements

Row = dict[str, Any]
_SHOWN = ["sample_id", "source", "row", "kind", "aspect", "image_ids", "prompt", "rater"]


class ReviewItems:
    def __init__(self, judgements: Judgements, feedback: Sequence[FeedbackSettings], root: Path) -> None:
        self._judgements = judgements
        self.corrections = Corrections(judgements.table(CORRECTION_COLUMNS), feedback, root)

    def judgements_by_id(self, sample_ids: Sequence[str]) -> dict[str, Row]:
        """Those that exist, in the given order, each with its `paths`, its `attachment` and `where` it is written."""
        wanted = pa.array(sample_ids, pa.string())
        rows = self.rows(np.flatnonzero(pc.is_in(self._judgements["sample_id"], wanted).to_numpy()))
        found = {row["sample_id"]: row for row in rows}
        return {sample: found[sample] for sample in sample_ids if sample in found}

    def rows(self, table_rows: np.ndarray) -> list[Row]:
        columns = [*_SHOWN, "label", "target", "decision", "status", "reason", "split"]
        rows = self._judgements.table(columns).take(table_rows).to_pylist()
        for row, detail in zip(rows, self._details.take(table_rows).to_pylist(), strict=True):
            # An earlier release stored no line numbers.
            row |= detail | {"where": detail.get("where") or f"{row['source']}, record {row['row'] + 1:,}"}
        return rows

    def item(self, judgement: Row, doubt: Mapping[str, Any]) -> Row:
        """`doubt` is its row of `review_queue`, or empty. The caller adds a `src` to each of the `pictures`."""
        offer, count = self.corrections.allowed_for(judgement), len(judgement["image_ids"])
        kind, form = offer.kind, offer.kind.form(count, offer.classes)
        liking = kind.preference(np.array([judgement["target"]]))[0] if kind.compares else np.zeros(count)
        pictures = [
            {
                "image_id": image,
                "path": path,
                "name": name,
                "chosen": bool(own > liking.min() and own == liking.max()),
            }
            for image, path, name, own in zip(
                judgement["image_ids"], judgement["paths"], kind.image_names(count), liking, strict=False
            )
        ]
        options = list(offer.steps or offer.classes or form.options)
        return {name: judgement[name] for name in (*_SHOWN, "where")} | {
            "was": judgement["label"],
            "suggested": doubt.get("suggested_label") if kind.label_role else None,
            "suspicion": doubt.get("suspicion"),
            "issues": doubt.get("issues") or [],
            "control": "none" if not kind.label_role else "options" if options else form.control,
            "options": options,
            "ends": offer.ends,
            "pattern": form.pattern,
            "hint": form.hint,
            "is_mask": kind.head == REGIONS and judgement["attachment"] is not None,
            "pictures": pictures,
        }

    @cached_property
    def _details(self) -> pa.Table:
        return self._judgements.output.table(
            DETAILS_TABLE, ["paths", "attachment", "where", "written_label", "written_target"]
        )
