"""Lays a reviewer's decisions over the judgements. The user's own label files are never changed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.feedback.arrays import as_numpy, rows_equal, with_values
from curation_pipeline.feedback.decisions.corrections import Corrections
from curation_pipeline.feedback.decisions.saved import Decision
from curation_pipeline.feedback.judgements import DROPPED, OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import Label

_READ_COLUMNS = ("sample_id", "aspect", "source", "kind", "image_ids", "paths")
_CHANGED_COLUMNS = ("decision", "status", "reason", "label", "target", "written_label", "written_target")


def apply_decisions(
    judgements: pa.Table, decisions: Mapping[str, Decision], entries: Sequence[FeedbackSettings], root: Path
) -> pa.Table:
    """Returns the judgements with each decision applied, and its action named in the column `decision`.

    "drop" sets a judgement aside, so that it is not used. "fix" replaces its `label` and `target` (the label as
    numbers), and keeps the old ones in `written_label` and `written_target`. "keep" is only noted. A decision is
    skipped if its judgement is unusable, or if its label or images have changed since.

    Args:
        judgements: The judgements, also with the columns `paths`, `written_label` and `written_target`.
        decisions: The reviewer's decisions, by sample id.
        entries: The items of `feedback` in the project file, which say what a label may be corrected to.
        root: The project's folder, in which a `class_map` is looked for.

    Raises:
        InputError: A corrected label is not valid.
    """
    if not decisions:
        return judgements
    has_decision = as_numpy(pc.is_in(judgements["sample_id"], pa.array(list(decisions), pa.string())))
    rows = np.flatnonzero(has_decision & rows_equal(judgements["status"], OK))
    decided = judgements.select([*_READ_COLUMNS, *_CHANGED_COLUMNS]).take(rows).to_pylist()
    corrections = Corrections(judgements, entries, root)
    for judgement in decided:
        decision = decisions[judgement["sample_id"]]
        if not decision.holds_for(judgement):
            continue
        judgement["decision"] = decision.action
        if decision.action == "drop":
            judgement |= {"status": SET_ASIDE, "reason": DROPPED}
        elif decision.action == "fix":
            label = _corrected_label(judgement, decision, corrections)
            judgement |= {"written_label": judgement["label"], "written_target": judgement["target"]}
            judgement |= {"label": label.text, "target": label.target}
    new_values = {column: [judgement[column] for judgement in decided] for column in _CHANGED_COLUMNS}
    return with_values(judgements, rows, new_values)


def _corrected_label(judgement: Mapping[str, Any], decision: Decision, corrections: Corrections) -> Label:
    """Returns the label that a "fix" gives. Raises InputError, naming the decision, if it is not allowed."""
    try:
        return corrections.parse_label(judgement, decision.label)
    except Rejected as problem:
        raise InputError(f"{decision.where}: {problem}. Correct or remove that decision.") from None
