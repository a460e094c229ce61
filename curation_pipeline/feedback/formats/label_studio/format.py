"""`format: label_studio`, which reads the tool's JSON export.

There, a task's inputs are under `data`, and its answers under `annotations[].result[]`. An annotation is one person's
work on one task, and a control is one input on the labelling page, such as a `Rating`.

An *entry* is one item of `feedback` in the project file. A *kind* is a type of answer (rating, pair, ...), a *role* is
a value that it needs, such as `image_a`, and an *aspect* is what is judged, such as quality. The column `OCCASION`
holds two texts: one that the repeats of an answer share, and one by which the latest sorts last.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import OCCASION, Layout
from curation_pipeline.feedback.formats.label_studio.annotations import Annotation, Answer, annotations_of
from curation_pipeline.feedback.formats.label_studio.controls import (
    ANSWER_ROLES,
    Control,
    choose_controls,
    control_in_columns,
    find_controls,
    is_keep_or_drop,
    kind_of,
)
from curation_pipeline.feedback.formats.label_studio.images import (
    IMAGE_ROLES,
    AmbiguousImages,
    TaskImages,
    normalise_field_name,
)
from curation_pipeline.feedback.formats.parts import FormatInParts, Part
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.names.addresses import shortened_url
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.readers.tables import read_table

_ROLES_FILLED_BY_A_CONTROL = {*IMAGE_ROLES, *ANSWER_ROLES.values()}


@dataclass(frozen=True)
class _Export(Table):
    """A table that also keeps the annotation from which each row was made."""

    annotations: Sequence[Annotation] = ()


def _layout(kind: str, *image_roles: str) -> Layout:
    """Returns the layout of a kind whose images and answer stand in columns that are named for their roles."""
    return Layout(kind, {role: [role] for role in (*image_roles, ANSWER_ROLES[kind])}, {OCCASION: [OCCASION]})


class LabelStudio(FormatInParts):
    """Reads each annotation as a record, and each control as a part of the file with its own kind and aspect."""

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
            self.layouts = ()  # a kind from a plug-in: its answers stand under its own roles
        super().__init__(settings, root)
        self._answer_roles = {*ANSWER_ROLES.values(), *(kind.answer_role for kind in self.kinds)}

    def read(self, location: str, name: str) -> Table:
        """Returns a row for each annotation. Raises InputError for another type of export, or one with no answers."""
        file = read_table(location, name, (), self.settings.encoding)
        tasks = [row.values for row in file.rows]
        if tasks and not any("data" in task for task in tasks):
            raise InputError(f"{name} has no tasks with 'data'. Export it from Label Studio as JSON, not JSON-MIN.")
        annotations = list(annotations_of(tasks))
        if tasks and not any(annotation.answers for annotation in annotations):
            if malformed := next((annotation for annotation in annotations if annotation.problem), None):
                raise InputError(f"{name}, {malformed.where}: {malformed.problem}.")
            raise _no_answers(name)
        table = Table.of(name, (annotation_as_row(annotation, self.settings.columns) for annotation in annotations))
        return _Export(name, table.columns, table.rows, notes=file.notes, annotations=annotations)

    def parts(self, table: Table, *, is_listed_once: bool) -> tuple[list[Part], list[str]]:
        """Returns a part for each control that the entry reads, and notes on those that it does not."""
        entry = self.settings
        has_built_in_kind = entry.kind in (None, *ANSWER_ROLES)
        if not (isinstance(table, _Export) and table.rows and has_built_in_kind):
            return [Part(self, table)], []
        self._require_image_fields(table)
        images = [TaskImages(annotation.data, entry.columns) for annotation in table.annotations]
        controls = find_controls(table.annotations, images)
        if named_control := control_in_columns(controls, entry):
            return [self._part(table, images, named_control, entry.aspect)], []
        if set(entry.columns) & set(ANSWER_ROLES.values()):
            return [Part(self, table)], []  # `columns` gives a field of the tasks' data as the answer
        if not controls:
            raise _no_answers(table.name)
        chosen, notes = choose_controls(controls, entry, table.name, is_listed_once=is_listed_once)
        return [self._part(table, images, control, aspect) for control, aspect in chosen], notes

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Returns a record's cells. Raises Unlabelled if it has no answer."""
        if not any(map(cells.has_number, self._answer_roles)):
            raise Unlabelled("the task was skipped, or has no answer")
        return cells.values

    def _require_image_fields(self, table: _Export) -> None:
        """Raises InputError if `columns` names a field for images that no task has."""
        fields = sorted({field for annotation in table.annotations for field in annotation.data})
        normalised_fields = set(map(normalise_field_name, fields))
        for role, column in self.settings.columns.items():
            if role in IMAGE_ROLES and column != role and normalise_field_name(column) not in normalised_fields:
                raise InputError(
                    f"{table.name} has no field '{column}' for '{role}' in 'columns'. Its tasks have: "
                    f"{', '.join(fields[:40])}."
                )

    def _part(self, table: _Export, images: Sequence[TaskImages], control: Control, aspect: str) -> Part:
        """Returns the answers to one control as a table of their own, with a format that reads them as `aspect`.

        `images` has those of each annotation's task. Raises InputError if the export does not show which are meant.
        """
        _refuse_counting_from_one(control, images, table.name)
        kind = str(control.kind)
        rows = []
        records = []
        for position, (row, annotation) in enumerate(zip(table.rows, table.annotations, strict=True)):
            try:
                new_rows = list(
                    _answer_rows(row, control.answers.get(position, ()), kind, images[position], annotation)
                )
            except AmbiguousImages as problem:
                raise InputError(f"{table.name}, {row.where}: the export {problem}.") from None
            rows += new_rows
            records += [position] * len(new_rows)

        # The images and the answer stand under their roles by now, so the entry's `columns` for those are dropped.
        columns = {role: name for role, name in self.settings.columns.items() if role not in _ROLES_FILLED_BY_A_CONTROL}
        format = copy.copy(self)
        format.settings = self.settings.model_copy(update={"aspect": aspect, "columns": columns})
        format.layouts = [layout for layout in self.layouts if layout.kind == kind]
        column_names = list(dict.fromkeys([*table.columns, *format.layouts[0].columns]))
        return Part(format, replace(table, columns=column_names, rows=rows), records, control.name)


def annotation_as_row(annotation: Annotation, columns: Mapping[str, str]) -> TableRow:
    """Returns an annotation as one flat record. `columns` are the entry's.

    The record has the task's fields, the rater, the images and answers under their roles as far as those can be told,
    and each simple answer under its control's name too, so that `columns` and `where` can name it.
    """
    if annotation.problem:
        return TableRow({}, annotation.where, annotation.problem)
    data = annotation.data
    images = TaskImages(data, columns)
    image_names = [name for names in images.fields.values() for name in names]
    values = {field: value for field, value in data.items() if field not in ANSWER_ROLES.values()}
    if len(images.fields) == 1:  # in several fields, the images have no order
        values |= _image_roles(image_names)
    values |= {"rater": annotation.rater, "answered": annotation.answered}
    shown_images = sorted(shortened_url(str(name)) for name in image_names)
    values[OCCASION] = (f"{annotation.occasion} {shown_images}", annotation.recency)

    # An exported task says its kind. One from a plug-in may take its answer as text.
    exported_role = KINDS[data["kind"]].answer_role if str(data.get("kind")) in KINDS else None
    for answer in annotation.answers:
        kind = None if is_keep_or_drop(answer, images) else kind_of(answer, images, data)
        roles: dict[str, Any] = {}
        try:
            roles = _answer_roles(answer, kind, images, annotation) if kind else {}
        except Rejected as problem:
            # In other tasks, it matters only if this control is read, and `_answer_rows` then meets it again.
            if images.was_exported_here and not isinstance(problem, AmbiguousImages):
                return TableRow({}, annotation.where, str(problem))
        is_typed_label = answer.form == "text" and answer.control == exported_role
        if answer.form in ("number", "side", "choices") or is_typed_label:
            values[answer.control] = answer.value
        elif "ranks" in roles:
            values[answer.control] = roles["ranks"]
        values |= roles
    return TableRow(values, annotation.where)


def _image_roles(names: list[Any]) -> dict[str, Any]:
    """Returns the images of one field under every role that so many images can fill."""
    if len(names) == 1:
        return {"image": names[0]}
    if len(names) == 2:
        return {"images": names, "image_a": names[0], "image_b": names[1]}
    return {"images": names}


def _answer_rows(
    row: TableRow, answers: Sequence[Answer], kind: str, images: TaskImages, annotation: Annotation
) -> Iterator[TableRow]:
    """Yields a row for each answer that an annotation gave to one control, or one without an answer if it gave none.

    Of several answers about one image, the last counts. `row` is the annotation's flat record. Raises AmbiguousImages
    if the export does not show which images are meant. Any other fault becomes the row's `problem`.
    """
    shared = {column: value for column, value in row.values.items() if column not in _ROLES_FILLED_BY_A_CONTROL}
    if not answers:
        yield row._replace(values=shared)
    last_by_item = {answer.item: answer for answer in answers}
    for item, answer in last_by_item.items():
        try:
            roles = _answer_roles(answer, kind, images, annotation)
        except AmbiguousImages:
            raise
        except Rejected as problem:
            yield TableRow(shared, row.where, str(problem))
            continue
        if item is not None and not row.problem:  # the answers about the images of one list do not repeat each other
            roles[OCCASION] = (f"{shared[OCCASION][0]} {item}", annotation.recency)
        yield row._replace(values=shared | roles)


def _answer_roles(answer: Answer, kind: str, images: TaskImages, annotation: Annotation) -> dict[str, Any]:
    """Returns an answer and its images under the roles of `kind`, or nothing for a blank answer. Raises Rejected."""
    if answer.value is None:
        return {}
    if kind == "ranking":
        is_review = images.was_exported_here and "sample_id" in annotation.data
        if is_review and images.is_ranker_untouched(answer):
            return {}
        return images.ranking_roles(answer)
    if kind == "pair":
        return images.pair_roles(answer)
    if kind == "choice":
        return images.choice_roles(answer)
    return {"image": images.single_image(answer), ANSWER_ROLES[kind]: answer.value}


def _refuse_counting_from_one(control: Control, images: Sequence[TaskImages], file: str) -> None:
    """Raises InputError if choices number the images from 1. Read from 0, most would be taken for the next image."""
    if control.kind != "choice" or "0" in control.values:
        return
    if any(answer.value == str(images[position].count) for position, answer in control.placed_answers):
        raise InputError(
            f"{file}: the choices of '{control.name}' count images from 1, but a winner is a position from 0. "
            "Give the choices the aliases 0, 1 and so on, and lower those in the export."
        )


def _no_answers(file: str) -> InputError:
    return InputError(f"{file} has no answers yet. Label some tasks, and export it again.")
