"""The judgements as their raters gave them, before a reviewer fixed or dropped any.

Labels and raters are judged on these. Otherwise removing the clearest mistakes would make the rest look honest. A
judgement's `label` is its answer as text, and its `target` the same as numbers.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import rows_equal
from curation_pipeline.feedback.judgements import DROPPED, OK
from curation_pipeline.feedback.stored import Judgements

_RESTORED_COLUMNS = ("status", "label", "target", "decision")


def before_decisions(judgements: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Returns the columns `status`, `label`, `target` and `decision` with every fix and drop undone.

    The table needs those four, and also `reason` and the labels from before a fix: `written_label` and
    `written_target`.
    """
    is_fixed = pa.array(rows_equal(judgements["decision"], "fix"))
    is_dropped = pa.array(rows_equal(judgements["reason"], DROPPED))
    return {
        "status": pc.if_else(is_dropped, OK, judgements["status"]),
        "label": pc.if_else(is_fixed, judgements["written_label"], judgements["label"]),
        "target": pc.if_else(is_fixed, judgements["written_target"], judgements["target"]),
        "decision": pc.if_else(pc.or_(is_fixed, is_dropped), None, judgements["decision"]),
    }


class JudgementsAsWritten(Judgements):
    """A view of the stored judgements in which the reviewer's fixes and drops are undone. It has the same rows."""

    def __init__(self, decided: Judgements) -> None:
        super().__init__(decided.output, decided.undecodable)
        self._decided = decided

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        return self._restored_columns[column] if column in _RESTORED_COLUMNS else self._decided[column]

    @cached_property
    def overruled(self) -> np.ndarray:
        """[rows] of bool: whether a reviewer dropped the label, or gave another in its place."""
        is_dropped = rows_equal(self._decided["decision"], "drop")
        if not rows_equal(self._decided["decision"], "fix").any():
            return is_dropped
        is_changed = pc.not_equal(self["label"], self._decided["label"]).fill_null(False).to_numpy()
        return is_dropped | is_changed

    @cached_property
    def _restored_columns(self) -> dict[str, pa.ChunkedArray]:
        """The columns that decisions change, as they were before."""
        table = self._decided.table([*_RESTORED_COLUMNS, "reason"])
        for name in ("written_label", "written_target"):
            table = table.append_column(name, self.detail(name))
        columns = before_decisions(table)

        # An image that failed to decode has no embedding, so its dropped labels stay out.
        image_ids = self._decided["image_ids"]
        is_undecodable = pc.is_in(pc.list_flatten(image_ids), self.undecodable["image_id"])
        has_undecodable_image = np.zeros(len(self), bool)
        has_undecodable_image[pc.list_parent_indices(image_ids).filter(is_undecodable).to_numpy()] = True
        columns["status"] = pc.if_else(pa.array(has_undecodable_image), table["status"], columns["status"])
        return columns
