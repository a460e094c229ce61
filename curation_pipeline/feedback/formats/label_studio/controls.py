"""Works out the controls of a Label Studio project from its answers, and which of them a feedback entry reads.

A control is one input on the labelling page, such as a `Rating`. An export does not describe the page, so each
control's kind of feedback (rating, pair, ...) has to be told from the answers that it was given.

An *annotation* is one person's work on one task, and its *position* is its index among the export's annotations. A
feedback *entry* is one item of `feedback` in the project file. Its `columns` maps *roles*, such as `rating`, to names
in the export. An *aspect* is what is judged, such as quality.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.formats.label_studio.annotations import Annotation, Answer
from curation_pipeline.feedback.formats.label_studio.images import TaskImages
from curation_pipeline.feedback.kinds.base import COMMON_ROLES, NUMBER_PATTERN
from curation_pipeline.feedback.kinds.pair import P_A_BY_WINNER_WORD

# By kind: the role of its answer. A file's *main* control is that of the first of these kinds.
ANSWER_ROLES = {
    "rating": "rating",
    "pair": "winner",
    "ranking": "ranks",
    "choice": "winner",
    "mask": "mask",
    "class": "class",
}
_KIND_BY_FORM = {"number": "rating", "side": "pair", "order": "ranking", "brush": "mask"}
_COMPARING_KINDS = ("pair", "ranking", "choice")
# An entry with one of these settings means one control, and not all of a file's.
_SETTINGS_FOR_ONE_CONTROL = (
    "ratio",
    "loss",
    "scale",
    "class_map",
    "range",
    "lower_is_better",
    "scores",
    "exclude_raters",
    "aspect",
)


@dataclass(frozen=True)
class Control:
    """One input of the labelling page, with all that it was given.

    Attributes:
        name: Its name in the labelling configuration.
        kind: The kind of feedback that it gives. None for text, boxes and the like.
        answers: Its answers, by the position of their annotation. There are several with `perItem`.
        skip_reason: Why it is read only if the entry names it, if so.
    """

    name: str
    kind: str | None
    answers: Mapping[int, Sequence[Answer]]
    skip_reason: str | None = None

    @property
    def placed_answers(self) -> list[tuple[int, Answer]]:
        """Each answer as (the position of its annotation, the answer)."""
        return [(position, answer) for position, answers in self.answers.items() for answer in answers]

    @property
    def values(self) -> list[Any]:
        """The values of the answers that have one."""
        return [answer.value for _, answer in self.placed_answers if answer.value is not None]

    @property
    def has_choices(self) -> bool:
        """Whether it is a `Choices`, whose answers may be of several kinds."""
        first_answers = next(iter(self.answers.values()))
        return first_answers[0].form == "choices"

    def read_as(self, kind: str | None) -> "Control":
        """Returns the control as one of this kind that is not skipped."""
        return replace(self, kind=kind, skip_reason=None)


def kind_of(answer: Answer, images: TaskImages, data: Mapping[str, Any]) -> str | None:
    """Returns the kind of feedback that one answer is, taken by itself. `images` and `data` are its task's."""
    if answer.form != "choices":
        return _KIND_BY_FORM.get(answer.form)
    if images.is_about_one_image(answer):
        return "class"
    if images.was_exported_here and data.get("kind") in ("pair", "choice"):
        return data["kind"]
    names_a_side = str(answer.value).casefold() in ("left", "right")
    return "pair" if images.count == 2 or names_a_side else "choice"


def is_keep_or_drop(answer: Answer, images: TaskImages) -> bool:
    """Whether the answer is the "keep" or "drop" of a review task that this pipeline exported."""
    return images.was_exported_here and answer.control == "review"


def find_controls(annotations: Sequence[Annotation], images: Sequence[TaskImages]) -> list[Control]:
    """Returns the controls that the annotations used. `images` holds those of each annotation's task.

    They are in the order of their kinds and names, which does not depend on what was clicked first.
    """
    # One name may stand for controls of several forms, or of several kinds of exported task.
    answers: dict[tuple[str, str, str], dict[int, list[Answer]]] = defaultdict(lambda: defaultdict(list))
    for position, (annotation, task_images) in enumerate(zip(annotations, images, strict=True)):
        task_kind = str(annotation.data.get("kind")) if task_images.was_exported_here else ""
        for answer in annotation.answers:
            is_relation = not answer.control and answer.form == "other"  # a link between regions has no control
            if not is_relation and not is_keep_or_drop(answer, task_images):
                answers[answer.control, answer.form, task_kind][position].append(answer)
    controls = [
        _with_kind(Control(name, None, dict(by_position)), annotations, images)
        for (name, _, _), by_position in sorted(answers.items())
    ]
    if any(control.kind in _COMPARING_KINDS and not control.skip_reason for control in controls):
        controls = [_beside_a_comparison(control, images) for control in controls]
    return sorted(controls, key=lambda control: [*ANSWER_ROLES, None].index(control.kind))


def control_in_columns(controls: Sequence[Control], entry: FeedbackSettings) -> Control | None:
    """Returns the control that the entry's `columns` gives as the answer, with the kind that this role means."""
    for role, column in entry.columns.items():
        exact = [control for control in controls if control.name == column]
        named = exact or [control for control in controls if normalise_name(control.name) == normalise_name(column)]
        kinds = [kind for kind in ANSWER_ROLES if ANSWER_ROLES[kind] == role and entry.kind in (None, kind)]
        if named and kinds:
            return named[0].read_as(named[0].kind if named[0].kind in kinds else kinds[0])
    return None


def choose_controls(
    controls: Sequence[Control], entry: FeedbackSettings, file: str, *, is_listed_once: bool
) -> tuple[list[tuple[Control, str]], list[str]]:
    """Returns the controls that an entry reads, each with the aspect that it becomes, and notes for the user.

    An entry reads every usable control, unless one of its settings is for one control or the file is listed again.

    Raises:
        InputError: No control is usable, or the entry means one and does not show which.
    """
    candidates = _not_used_for_other_roles(controls, entry)
    usable = _usable_as(candidates, entry.kind)
    if not usable:
        raise _no_usable_control(candidates, entry, file)
    main_controls = [control for control in usable if control.kind == usable[0].kind]
    changed_settings = [
        key for key in _SETTINGS_FOR_ONE_CONTROL if getattr(entry, key) != FeedbackSettings.model_fields[key].default
    ]
    if changed_settings or not is_listed_once:
        named_by_aspect = [
            control for control in usable if normalise_name(control.name) == normalise_name(entry.aspect)
        ]
        meant = named_by_aspect or main_controls
        if len(meant) > 1:
            raise _several_controls(meant, changed_settings, file)
        chosen = [(meant[0], entry.aspect)]
    else:
        chosen = []
        for control in usable:
            # A sole main control keeps the entry's aspect, and so its sample ids, when controls of other kinds join it.
            is_sole_main = main_controls == [control]
            chosen.append((control, entry.aspect if is_sole_main else (control.name or str(control.kind))))
    return chosen, _notes(chosen, candidates, file, is_listed_once=is_listed_once)


def _with_kind(control: Control, annotations: Sequence[Annotation], images: Sequence[TaskImages]) -> Control:
    """Gives a control the kind that most of its answers have, and a reason to skip it if they do not fit that."""
    kinds = [kind_of(answer, images[at], annotations[at].data) for at, answer in control.placed_answers]
    kind = max(dict.fromkeys(kinds), key=kinds.count)
    if kind == "pair" and "choice" in kinds:  # a choice among two images looks like a pair
        kind = "choice"
    if kind == "class" and normalise_name(control.name) == "rating" and all(map(_is_number, control.values)):
        kind = "rating"
    control = replace(control, kind=kind)
    return replace(control, skip_reason=_why_unreadable(control, images))


def _why_unreadable(control: Control, images: Sequence[TaskImages]) -> str | None:
    """Returns why a control's answers cannot be read as its kind, or None if they can."""
    values = control.values
    if control.kind is None:
        return "it holds no rating, choice, order or brush mask for a whole image"
    if control.kind == "class" and any(isinstance(value, list) for value in values):
        return "it takes several choices, and an image has one class"
    if control.kind == "ranking" and all(isinstance(value, dict) and len(value) > 1 for value in values):
        return "it sorts into buckets, and the export does not hold their order"
    should_pick_images = control.has_choices and control.kind in _COMPARING_KINDS
    picks = (_picks_an_image(answer, images[at], control.kind) for at, answer in control.placed_answers)
    if should_pick_images and not any(picks):
        examples = ", ".join(sorted(set(map(str, values)))[:5])
        return f"its choices ({examples}) name no side, field or position of an image"
    return None


def _beside_a_comparison(control: Control, images: Sequence[TaskImages]) -> Control:
    """Returns a control of a page that also compares images, with a `skip_reason` if it may be about the comparison.

    That is so for a rating, class or mask that is given once for a task of several images, such as "how sure are you?".
    """
    judges_one_image = control.kind is not None and control.kind not in _COMPARING_KINDS
    is_for_whole_task = any(answers[0].item is None and images[at].count > 1 for at, answers in control.answers.items())
    if judges_one_image and is_for_whole_task:
        return replace(control, skip_reason="it may be about the comparison, and not about one image")
    return control


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, str(value)))


def _picks_an_image(answer: Answer, images: TaskImages, kind: str | None) -> bool:
    """Whether a choice names a side such as "left", the field of an image, or a position among several."""
    choice = answer.value[0] if isinstance(answer.value, list) else answer.value
    is_side = str(choice).casefold() in P_A_BY_WINNER_WORD
    is_position = kind == "choice" and str(choice).isdecimal()
    return is_side or images.field_named(choice) is not None or is_position


def _not_used_for_other_roles(controls: Sequence[Control], entry: FeedbackSettings) -> list[Control]:
    """Leaves out the controls that give a weight, a group or the like, or that `where` reads, unless all do."""
    used_names = {*COMMON_ROLES, *map(normalise_name, (*entry.columns.values(), *entry.where))}
    free = [
        control
        for control in controls
        if normalise_name(control.name) not in used_names or control.name in ANSWER_ROLES.values()
    ]
    return free or list(controls)


def _usable_as(controls: Sequence[Control], kind: str | None) -> list[Control]:
    """Returns the controls of this kind that are not skipped, or those of any kind if `kind` is None.

    Failing any, it returns the `Choices` controls that can be read as this kind.
    """
    readable = [control for control in controls if control.kind and not control.skip_reason]
    if of_that_kind := [control for control in readable if kind in (None, control.kind)]:
        return of_that_kind
    with_choices = [control for control in controls if control.has_choices]
    if kind in ("class", "pair", "choice"):
        return [control.read_as(kind) for control in with_choices]
    if kind == "rating":
        return [control.read_as(kind) for control in with_choices if all(map(_is_number, control.values))]
    return []


def _no_usable_control(controls: Sequence[Control], entry: FeedbackSettings, file: str) -> InputError:
    """Returns the error that lists a file's controls, and says how to read one all the same."""
    listed = "; ".join(f"'{control.name}' ({control.skip_reason or f'a {control.kind}'})" for control in controls)
    wanted = f"a {entry.kind}" if entry.kind else "feedback"
    role = ANSWER_ROLES.get(entry.kind or "", "class")
    return InputError(
        f"{file} has no control that can be read as {wanted}. It has {listed}. To read one all the same, name it, as "
        f"in 'columns: {{image: <field>, {role}: <control>}}'."
    )


def _several_controls(controls: Sequence[Control], settings: Sequence[str], file: str) -> InputError:
    """Returns the error for an entry that can mean only one control, because of `settings`, but fits several."""
    cause = f"this entry's '{settings[0]}' is for one" if settings else "the file is listed more than once"
    example = controls[0]
    return InputError(
        f"{file} has the controls {', '.join(control.name for control in controls)}, which are several aspects, but "
        f"{cause}. List the file once for each, as in 'aspect: {example.name}', or name the one that you "
        f"mean, as in 'columns: {{{ANSWER_ROLES[str(example.kind)]}: {example.name}}}'."
    )


def _notes(
    chosen: Sequence[tuple[Control, str]], candidates: Sequence[Control], file: str, *, is_listed_once: bool
) -> list[str]:
    """Returns sentences that say which aspects a file gives, and which of its controls are not read."""
    notes = []
    if len(chosen) > 1:
        aspects = (name if control.name == name else f"{name} (from '{control.name}')" for control, name in chosen)
        notes.append(f"Each control of {file} is an aspect: {', '.join(aspects)}.")
    chosen_names = {control.name for control, _ in chosen}
    for control in candidates:
        if is_listed_once and control.name not in chosen_names:
            reason = control.skip_reason or "the entry is for another"
            notes.append(f"In {file}, the control '{control.name}' is not read: {reason}.")
    return notes
