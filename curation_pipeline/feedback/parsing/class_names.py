"""Classes that a data set stores as numbers, with their names beside them, as `datasets` does with a ClassLabel.

Rows keep the numbers, so `where`, `class_map` and other roles mean what they did. Only the class that is read is named.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.arrays import factorise, iter_values
from curation_pipeline.feedback.cells import Cells, Unlabelled, normalise_name
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.kinds.base import ReadContext
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.parsing.files import FeedbackParser, ParsedFile
from curation_pipeline.feedback.parsing.records import PARSED_SCHEMA
from curation_pipeline.feedback.parsing.roles import PROBLEM_TYPES, problem_of
from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.sources import ImageSource

_NO_CLASS = "-1"


class NamedFile(NamedTuple):
    file: ParsedFile
    classes: Sequence[str] = ()  # by number; empty where the file's own labels stand


def parse_with_class_names(files: FeedbackParser, inputs: Inputs, root: Path, memo: Memo) -> Iterator[NamedFile]:
    """All of a project's feedback files. Each has its own names, since two may number their classes differently."""
    for format in inputs.formats:
        entry = format.settings
        names = list(_names_by_file(entry, inputs, memo)) if _may_be_numbered(entry) else []
        if not any(names) or _scores_numbers(entry, names):
            yield from map(NamedFile, files.parse(root, [format]))
            continue
        unscored = Format(entry.model_copy(update={"scores": None, "loss": None}), root)
        for file, own in zip(files.parse(root, [unscored]), names, strict=True):
            parsed = file.parsed._replace(table=_named(file.parsed.table, entry, own))
            yield NamedFile(file._replace(entry=entry, parsed=parsed), own)


def _may_be_numbered(entry: FeedbackSettings) -> bool:
    return entry.kind == CLASS.name and not (entry.format or entry.function or entry.class_map)


def _scores_numbers(entry: FeedbackSettings, names: Sequence[Sequence[str]]) -> bool:
    """Whether `scores` gives the classes by their numbers, which then stay."""
    scored = set(entry.scores or ())
    return all(map(str.isdigit, scored)) and not scored <= {name for own in names for name in own}


def _names_by_file(entry: FeedbackSettings, inputs: Inputs, memo: Memo) -> Iterator[list[str]]:
    column = normalise_name(entry.columns.get("class", "class"))
    for source, file in inputs.feedback_files(entry):
        if not source.is_container(file.name):
            yield []
            continue
        read = partial(_read_names, source, file.name, column)
        yield memo.get_or_compute(["classes", source.label, file.name, column], file.stamp, read)["name"].to_pylist()


def _read_names(source: ImageSource, file: str, column: str) -> pa.Table:
    names = next((own for name, own in source.class_names(file).items() if normalise_name(name) == column), [])
    return pa.table({"name": pa.array(map(as_text, names), pa.string())})


def _named(parsed: pa.Table, entry: FeedbackSettings, names: Sequence[str]) -> pa.Table:
    kind, by_number = CLASS.for_source(entry), {str(number): name for number, name in enumerate(names)}
    context = ReadContext("", {name: name for name in names} | by_number if names else None)

    def read(label: str | None) -> dict[str, Any]:
        try:
            if names and label == _NO_CLASS:
                raise Unlabelled("the data set gives it no class")
            if context.class_map and label and label not in context.class_map:
                raise Rejected(f"the class {label[:60]!r} is not one of the {len(names):,} that the data set names")
            found = label and kind.label(Cells({"class": label}), context)
        except Rejected as problem:
            return problem_of(problem)
        return {"label": found.text, "target": found.target} if found else {}

    codes, labels = factorise(parsed["label"])
    schema = pa.schema(map(PARSED_SCHEMA.field, ("label", "target", *PROBLEM_TYPES)))
    found = pa.Table.from_pylist(list(map(read, iter_values(labels))), schema).take(codes)
    for name in schema.names:
        column = pc.coalesce(found[name], parsed[name]) if name in PROBLEM_TYPES else found[name]
        parsed = parsed.set_column(PARSED_SCHEMA.get_field_index(name), name, column)
    return parsed
