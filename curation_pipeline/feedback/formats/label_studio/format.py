"""Label Studio's JSON export: a task's inputs are under `data`, and its answers under `annotations[].result[]`."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import OCCASION, Layout
from curation_pipeline.feedback.formats.label_studio.annotations import Annotation, Answer, annotations_of
from curation_pipeline.feedback.formats.label_studio.controls import (
    ANSWER_ROLES,
    Control,
    aspects_of,
    controls_of,
    is_verdict,
    kind_of,
    named_control,
)
from curation_pipeline.feedback.formats.label_studio.images import IMAGE_ROLES, TaskImages, Untold, plain
from curation_pipeline.feedback.formats.parts import FormatInParts, Part
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.names.addresses import shortened_url
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.readers.tables import read_table

_OWN_ROLES = {*IMAGE_ROLES, *ANSWER_ROLES.values()}


@dataclass(frozen=True)
class _Export(Table):
    annotations: Sequence[Annotation] = ()  # one for each row


def _layout(kind: str, *image_roles: str) -> Layout:
    return Layout(kind, {role: [role] for role in (*image_roles, ANSWER_ROLES[kind])}, {OCCASION: [OCCASION]})


class LabelStudio(FormatInParts):
    """A record is one annotation, and a part is one control. Its kind follows from its answers, or from the entry."""

    layouts: Sequence[Layout] = (
        _layout("rating", "image"),
        _layout("pair", "image_a", "image_b"),
        _layout("ranking", "images"),
        _layout("choice", "images"),
        _layout("mask", "image"),
        _layout("class", "image"),
    )

    def __init__(self, settings: FeedbackSettings, root: Path) -> None:
        if settings.kind not in (None, *(layout.kind for layout in self.layouts)):
            self.layouts = ()  # a plug-in's answers stand under its own roles
        super().__init__(settings, root)
        self._answer_roles = {*ANSWER_ROLES.values(), *(kind.answer_role for kind in self.kinds)}

    def read(self, location: str, name: str) -> Table:
        file = read_table(location, name, (), self.settings.encoding)
        tasks = [row.values for row in file.rows]
        if tasks and not any("data" in task for task in tasks):
            raise InputError(f"{name} has no tasks with 'data'. Export it from Label Studio as JSON, not JSON-MIN.")
        annotations = list(annotations_of(tasks))
        if tasks and not any(own.answers for own in annotations):
            problems = (f"{name}, {own.where}: {own.problem}." for own in annotations if own.problem)
            raise InputError(next(problems, f"{name} has no answers yet. Label some tasks, and export it again."))
        table = Table.of(name, (annotation_as_row(own, self.settings.columns) for own in annotations))
        return _Export(name, table.columns, table.rows, notes=file.notes, annotations=annotations)

    def parts(self, table: Table, *, is_listed_once: bool) -> tuple[list[Part], list[str]]:
        entry, whole = self.settings, ([Part(self, table)], list[str]())
        if not (isinstance(table, _Export) and table.rows and entry.kind in (None, *ANSWER_ROLES)):
            return whole
        self._require_fields(table)
        images = [TaskImages(own.data, entry.columns) for own in table.annotations]
        controls = controls_of(table.annotations, images)
        if control := named_control(controls, entry):
            return [self._part(table, images, control, entry.aspect)], []
        if set(entry.columns) & set(ANSWER_ROLES.values()):
            return whole  # the answer is a field of the tasks' data
        if not controls:
            raise InputError(f"{table.name} has no answers yet. Label some tasks, and export it again.")
        read, notes = aspects_of(controls, entry, table.name, is_listed_once=is_listed_once)
        return [self._part(table, images, *own) for own in read], notes

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        if not any(map(cells.has_number, self._answer_roles)):
            raise Unlabelled("the task was skipped, or has no answer")
        return cells.values

    def _require_fields(self, table: _Export) -> None:
        fields = sorted({key for own in table.annotations for key in own.data})
        for role, column in self.settings.columns.items():
            if role in IMAGE_ROLES and column != role and plain(column) not in map(plain, fields):
                raise InputError(
                    f"{table.name} has no field '{column}' for '{role}' in 'columns'. Its tasks have: "
                    f"{', '.join(fields[:40])}."
                )

    def _part(self, table: _Export, images: Sequence[TaskImages], control: Control, aspect: str) -> Part:
        kind, rows, records = str(control.kind), [], []
        _refuse_counting_from_one(control, images, table.name)
        for position, (row, annotation) in enumerate(zip(table.rows, table.annotations, strict=True)):
            shared = {key: value for key, value in row.values.items() if key not in _OWN_ROLES}
            answers = {answer.item: answer for answer in control.answers.get(position, ())}
            for answer in answers.values() or [None]:
                try:
                    roles = _roles(answer, kind, images[position], annotation) if answer else {}
                    if answer and answer.item is not None:
                        roles[OCCASION] = f"{shared[OCCASION][0]} {answer.item}", annotation.recency
                    rows.append(row._replace(values=shared | roles))
                except Untold as problem:
                    raise InputError(f"{table.name}, {row.where}: the export {problem}.") from None
                except Rejected as problem:
                    rows.append(TableRow(shared, row.where, str(problem)))
                records.append(position)
        format = copy.copy(self)
        columns = {role: name for role, name in self.settings.columns.items() if role not in _OWN_ROLES}
        format.settings = self.settings.model_copy(update={"aspect": aspect, "columns": columns})
        format.layouts = [layout for layout in self.layouts if layout.kind == kind]
        names = list(dict.fromkeys([*table.columns, *format.layouts[0].columns]))
        return Part(format, replace(table, columns=names, rows=rows), records, control.name)


def annotation_as_row(annotation: Annotation, columns: Mapping[str, str]) -> TableRow:
    if annotation.problem:
        return TableRow({}, annotation.where, annotation.problem)
    data, images = annotation.data, TaskImages(annotation.data, columns)
    values = {key: value for key, value in data.items() if key not in ANSWER_ROLES.values()}
    names = [name for own in images.fields.values() for name in own]
    if len(images.fields) == 1:  # in several fields, the images have no order
        values |= {"image": names[0]} if len(names) == 1 else {"images": names}
        values |= {"image_a": names[0], "image_b": names[1]} if len(names) == 2 else {}
    values |= {"rater": annotation.rater, "answered": annotation.answered}
    shown = sorted(shortened_url(str(name)) for name in names)
    values[OCCASION] = f"{annotation.occasion} {shown}", annotation.recency
    own_role = KINDS[data["kind"]].answer_role if str(data.get("kind")) in KINDS else None
    for answer in annotation.answers:
        kind = None if is_verdict(answer, images) else kind_of(answer, images, data)
        roles: dict[str, Any] = {}
        try:
            with suppress(Untold):
                roles = _roles(answer, kind, images, annotation) if kind else {}
        except Rejected as problem:
            if images.is_ours:
                return TableRow({}, annotation.where, str(problem))
        if answer.form in ("number", "side", "choices") or (answer.form == "text" and answer.control == own_role):
            values[answer.control] = answer.value  # so that `columns` and `where` can name it
        elif "ranks" in roles:
            values[answer.control] = roles["ranks"]
        values |= roles
    return TableRow(values, annotation.where)


def _roles(answer: Answer, kind: str, images: TaskImages, annotation: Annotation) -> dict[str, Any]:
    """Raises Rejected."""
    if answer.value is None:
        return {}
    if kind == "ranking":
        is_no_answer = images.is_ours and "sample_id" in annotation.data and images.is_untouched(answer)
        return {} if is_no_answer else images.ranking(answer)
    if kind in ("pair", "choice"):
        return images.pair(answer) if kind == "pair" else images.choice(answer)
    return {"image": images.one(answer), ANSWER_ROLES[kind]: answer.value}


def _refuse_counting_from_one(control: Control, images: Sequence[TaskImages], file: str) -> None:
    """Read as positions from 0, most of such choices would be taken for the next image."""
    given = [(answer.value, images[at].count) for at, own in control.answers.items() for answer in own]
    if control.kind == "choice" and "0" not in control.values and any(value == str(count) for value, count in given):
        raise InputError(
            f"{file}: the choices of '{control.name}' count images from 1, but a winner is a position from 0. "
            "Give the choices the aliases 0, 1 and so on, and lower those in the export."
        )
