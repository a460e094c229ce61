"""A reviewer's decisions, laid over the feedback. The user's own label files are never changed."""

import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import InputError, first_line
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.core.text import decode_text
from curation_pipeline.feedback.formats.label_studio.review import review_decisions
from curation_pipeline.feedback.readers.tables import read_bytes

DECISIONS_FORMAT = 2  # format 1 had no `undo`, and one time for the whole file
APP_DECISIONS_FILE = "review_decisions.json"  # in the folder of answers


class Decision(BaseModel):
    """`was` and `image_ids` are what the reviewer saw. If the feedback has changed since, the decision has lapsed."""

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
        """The images, the rater and the label that it is about."""
        return tuple(self.image_ids or ()), self.rater, self.was

    def holds_for(self, judgement: Mapping[str, Any]) -> bool:
        """`judgement` has the label of the user's own file."""
        return self.was in (None, judgement["label"]) and self.image_ids in (None, judgement["image_ids"])


def decision_files(root: Path, pattern: str) -> list[Path]:
    return sorted(root / name for name in glob.glob(pattern.replace("\\", "/"), root_dir=root))


def project_decision_files(config: ProjectConfig) -> list[Path]:
    """Those that were saved from the report, and last the app's."""
    own = [file for file in [config.resolve(config.answers) / APP_DECISIONS_FILE] if file.exists()]
    return [file for file in decision_files(config.root, config.review.decisions) if file not in own] + own


def read_decisions(files: Sequence[Path], *, with_undone: bool = False) -> dict[str, Decision]:
    """Returns the decisions by sample id. Of several for one judgement the last holds, and `undo` leaves none."""
    decisions = sorted((decision for file in files for decision in _read_file(file)), key=lambda d: d.saved)
    last = {decision.sample_id: decision for decision in decisions}
    return {sample: decision for sample, decision in last.items() if with_undone or decision.action != "undo"}


def _read_file(file: Path) -> Iterator[Decision]:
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
    refuse_newer_format(
        file, version if isinstance(version := document.get("format_version"), int) else 1, DECISIONS_FORMAT
    )
    for number, entry in enumerate(document["decisions"]):
        where = f"{file.name}, decision {number}"
        try:
            decision = Decision.model_validate(entry)
            yield decision.model_copy(
                update={"saved": decision.saved or str(document.get("saved", "")), "where": where}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{where}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
