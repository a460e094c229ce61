"""The draft of a change to the folder of answers, which is stored all at once as one step of the history.

A *document* is one of the folder's JSON files: the settings, the names, the picks or the saved selection.
Whatever edits a `Change` need not care for undo, for review decisions or for `taken_back.json`: storing it works those
out from what is different.
"""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

from curation_pipeline.app.answers.decisions import DecisionDraft, LinesByFile
from curation_pipeline.app.answers.folder import AnswerFolder
from curation_pipeline.app.answers.history import Edits, FileEdit, UndoStep
from curation_pipeline.app.answers.lines import Line, timestamp_now
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import (
    ANSWERS_FORMAT,
    NAMES_FILE,
    NAMES_FORMAT,
    TAKEN_BACK_FILE,
    AnswerFile,
    file_stem,
    first_answer_times,
)
from curation_pipeline.core.store.records import encode_record
from curation_pipeline.errors import Rejected, StoreError
from curation_pipeline.feedback.decisions.saved import APP_DECISIONS_FILE, DECISIONS_FORMAT
from curation_pipeline.feedback.picks import PICKS_FILE, PICKS_FORMAT
from curation_pipeline.feedback.taken_back import TAKEN_BACK_FORMAT, read_taken_back
from curation_pipeline.feedback.words import SETTINGS_FILE
from curation_pipeline.mining.curation.selection_rule import SELECTION_FILE, SELECTION_FORMAT

Json = dict[str, Any]

# Each document's format, and the sections that it always has.
DOCUMENTS = {
    NAMES_FILE: (
        NAMES_FORMAT,
        ("aspects_by_stem", "first_answered", "former_aspects", "former_raters", "former_classes"),
    ),
    SETTINGS_FILE: (ANSWERS_FORMAT, ("aspects",)),
    PICKS_FILE: (PICKS_FORMAT, ("images",)),
    SELECTION_FILE: (SELECTION_FORMAT, ()),
}


class Change:
    """The folder's contents as they will be once this change is stored.

    Attributes:
        folder: The folder, which is locked, and still as it was.
        results: The outputs of the pipeline's last run.
        step: What the history will say of the change. Whoever edits it sets its `description` and `by`.
        decisions: The review decisions.
    """

    def __init__(self, folder: AnswerFolder, results: PipelineResults, step: UndoStep) -> None:
        self.folder = folder
        self.results = results
        self.step = step
        self.decisions = DecisionDraft(results)
        self._lines: dict[AnswerFile, Sequence[Line]] = {}
        self._documents: dict[str, Json] = {}
        self._documents_before: dict[str, Json] = {}
        self._file_edits: list[FileEdit] | None = None

    def lines(self, file: AnswerFile) -> Sequence[Line]:
        """Returns the lines of a file of answers."""
        return self._lines[file] if file in self._lines else self.folder.read(file).lines

    def set_lines(self, file: AnswerFile, lines: Sequence[Line]) -> None:
        """Replaces the lines of a file of answers."""
        assert self._file_edits is None, "the lines are settled"
        self._lines[file] = lines

    def document(self, name: str) -> Json:
        """Returns a document as a dict to edit. A list in it is to be replaced, and not changed in place."""
        if name not in self._documents:
            self._documents_before[name] = read_with_sections(self.folder, name)
            self._documents[name] = _copy_of_dicts(self._documents_before[name])
        return self._documents[name]

    def aspect_settings(self, aspect: str) -> Json:
        """Returns an aspect's words and classes as a dict to edit. An aspect with settings is offered in the page."""
        return self.document(SETTINGS_FILE)["aspects"].setdefault(aspect, {})

    def keep_order_of_aspects(self) -> dict[str, str]:
        """Notes when each aspect was first answered, since that answer may soon go. Returns the times to edit."""
        times = self.document(NAMES_FILE)["first_answered"]
        for file, time in first_answer_times(self.folder.path).items():
            times.setdefault(file.aspect, time)
        return times

    def settle_lines(self) -> list[FileEdit]:
        """Ends the editing of lines, has the review decisions follow their answers, and returns what is different."""
        if self._file_edits is None:
            self._file_edits = []
            affected_before = {}
            affected_after = {}
            for file, after in self._lines.items():
                before = self.folder.read(file).lines
                removed = _lines_missing_from(after, before)
                added = _lines_missing_from(before, after).values()
                if not (removed or added):
                    continue
                removed_texts = {position: line.text for position, line in removed.items()}
                added_texts = [line.text for line in added]
                self._file_edits.append(FileEdit(**file._asdict(), removed=removed_texts, added=added_texts))
                questions = {line.question for line in (*removed.values(), *added)}
                affected_before[file] = [line for line in before if line.question in questions]
                affected_after[file] = [line for line in after if line.question in questions]
            self.decisions.follow(affected_before, affected_after)
        return self._file_edits

    def store(self) -> None:
        """Writes the change and its step to disk, all or none."""
        edits = Edits(files=self.settle_lines(), decisions=self.decisions.edits())
        changed_lines = {file: self._lines[file] for file in map(file_of, edits.files)}
        self.step.files = [file.name for file in changed_lines]
        self._refuse_clashing_files(changed_lines)
        self._note_shortened_stems(changed_lines)

        other_files: dict[str, bytes | None] = {}
        for name, document in self._documents.items():
            if differences := _differences(self._documents_before[name], document):
                other_files[name] = encode_record(document, DOCUMENTS[name][0]) if document else None
                differences.pop("aspects_by_stem", None)  # no undo removes one, since later answers may need it
                edits.documents[name] = differences
        other_files |= self._taken_back_file(edits.files)
        if records := self.decisions.new_records():
            saved = self.folder.read_document(APP_DECISIONS_FILE, DECISIONS_FORMAT)
            saved.setdefault("decisions", []).extend(records)
            other_files[APP_DECISIONS_FILE] = encode_record(saved, DECISIONS_FORMAT)
        other_files |= self.folder.history.files_for(self.step, edits if self.step.undoes is None else Edits())
        self.folder.write(changed_lines, other_files)

    def _refuse_clashing_files(self, changed_lines: LinesByFile) -> None:
        """Raises Rejected if a new file's name differs from another's only in case. Many disks take those for one."""
        new_files = [file for file in changed_lines if not self.folder.read(file).lines]
        for file in new_files:
            for other in self.folder.files():
                if other.name.lower() == file.name.lower() and other != file and self.lines(other):
                    raise Rejected(f"“{file.aspect}” would clash with the aspect “{other.aspect}”. Rename that first.")

    def _note_shortened_stems(self, files: LinesByFile) -> None:
        """Records the aspect of each file whose name does not spell it."""
        for file in files:
            stem = file_stem(file.aspect)
            if unquote(stem) != file.aspect:
                self.document(NAMES_FILE)["aspects_by_stem"][stem] = file.aspect

    def _taken_back_file(self, edits: Sequence[FileEdit]) -> dict[str, bytes]:
        """Returns `taken_back.json` with the lines that leave their files counted, or nothing if it stays as it is."""
        rises = {}
        for edit in edits:
            put_back = len(edit.added) if self.step.undoes else 0
            rises[file_of(edit).name] = len(edit.removed) - put_back
        if not any(rises.values()):
            return {}
        counts = read_taken_back(self.folder.path)
        for name, rise in rises.items():
            if rise:
                counts[name] = counts.get(name, 0) + rise
        return {TAKEN_BACK_FILE: encode_record({"answers": counts}, TAKEN_BACK_FORMAT)}


def make_change(
    folder: AnswerFolder, results: PipelineResults, id: str | None, edit: Callable[[Change], Json | None]
) -> Json:
    """Makes one change under the folder's lock, and returns its reply once it is on disk.

    Args:
        folder: The folder of answers.
        results: The outputs of the pipeline's last run.
        id: Of the request. If the history has it, nothing is changed, and the reply is that of the first time.
        edit: Edits the draft, and may return fields for the reply. If it raises, nothing is stored.
    """
    with folder.locked():
        steps = folder.history.steps()
        for step in steps:
            if id is not None and step.id == id:
                return step.reply
        number = steps[-1].number + 1 if steps else 1
        change = Change(folder, results, UndoStep(number=number, id=id, time=timestamp_now()))
        reply = edit(change) or {}
        change.step.reply = {"description": change.step.description} | reply
        change.store()
        return change.step.reply


def file_of(edit: FileEdit) -> AnswerFile:
    """Returns the file of answers that an edit is about."""
    return AnswerFile(edit.aspect, edit.way, edit.unusual_stem)


def read_with_sections(folder: AnswerFolder, name: str) -> Json:
    """Reads one of `DOCUMENTS`, with an empty dict for each section that it lacks."""
    format_version, sections = DOCUMENTS[name]
    document = folder.read_document(name, format_version)
    for section in sections:
        if not isinstance(document.setdefault(section, {}), dict):
            raise StoreError(f"{folder.path / name}: '{section}' should be a JSON object. Correct it, or move it away.")
    return document


def _lines_missing_from(others: Sequence[Line], lines: Sequence[Line]) -> dict[int, Line]:
    """Returns those of the `lines` that are not among the `others`, by their positions."""
    other_texts = {line.text for line in others}
    return {position: line for position, line in enumerate(lines) if line.text not in other_texts}


def _copy_of_dicts(document: Json) -> Json:
    """Copies a dict and the dicts within it. With 100,000 picks this is far quicker than `copy.deepcopy`."""
    return {key: _copy_of_dicts(value) if isinstance(value, dict) else value for key, value in document.items()}


def _differences(before: Json, after: Json) -> Json:
    """Returns the keys whose values differ, as nested dicts that end in `[before, after]`, with None for no value."""
    differences: Json = {}
    for key in before | after:
        old = before.get(key)
        new = after.get(key)
        if old != new:
            are_dicts = isinstance(old, dict) and isinstance(new, dict)
            differences[key] = _differences(before[key], after[key]) if are_dicts else [old, new]
    return differences
