"""A reviewer's decisions, laid over the feedback. The user's own label files are never changed."""

import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, ValidationError

from curation_pipeline.config.inputs import FeedbackSettings
from curation_pipeline.config.loading import decode_text
from curation_pipeline.errors import InputError, Rejected, first_line
from curation_pipeline.feedback.arrays import as_numpy, holds, with_values
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.label_studio import answers
from curation_pipeline.feedback.judgements import OK, SET_ASIDE, entry_of
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Label, ReadContext
from curation_pipeline.feedback.tables import read_bytes
from curation_pipeline.store.files import refuse_newer

DECISIONS_FORMAT = 1
_CHANGED = ("decision", "status", "reason", "label", "target")


class Decision(BaseModel):
    """`was` and `image_ids` are what the reviewer saw. If the feedback has changed since, the decision has lapsed."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sample_id: str
    action: Literal["keep", "fix", "drop"]
    label: str | None = None
    was: str | None = None
    image_ids: list[str] | None = None
    saved: str = ""
    where: str = ""


def decision_files(root: Path, pattern: str) -> list[Path]:
    return sorted(root / name for name in glob.glob(pattern.replace("\\", "/"), root_dir=root))


def read_decisions(files: Sequence[Path]) -> dict[str, Decision]:
    """Returns the decisions by sample id. Where files differ, the one saved last holds."""
    decisions = sorted((decision for file in files for decision in _read_file(file)), key=lambda d: d.saved)
    return {decision.sample_id: decision for decision in decisions}


def apply_decisions(
    judgements: pa.Table, decisions: dict[str, Decision], feedback: Sequence[FeedbackSettings] = ()
) -> pa.Table:
    """Returns the judgements with the decisions that still hold, each named in the column `decision`."""
    if not decisions:
        return judgements
    named = as_numpy(pc.is_in(judgements["sample_id"], pa.array(list(decisions), pa.string())))
    rows = np.flatnonzero(named & holds(judgements["status"], OK))
    decided = judgements.select(["sample_id", "aspect", "source", "kind", "image_ids", "paths", *_CHANGED])
    decided = decided.take(rows).to_pylist()
    for judgement in decided:
        decision = decisions[judgement["sample_id"]]
        if decision.was not in (None, judgement["label"]) or decision.image_ids not in (None, judgement["image_ids"]):
            continue
        judgement["decision"] = decision.action
        if decision.action == "drop":
            judgement |= {"status": SET_ASIDE, "reason": "dropped in review"}
        elif decision.action == "fix":
            label = _corrected(judgement, decision, feedback)
            judgement |= {"label": label.text, "target": label.target}
    return with_values(judgements, rows, {name: [judgement[name] for judgement in decided] for name in _CHANGED})


def _corrected(judgement: Mapping[str, Any], decision: Decision, feedback: Sequence[FeedbackSettings]) -> Label:
    entry = entry_of(feedback, judgement["aspect"], judgement["source"], judgement["kind"])
    kind, images = KINDS[judgement["kind"]].for_source(entry), judgement["paths"]
    try:
        if kind.label_role is None:
            raise Rejected(f"a {kind.name} can be kept or dropped, but not typed in")
        values = {"images": images, "image_a": images[0], "image_b": images[-1], kind.label_role: decision.label}
        return kind.label(Cells(values), ReadContext(""))
    except Rejected as problem:
        raise InputError(f"{decision.where}: {problem}. Correct or remove that decision.") from None


def _read_file(file: Path) -> Iterator[Decision]:
    try:
        document = json.loads(decode_text(read_bytes(str(file), file.name)))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file.name} is not valid JSON: {first_line(error)}. Save it from the report again."
        ) from None
    if isinstance(document, list):
        yield from _from_label_studio(document, file.name)
        return
    if not (isinstance(document, dict) and isinstance(document.get("decisions"), list)):
        raise InputError(f"{file.name} has no list of 'decisions'. Save it from the report again.")
    refuse_newer(file, version if isinstance(version := document.get("format_version"), int) else 1, DECISIONS_FORMAT)
    for number, entry in enumerate(document["decisions"]):
        where = f"{file.name}, decision {number}"
        try:
            yield Decision.model_validate(entry).model_copy(
                update={"saved": str(document.get("saved", "")), "where": where}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{where}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None


def _from_label_studio(tasks: list[object], name: str) -> Iterator[Decision]:
    """Reads an export of review tasks: each answer takes the place of the label that the task was made from."""
    for row in answers(tasks):
        values, where = row.values, f"{name}, {row.where}"
        if row.problem or "sample_id" not in values:
            raise InputError(f"{where}: {row.problem or 'it was not exported from review_queue'}.")
        role = KINDS[values["kind"]].label_role if values.get("kind") in KINDS else None
        seen = {"sample_id": values["sample_id"], "was": values.get("was"), "image_ids": values.get("image_ids")}
        seen |= {"saved": values.get("answered") or "", "where": where}
        if values.get("review") in ("keep", "drop"):
            yield Decision(action=values["review"], **seen)
        elif (answer := values.get(role or "")) is not None:
            yield Decision(action="fix", label=json.dumps(answer) if isinstance(answer, list) else answer, **seen)
