"""The judgements as their raters gave them, before a reviewer fixed or dropped any.

Labels and raters are judged on these. Otherwise removing the clearest mistakes would make the rest look honest.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import rows_equal
from curation_pipeline.feedback.judgements import DROPPED, OK
from curation_pipeline.feedback.stored import Judgements

_RESTORED = ("status", "label", "target", "decision")


def before_decisions(judgements: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Returns the columns `status`, `label`, `target` and `decision` with every fix and drop undone."""
    fixed = pa.array(rows_equal(judgements["decision"], "fix"))
    dropped = pa.array(rows_equal(judgements["reason"], DROPPED))
    return {
        "status": pc.if_else(dropped, OK, judgements["status"]),
        "label": pc.if_else(fixed, judgements["written_label"], judgements["label"]),
        "target": pc.if_else(fixed, judgements["written_target"], judgements["target"]),
        "decision": pc.if_else(pc.or_(fixed, dropped), None, judgements["decision"]),
    }


class JudgementsAsWritten(Judgements):
    """Has the same table rows as the `decided` judgements."""

    def __init__(self, decided: Judgements) -> None:
        super().__init__(decided.output, decided.undecodable)
        self._decided = decided

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        return self._restored[column] if column in _RESTORED else self._decided[column]

    @cached_property
    def overruled(self) -> np.ndarray:
        """[table rows]: whether a reviewer dropped the label, or gave another in its place."""
        dropped = rows_equal(self._decided["decision"], "drop")
        if not rows_equal(self._decided["decision"], "fix").any():
            return dropped
        return dropped | pc.not_equal(self["label"], self._decided["label"]).fill_null(False).to_numpy()

    @cached_property
    def _restored(self) -> dict[str, pa.ChunkedArray]:
        table = self._decided.table([*_RESTORED, "reason"])
        for name in ("written_label", "written_target"):
            table = table.append_column(name, self.detail(name))
        columns = before_decisions(table)
        # An image that failed to decode has no vector, so its dropped labels stay out.
        images = self._decided["image_ids"]
        failed = pc.is_in(pc.list_flatten(images), self.undecodable["image_id"])
        has_failed = np.zeros(len(self), bool)
        has_failed[pc.list_parent_indices(images).filter(failed).to_numpy()] = True
        return columns | {"status": pc.if_else(pa.array(has_failed), table["status"], columns["status"])}
