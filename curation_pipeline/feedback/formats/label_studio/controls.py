"""The controls of a Label Studio project, as its answers show them, and which of them a feedback entry reads."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import InputError
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.formats.label_studio.annotations import Annotation, Answer
from curation_pipeline.feedback.formats.label_studio.images import TaskImages
from curation_pipeline.feedback.kinds.base import COMMON_ROLES, NUMBER_PATTERN
from curation_pipeline.feedback.kinds.pair import P_A_BY_WINNER_WORD

# By kind: the role of its answer. A file's main control is that of the first of these kinds.
ANSWER_ROLES = {
    "rating": "rating",
    "pair": "winner",
    "ranking": "ranks",
    "choice": "winner",
    "mask": "mask",
    "class": "class",
}
_KINDS_BY_FORM = {"number": "rating", "side": "pair", "order": "ranking", "brush": "mask"}
_COMPARING = ("pair", "ranking", "choice")
_DEFAULT_ASPECT = FeedbackSettings.model_fields["aspect"].default
_OF_ONE_ASPECT = ("ratio", "loss", "scale", "class_map", "range", "lower_is_better", "scores", "exclude_raters")


@dataclass(frozen=True)
class Control:
    name: str
    kind: str | None  # None for text, boxes and the like
    answers: Mapping[int, Sequence[Answer]]  # by the position of their annotation
    doubt: str | None = None  # why it is read only if the entry names it

    @property
    def values(self) -> list[Any]:
        return [answer.value for own in self.answers.values() for answer in own if answer.value is not None]

    @property
    def has_choices(self) -> bool:
        return next(iter(self.answers.values()))[0].form == "choices"


def kind_of(answer: Answer, images: TaskImages, data: Mapping[str, Any]) -> str | None:
    """The kind of one answer, taken by itself."""
    if answer.form != "choices":
        return _KINDS_BY_FORM.get(answer.form)
    if images.is_about_one(answer):
        return "class"
    if images.is_ours and data.get("kind") in ("pair", "choice"):
        return data["kind"]
    return "pair" if images.count == 2 or str(answer.value).casefold() in ("left", "right") else "choice"


def is_verdict(answer: Answer, images: TaskImages) -> bool:
    """Whether it is the keep or drop of a review task."""
    return images.is_ours and answer.control == "review"


def controls_of(annotations: Sequence[Annotation], images: Sequence[TaskImages]) -> list[Control]:
    """Returns them in the order of their kinds and names, which does not depend on what was clicked first."""
    given: dict[tuple[str, str], dict[int, list[Answer]]] = defaultdict(lambda: defaultdict(list))
    for position, (annotation, own) in enumerate(zip(annotations, images, strict=True)):
        for answer in annotation.answers:
            if answer.control or answer.form != "other":  # relations between regions have no control
                task_kind = str(annotation.data.get("kind")) if own.is_ours else ""
                if not is_verdict(answer, own):
                    given[answer.control, f"{answer.form} {task_kind}"][position].append(answer)
    controls = [_classified(name, dict(own), annotations, images) for (name, _), own in sorted(given.items())]
    compares = any(control.kind in _COMPARING and not control.doubt for control in controls)
    for index, control in enumerate(controls):
        of_task = any(own[0].item is None and images[at].count > 1 for at, own in control.answers.items())
        if compares and of_task and control.kind and control.kind not in _COMPARING:
            controls[index] = replace(control, doubt="it may be about the comparison, and not about one image")
    return sorted(controls, key=lambda control: [*ANSWER_ROLES, None].index(control.kind))


def _classified(
    name: str, answers: Mapping[int, Sequence[Answer]], annotations: Sequence[Annotation], images: Sequence[TaskImages]
) -> Control:
    placed = [(answer, at) for at, own in answers.items() for answer in own]
    kinds = [kind_of(answer, images[at], annotations[at].data) for answer, at in placed]
    usual = max(dict.fromkeys(kinds), key=kinds.count)
    control = Control(name, "choice" if "choice" in kinds and usual == "pair" else usual, answers)
    values = control.values
    if control.kind is None:
        return replace(control, doubt="it holds no rating, choice, order or brush mask for a whole image")
    if control.kind == "class" and normalise_name(name) == "rating" and all(map(_is_number, values)):
        return replace(control, kind="rating")
    if control.kind == "class" and any(isinstance(value, list) for value in values):
        return replace(control, doubt="it takes several choices, and an image has one class")
    if control.kind == "ranking" and all(isinstance(value, dict) and len(value) > 1 for value in values):
        return replace(control, doubt="it sorts into buckets, and the export does not hold their order")
    if control.has_choices and control.kind in _COMPARING:
        picks = (_picks_an_image(answer, images[at], control.kind) for answer, at in placed)
        if not any(picks):
            shown = ", ".join(sorted(set(map(str, values)))[:5])
            return replace(control, doubt=f"its choices ({shown}) name no side, field or position of an image")
    return control


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, str(value)))


def _picks_an_image(answer: Answer, images: TaskImages, kind: str | None) -> bool:
    first = answer.value[0] if isinstance(answer.value, list) else answer.value
    is_side = str(first).casefold() in P_A_BY_WINNER_WORD
    return is_side or images.field_named(first) is not None or (kind == "choice" and str(first).isdecimal())


def named_control(controls: Sequence[Control], entry: FeedbackSettings) -> Control | None:
    """The one that `columns` gives as the answer, with the kind that its role means."""
    for role, column in entry.columns.items():
        named = [own for own in controls if own.name == column]
        named = named or [own for own in controls if normalise_name(own.name) == normalise_name(column)]
        kinds = [kind for kind, own in ANSWER_ROLES.items() if own == role and entry.kind in (None, kind)]
        if named and kinds:
            return replace(named[0], kind=named[0].kind if named[0].kind in kinds else kinds[0], doubt=None)
    return None


def aspects_of(
    controls: Sequence[Control], entry: FeedbackSettings, file: str, *, is_listed_once: bool
) -> tuple[list[tuple[Control, str]], list[str]]:
    """Returns the controls to read, each with its aspect, and a note for each that is passed over."""
    taken = {*COMMON_ROLES, *map(normalise_name, (*entry.columns.values(), *entry.where))}
    free = [own for own in controls if normalise_name(own.name) not in taken or own.name in ANSWER_ROLES.values()]
    free = free or list(controls)
    usable = _of_kind(free, entry.kind)
    if not usable:
        held = "; ".join(f"'{own.name}' ({own.doubt or f'a {own.kind}'})" for own in free)
        role = ANSWER_ROLES.get(entry.kind or "", "class")
        raise InputError(
            f"{file} has no control that can be read as {f'a {entry.kind}' if entry.kind else 'feedback'}. It has "
            f"{held}. To read one all the same, name it, as in 'columns: {{image: <field>, {role}: <control>}}'."
        )
    main = [own for own in usable if own.kind == usable[0].kind]
    settings = [key for key in _OF_ONE_ASPECT if getattr(entry, key) != FeedbackSettings.model_fields[key].default]
    settings += ["aspect"] if entry.aspect != _DEFAULT_ASPECT else []
    if settings or not is_listed_once:
        chosen = [own for own in usable if normalise_name(own.name) == normalise_name(entry.aspect)] or main
        if len(chosen) > 1:
            cause = f"this entry's '{settings[0]}' is for one" if settings else "the file is listed more than once"
            raise InputError(
                f"{file} has the controls {', '.join(own.name for own in chosen)}, which are several aspects, but "
                f"{cause}. List the file once for each, as in 'aspect: {chosen[0].name}', or name the one that you "
                f"mean, as in 'columns: {{{ANSWER_ROLES[str(chosen[0].kind)]}: {chosen[0].name}}}'."
            )
        read = [(chosen[0], entry.aspect)]
    else:
        # A sole main control keeps the entry's aspect, and so its sample ids, when controls of other kinds join it.
        read = [(own, entry.aspect if main == [own] else own.name or str(own.kind)) for own in usable]
    names = {own.name for own, _ in read}
    notes = [
        f"In {file}, the control '{own.name}' is not read: {own.doubt or 'the entry is for another'}."
        for own in free
        if own.name not in names and is_listed_once
    ]
    if len(read) > 1:
        listed = ", ".join(name if own.name == name else f"{name} (from '{own.name}')" for own, name in read)
        notes.insert(0, f"Each control of {file} is an aspect: {listed}.")
    return read, notes


def _of_kind(controls: Sequence[Control], kind: str | None) -> list[Control]:
    """Choices can be the answers of several kinds, so they take the entry's if no control has it."""
    if fitting := [own for own in controls if kind in (None, own.kind) and own.kind and not own.doubt]:
        return fitting
    if kind in ("class", "pair", "choice"):
        return [replace(own, kind=kind, doubt=None) for own in controls if own.has_choices]
    numeric = [own for own in controls if own.has_choices and all(map(_is_number, own.values))]
    return [replace(own, kind=kind, doubt=None) for own in numeric] if kind == "rating" else []
