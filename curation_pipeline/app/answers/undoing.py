"""Undoes a step of the history. Each rater undoes their own steps, from the last one backwards.

Other raters may have gone on since that step. What they have changed stays as it is.
"""

from collections.abc import Sequence
from typing import Any

from curation_pipeline.app.answers.change import DOCUMENTS, Change, Json, file_of
from curation_pipeline.app.answers.decisions import is_same_decision
from curation_pipeline.app.answers.history import Edits, FileEdit, UndoStep
from curation_pipeline.app.answers.lines import Line, parse_line
from curation_pipeline.app.answers.names import former_names, retire
from curation_pipeline.core.config.answers import NAMES_FILE, name_key
from curation_pipeline.errors import Rejected


def last_step_by(rater: str, steps: Sequence[UndoStep]) -> UndoStep | None:
    """Returns the last of these steps that the rater made."""
    return next((step for step in reversed(steps) if step.by and name_key(step.by) == name_key(rater)), None)


def undo_step(change: Change, step: UndoStep) -> Json:
    """Edits the draft so that it undoes a step. It raises Rejected if a later renaming stands in the way.

    Returns:
        `question`: the aspect, way, rater, images and prompt of the answer, if the step gave just one. `renaming`: what
        the step renamed or deleted, if anything, so that the page can go back to the old name.
    """
    history = change.folder.history
    later_steps = [later for later in history.steps_in_effect() if later.number > step.number]
    later_on_same_files = [later for later in later_steps if set(later.files) & set(step.files)]
    _refuse_after_renaming(step, later_on_same_files)
    edits = history.edits_of(step)

    were_files_restored = [_undo_file_edit(change, edit) for edit in edits.files]
    is_whole = all(were_files_restored)
    change.settle_lines()
    for sample_id, (before, after) in edits.decisions.items():
        if is_same_decision(change.decisions.get(sample_id), after):
            change.decisions.set(sample_id, before)
    for name in edits.documents.keys() & DOCUMENTS.keys():
        was_reverted = _revert(change.document(name), edits.documents[name])
        if not was_reverted and name != NAMES_FILE:
            is_whole = False

    renaming = step.renaming
    for edit in edits.files:
        if not renaming and not change.lines(file_of(edit)):
            change.aspect_settings(edit.aspect)  # so that the page still offers the aspect
    if renaming and renaming.new and name_key(renaming.new) != name_key(renaming.old):
        if later_on_same_files:
            is_whole = False
        if not renaming.is_merge:  # other tabs have moved on to the new name, and are to come back
            former = former_names(change.document(NAMES_FILE), renaming.kind, renaming.aspect)
            retire(former, renaming.new, renaming.old)

    change.step.undoes = step.number
    change.step.description = f"Undone: {step.description}."
    if not is_whole:
        change.step.description += " What has been changed since stays as it is."
    return {"question": _question_of(change, step, edits), "renaming": renaming and renaming.model_dump()}


def _refuse_after_renaming(step: UndoStep, later_steps: Sequence[UndoStep]) -> None:
    """Raises Rejected if one of the later steps changed a name, which undoing `step` could bring back."""
    for later in reversed(later_steps):
        if later.renaming:
            advice = "Undo that first, under Answers." if later.by else "You can take answers back under Answers."
            raise Rejected(
                f"“{step.description}” cannot be undone, since this came after it: {later.description}. {advice}"
            )


def _undo_file_edit(change: Change, edit: FileEdit) -> bool:
    """Takes out the lines that a step added to a file, and puts back those that it removed.

    It leaves a question alone whose answer has changed since, and returns whether there was none.
    """
    file = change.folder.locate(edit.aspect, edit.way)
    if not change.lines(file):
        file = file_of(edit)
    path = change.folder.path / file.name
    present = change.lines(file)
    added = set(edit.added)
    kept = [line for line in present if line.text not in added]
    added_but_gone = added - {line.text for line in present}
    changed_since = {parse_line(path, file.way, text).question for text in added_but_gone}
    changed_since.update(line.question for line in kept)
    changed_since.discard("")

    removed = {position: parse_line(path, file.way, text) for position, text in edit.removed.items()}
    restored = {position: line for position, line in removed.items() if line.question not in changed_since}
    change.set_lines(file, _with_lines_at(kept, restored))
    return not added_but_gone and len(restored) == len(removed)


def _with_lines_at(lines: Sequence[Line], inserted: dict[int, Line]) -> list[Line]:
    """Returns the lines with others put in between, each at its position in the result, or else at the end."""
    merged: list[Line] = []
    used = 0
    for position in sorted(inserted):
        next_lines = lines[used : used + max(position - len(merged), 0)]
        used += len(next_lines)
        merged += [*next_lines, inserted[position]]
    return [*merged, *lines[used:]]


def _revert(document: Json, differences: Json) -> bool:
    """Gives each key its earlier value, unless it has changed again. Returns whether all had their later values."""
    is_whole = True
    for key, difference in differences.items():
        if isinstance(difference, dict):
            is_reverted = isinstance(document.get(key), dict) and _revert(document[key], difference)
        else:
            before, after = difference
            is_reverted = document.get(key) in (before, after)
            if is_reverted and before is None:
                document.pop(key, None)
            elif is_reverted:
                document[key] = before
        if not is_reverted:
            is_whole = False
    return is_whole


def _question_of(change: Change, step: UndoStep, edits: Edits) -> dict[str, Any] | None:
    """Returns the question that a step answered, or None unless it gave exactly one answer."""
    if step.renaming or len(edits.files) != 1 or len(edits.files[0].added) != 1:
        return None
    (edit,) = edits.files
    line = parse_line(change.folder.path / file_of(edit).name, edit.way, edit.added[0])
    if line.answer is None:
        return None
    return {
        "aspect": edit.aspect,
        "way": edit.way,
        "rater": line.answer.rater,
        "images": list(line.answer.images),
        "prompt": line.record.get("prompt"),
    }
