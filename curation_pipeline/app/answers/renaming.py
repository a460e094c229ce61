"""Renames, merges and deletes an aspect, a class or a rater. Renaming to a name that is in use is a merge.

The answers, the settings and the review decisions follow. The user's own files are never changed, so a name that they
depend on is refused: see `fixed_names`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from curation_pipeline.app.answers.change import Change
from curation_pipeline.app.answers.fixed_names import why_name_is_fixed
from curation_pipeline.app.answers.history import Renaming
from curation_pipeline.app.answers.lines import Line, line_of
from curation_pipeline.app.answers.names import DEFAULT_RATER, DELETED, Names, find_name, former_names, retire, revive
from curation_pipeline.app.requests.names import NameChange
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import NAMES_FILE
from curation_pipeline.errors import Rejected
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.words import SETTINGS_FILE
from curation_pipeline.mining.curation.selection_rule import SELECTION_FILE


class Outcome(NamedTuple):
    """How many answers have the name that is changed, and how many of a merge's answers give way to later ones."""

    answer_count: int
    replaced_count: int = 0


def check_renaming(names: Names, results: PipelineResults, request: NameChange) -> Renaming:
    """Returns what a request to change a name comes to, or raises Rejected."""
    kind = request.kind
    new = request.new_name
    aspect = names.resolve("aspect", request.aspect) if kind == "class" else ""
    in_use = names.in_use(kind, aspect)
    spelling = find_name(request.name, in_use)
    if spelling is None:
        raise Rejected(f"There is no {kind} “{request.name}”. It may have been renamed or deleted in another tab.")
    if new == spelling:
        raise Rejected("That is its name already.")
    if new and kind == "rater":
        new = find_name(new, names.raters_in_label_files) or new
        if new == spelling:
            raise Rejected(f"Your label files spell this rater “{spelling}”, and the app keeps to that.")
    if reason := why_name_is_fixed(names, results, kind, spelling, aspect):
        raise Rejected(reason)
    target = new and find_name(new, [name for name in in_use if name != spelling])
    return Renaming(kind=kind, aspect=aspect, old=spelling, new=target or new, is_merge=bool(target))


def rename(change: Change, names: Names, renaming: Renaming) -> Outcome:
    """Edits the draft so that it carries out a renaming, a merge or a deletion."""
    change.keep_order_of_aspects()
    if renaming.kind == "aspect":
        outcome = _rename_aspect(change, names, renaming.old, renaming.new)
    elif renaming.kind == "rater":
        outcome = _rename_rater(change, names, renaming.old, renaming.new)
    else:
        outcome = _rename_class(change, names, renaming.aspect, renaming.old, renaming.new)

    former = former_names(change.document(NAMES_FILE), renaming.kind, renaming.aspect)
    retire(former, renaming.old, renaming.new or DELETED)
    if renaming.kind == "rater":
        if former.get(find_name(DEFAULT_RATER, former) or "") == DELETED:
            revive(former, DEFAULT_RATER)  # a tab whose rater is deleted goes on under this name
        if renaming.old == change.step.by:
            renaming.by_its_bearer = True
            change.step.by = renaming.new or former.get(DEFAULT_RATER, DEFAULT_RATER)
    change.step.renaming = renaming
    change.step.description = _describe(renaming, outcome)
    return outcome


def preview(renaming: Renaming, outcome: Outcome) -> str:
    """Returns what a renaming would do, for the user to read first."""
    kind = renaming.kind
    old = f"“{renaming.old}”"
    new = f"“{renaming.new}”"
    answers = counted(outcome.answer_count, "answer")
    if renaming.new is None:
        where = " in all aspects" if kind == "rater" else ""
        return f"This deletes the {kind} {old} and {answers}{where}. You can undo it."
    if not renaming.is_merge:
        return f"This renames {old} to {new}, with {answers}."
    text = f"The {kind} {new} exists already, so the two will be merged: {answers} of {old} will join it."
    if outcome.replaced_count:
        text += f" Both have answered {counted(outcome.replaced_count, 'question')}, where the later answer counts."
    return f"{text} You can undo it."


def _rename_aspect(change: Change, names: Names, old: str, new: str | None) -> Outcome:
    """Moves an aspect's answers and settings to another aspect, or with None deletes them."""
    answer_count = 0
    replaced_count = 0
    for file in names.files:
        if file.aspect != old:
            continue
        contents = change.folder.read(file)
        answer_count += len(contents.answers)
        change.set_lines(file, [])
        if new is not None:
            target = change.folder.locate(new, file.way)
            present = change.folder.read(target)
            replaced_count += len(contents.latest.keys() & present.latest.keys())
            merged = [*present.lines, *contents.lines]
            change.set_lines(target, _oldest_first(merged) if present.lines else merged)

    _move_saved_selection(change, old, new)
    settings = change.document(SETTINGS_FILE)["aspects"].pop(old, {})
    document = change.document(NAMES_FILE)
    first_answered = document["first_answered"].pop(old, None)
    former_classes = document["former_classes"].pop(old, {})
    if new is not None:
        _merge_settings(change.aspect_settings(new), settings)
        if first_answered:
            document["first_answered"][new] = min(first_answered, document["first_answered"].get(new, first_answered))
        if former_classes:
            document["former_classes"][new] = former_classes | document["former_classes"].get(new, {})
        _respell_moved_classes(change, names, old, new)
    return Outcome(answer_count, replaced_count)


def _move_saved_selection(change: Change, old: str, new: str | None) -> None:
    """If the saved selection goes by the score of aspect `old`, has it go by `new`, or with None deletes it."""
    selection = change.document(SELECTION_FILE)
    if selection.get("aspect") != old:
        return
    if new is None:
        selection.clear()
    else:
        selection["aspect"] = new


def _merge_settings(target: dict[str, Any], source: dict[str, Any]) -> None:
    """Gives an aspect the words of another where it has none of its own, and the other's classes after its own."""
    classes = [*target.get("classes", []), *source.get("classes", [])]
    for name, value in source.items():
        if not target.get(name):
            target[name] = value
    if classes:
        target["classes"] = list(dict.fromkeys(classes))


def _respell_moved_classes(change: Change, names: Names, old: str, new: str) -> None:
    """Gives the classes that move from aspect `old` the spellings that they have in aspect `new`."""
    classes = names.classes(new)
    for name in names.classes(old):
        spelling = find_name(name, classes)
        if spelling not in (None, name):
            _rename_class(change, names, new, name, spelling)


def _rename_rater(change: Change, names: Names, old: str, new: str | None) -> Outcome:
    """Puts another name on a rater's answers in every aspect, or with None deletes them."""
    answer_count = 0
    replaced_count = 0
    for file in names.files:
        contents = change.folder.read(file)
        if old not in contents.raters:
            continue
        answer_count += sum(answer.rater == old for answer in contents.answers)
        lines = []
        for line in contents.lines:
            if not line.answer or line.answer.rater != old:
                lines.append(line)
            elif new is not None:
                lines.append(line_of(file.way, line.record | {"rater": new}))
        if new in contents.raters:
            replaced_count += len(contents.latest) - len({line.question for line in lines if line.answer})
            lines = _oldest_first(lines)
        if not lines:
            change.aspect_settings(file.aspect)  # so that the page still offers the aspect
        change.set_lines(file, lines)
    return Outcome(answer_count, replaced_count)


def _rename_class(change: Change, names: Names, aspect: str, old: str, new: str | None) -> Outcome:
    """Gives the answers that have one class another, or with None deletes them. The class keeps its number key."""
    file = change.folder.locate(aspect, "classes")
    answer_count = 0
    lines = []
    # Deleting an answer must not bring back one that it had replaced.
    for line in change.lines(file) if new else _counting(change.lines(file)):
        if not line.answer or line.answer.label.text != old:
            lines.append(line)
            continue
        answer_count += 1
        if new is not None:
            lines.append(line_of("classes", line.record | {"class": new}))
    change.set_lines(file, lines)

    for decision in change.decisions.about(file):
        if decision.action == "fix" and decision.label == old:
            change.decisions.set(decision.sample_id, decision.model_copy(update={"label": new}) if new else None)
    settings = change.aspect_settings(aspect)
    classes = list(dict.fromkeys([*settings.get("classes", []), *names.classes(aspect)]))
    if new is None or new in classes:
        settings["classes"] = [name for name in classes if name != old]
    else:
        settings["classes"] = [new if name == old else name for name in classes]
    return Outcome(answer_count)


def _counting(lines: Sequence[Line]) -> list[Line]:
    """Returns one file's lines without the answers that a later line repeats. Unusable lines stay."""
    last = {line.question: line for line in lines}
    return [line for line in lines if not line.answer or last[line.question] is line]


def _oldest_first(lines: Iterable[Line]) -> list[Line]:
    """Orders lines from several origins by time. Of the answers to one question the last counts, and none is lost."""
    return sorted(lines, key=lambda line: line.time)


def _describe(renaming: Renaming, outcome: Outcome) -> str:
    """Returns what a renaming has done, for the history."""
    if renaming.new is None:
        return f"Deleted the {renaming.kind} “{renaming.old}” and {counted(outcome.answer_count, 'answer')}"
    if renaming.is_merge:
        return f"Merged the {renaming.kind} “{renaming.old}” into “{renaming.new}”"
    return f"Renamed the {renaming.kind} “{renaming.old}” to “{renaming.new}”"
