"""Reads a reviewer's decisions from their files: saved by the report or the app, or exported from Label Studio.

A decision is to keep, fix or drop the label of one judgement, which it names by its *sample id*.
"""

import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import InputError, first_line
from curation_pipeline.feedback.formats.label_studio.review import review_decisions
from curation_pipeline.feedback.readers.tables import read_bytes

# Format 1 had no `undo`, and one time for the whole file. In format 2 the app's decisions had no `id`, and its `undo`
# did not say what the reviewer saw.
DECISIONS_FORMAT = 3
APP_DECISIONS_FILE = "review_decisions.json"  # in the folder of answers


class Decision(BaseModel):
    """What a reviewer decided about one judgement. It lapses if the judgement's label or images change afterwards.

    Attributes:
        sample_id: The judgement.
        action: "undo" takes back an earlier decision.
        label: For "fix", the corrected label.
        was: The label that the reviewer saw.
        image_ids: The images that the reviewer saw.
        source: The judgement's feedback file.
        rater: The judgement's rater.
        saved: When it was decided, as an ISO time.
        where: Its file and position, for messages.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sample_id: str
    action: Literal["keep", "fix", "drop", "undo"]
    label: str | None = None
    was: str | None = None
    image_ids: list[str] | None = None
    source: str | None = None
    rater: str | None = None
    saved: str = ""
    where: str = ""

    @property
    def as_seen(self) -> tuple[tuple[str, ...], str | None, str | None]:
        """The images, the rater and the label that it is about. An answer in the app is recognised by these."""
        return tuple(self.image_ids or ()), self.rater, self.was

    def holds_for(self, judgement: Mapping[str, Any]) -> bool:
        """Whether the judgement's `label`, from before any fix, and its `image_ids` are still what the reviewer saw."""
        return self.was in (None, judgement["label"]) and self.image_ids in (None, judgement["image_ids"])


def project_decision_files(config: ProjectConfig) -> list[Path]:
    """Returns a project's files of decisions: those that match `review.decisions`, and last the app's."""
    pattern = config.review.decisions.replace("\\", "/")
    files = sorted(config.root / name for name in glob.glob(pattern, root_dir=config.root))
    app_file = config.resolve(config.answers) / APP_DECISIONS_FILE
    if not app_file.exists():
        return files
    return [*(file for file in files if file != app_file), app_file]


def read_decisions(files: Sequence[Path], *, with_undone: bool = False) -> dict[str, Decision]:
    """Returns the latest decision about each judgement, by sample id. Raises InputError for a malformed file.

    A judgement whose latest decision is "undo" is left out, unless `with_undone` is set.
    """
    decisions = [decision for file in files for decision in _read_file(file)]
    decisions.sort(key=lambda decision: decision.saved)
    latest = {decision.sample_id: decision for decision in decisions}
    return latest if with_undone else without_undone(latest)


def without_undone(decisions: Mapping[str, Decision]) -> dict[str, Decision]:
    """Leaves out the decisions whose action is "undo"."""
    return {sample_id: decision for sample_id, decision in decisions.items() if decision.action != "undo"}


def _read_file(file: Path) -> Iterator[Decision]:
    """Yields the decisions of one file: an object with a list of `decisions`, or Label Studio's list of tasks."""
    try:
        document = json.loads(decode_text(read_bytes(str(file), file.name), file.name).text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file.name} is not valid JSON: {first_line(error)}. Save it from the report again."
        ) from None
    if isinstance(document, list):
        yield from (Decision(**fields) for fields in review_decisions(document, file.name))
        return
    if not (isinstance(document, dict) and isinstance(document.get("decisions"), list)):
        raise InputError(f"{file.name} has no list of 'decisions'. Save it from the report again.")
    version = document.get("format_version")
    refuse_newer_format(file, version if isinstance(version, int) else 1, DECISIONS_FORMAT)

    file_saved = str(document.get("saved", ""))
    for number, fields in enumerate(document["decisions"]):
        where = f"{file.name}, decision {number}"
        try:
            decision = Decision.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{where}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
        yield decision.model_copy(update={"saved": decision.saved or file_saved, "where": where})
