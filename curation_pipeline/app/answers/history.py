"""The history of changes to the folder of answers, by which they are undone and a repeated request is recognised.

Each change is one *step*, stored as `history/<number>.jsonl`. The file's first line is the `UndoStep`, and its second
the `Edits`, which may be large and are read only to undo it. An undo is a step too.
"""

import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from curation_pipeline.app.answers.lines import format_of, json_object
from curation_pipeline.app.requests.base import Way
from curation_pipeline.core.store.records import refuse_newer_format
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.decisions.saved import Decision

NameKind = Literal["aspect", "class", "rater"]

HISTORY_FOLDER = "history"
HISTORY_FORMAT = 1
MAX_STEPS = 1000
_MAX_BYTES = 200_000_000  # stars for 100,000 images take 40 MB
_STEP_FILE = re.compile(r"\d{8}\.jsonl")


class Renaming(BaseModel):
    """A change to the name of an aspect, a rater, or a class of `aspect`.

    `new` is None if it was deleted, and `is_merge` says that the new name was in use already. `by_its_bearer` says
    that a rater changed their own name.
    """

    kind: NameKind
    aspect: str = ""
    old: str
    new: str | None
    is_merge: bool = False
    by_its_bearer: bool = False


class UndoStep(BaseModel):
    """One change.

    Attributes:
        number: Its place in the history, from 1.
        id: Of the request. One that arrives again gets the same `reply`, and changes nothing.
        by: The rater who made it, or None if it cannot be undone.
        description: What it did, such as "3 ★ for beach.jpg".
        files: The names of the files of answers that it changed.
        undoes: The number of the step that it undid, if it is an undo.
        size: Of its edits, in bytes.
        is_damaged: Whether its file's first line cannot be read. Only its number is then known.
    """

    format_version: int = HISTORY_FORMAT
    number: int
    id: str | None = None
    by: str | None = None
    time: str = ""
    description: str = ""
    reply: dict[str, Any] = {}
    files: list[str] = []
    renaming: Renaming | None = None
    undoes: int | None = None
    size: int = 0
    is_damaged: bool = Field(False, exclude=True)


class FileEdit(BaseModel):
    """The lines that a step took out of one file of answers, by their former positions, and those that it put in."""

    aspect: str
    way: Way
    unusual_stem: str | None = Field(None, pattern=r"^[\w.~%-]+$")
    removed: dict[int, str]
    added: list[str]


class Edits(BaseModel):
    """All that a step changed.

    Attributes:
        files: The files of answers.
        documents: By the name of a JSON file, its changed keys as nested dicts that end in `[before, after]`.
        decisions: By a label's `sample_id`, the review decision about it before and after.
    """

    files: list[FileEdit] = []
    documents: dict[str, dict[str, Any]] = {}
    decisions: dict[str, tuple[Decision | None, Decision | None]] = {}


class UndoHistory:
    """Reads the steps in a folder of answers, also those that another running app has added."""

    def __init__(self, answers_folder: Path) -> None:
        self._folder = answers_folder / HISTORY_FOLDER
        self._steps_by_file: dict[str, UndoStep] = {}

    def steps(self) -> list[UndoStep]:
        """Returns all steps, oldest first."""
        try:
            names = sorted(filter(_STEP_FILE.fullmatch, os.listdir(self._folder)))
        except (FileNotFoundError, NotADirectoryError):
            names = []
        known = self._steps_by_file
        steps = {name: known.get(name) or self._read_step(name) for name in names}
        self._steps_by_file = {name: step for name, step in steps.items() if not step.is_damaged}
        return list(steps.values())

    def steps_in_effect(self) -> list[UndoStep]:
        """Returns the steps that have not been undone, and that are no undos themselves, oldest first."""
        steps = self.steps()
        undone = {step.undoes for step in steps}
        return [step for step in steps if step.undoes is None and step.number not in undone]

    def describe_damage(self, after: int = 0) -> str | None:
        """Returns a sentence on the newest damaged step whose number is above `after`, or None if there is none."""
        damaged = [step for step in self.steps() if step.is_damaged and step.number > after]
        return self._describe_damaged(damaged[-1]) if damaged else None

    def edits_of(self, step: UndoStep) -> Edits:
        """Reads what a step changed. It raises StoreError if that cannot be read."""
        path = self._folder / _file_name(step)
        try:
            return Edits.model_validate_json(path.read_bytes().partition(b"\n")[2])
        except ValidationError:
            raise StoreError(self._describe_damaged(step)) from None

    def files_for(self, step: UndoStep, edits: Edits) -> dict[str, bytes | None]:
        """Returns the file to write for a new step, and None for the oldest steps' files if there are too many."""
        encoded_edits = edits.model_dump_json().encode()
        step.size = len(encoded_edits)
        content = b"%s\n%s\n" % (step.model_dump_json().encode(), encoded_edits)
        files: dict[str, bytes | None] = {f"{HISTORY_FOLDER}/{_file_name(step)}": content}
        later_bytes = 0
        for age, earlier in enumerate(reversed(self.steps()), 1):
            if age >= MAX_STEPS or later_bytes > _MAX_BYTES:
                files[f"{HISTORY_FOLDER}/{_file_name(earlier)}"] = None
            later_bytes += earlier.size
        return files

    def _read_step(self, name: str) -> UndoStep:
        path = self._folder / name
        number = int(path.stem)
        try:
            with path.open("rb") as lines:
                record = json_object(lines.readline().decode(errors="replace"))
            refuse_newer_format(path, format_of(record), HISTORY_FORMAT)
            return UndoStep.model_validate(record).model_copy(update={"number": number})
        except FileNotFoundError:  # another app has just deleted the oldest steps
            return UndoStep(number=number)
        except ValidationError:
            return UndoStep(number=number, is_damaged=True)

    def _describe_damaged(self, step: UndoStep) -> str:
        path = self._folder / _file_name(step)
        return f"{path} is damaged, so that change cannot be undone. Delete the file to undo earlier ones."


def _file_name(step: UndoStep) -> str:
    return f"{step.number:08}.jsonl"
