"""Names the classes that a data set stores as numbers, as Hugging Face's `datasets` does with a ClassLabel.

Rows keep the numbers, so the settings `where` and `class_map` see those. Only the class that is read is named. An
*entry* is one item of `feedback` in the project file. Its `scores` gives each class a number, which makes the classes
into ratings.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import factorise, iter_values
from curation_pipeline.feedback.cells import Cells, Unlabelled, normalise_name
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.kinds.base import ReadContext
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.parsing.files import FeedbackParser, ParsedFile
from curation_pipeline.feedback.parsing.records import PARSED_SCHEMA
from curation_pipeline.feedback.parsing.roles import PROBLEM_TYPES, problem_columns
from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.sources import ImageSource

_NO_CLASS = "-1"  # how `datasets` marks a row without a label


class FileWithClasses(NamedTuple):
    """A parsed file, and the names of its classes by number. They are empty if its labels were read as written."""

    file: ParsedFile
    classes: Sequence[str] = ()


def parse_with_class_names(parser: FeedbackParser, inputs: Inputs, root: Path, memo: Memo) -> Iterator[FileWithClasses]:
    """Parses all of a project's feedback files, with names in place of class numbers where a file stores names.

    Each file has its own names, since two may number their classes differently. `root` is the project's folder.
    """
    for format in inputs.formats:
        entry = format.settings
        names_by_file = list(_class_names_by_file(entry, inputs, memo)) if _may_be_numbered(entry) else []
        if not any(names_by_file) or _scores_are_by_number(entry, names_by_file):
            yield from map(FileWithClasses, parser.parse(root, [format]))
            continue
        # `scores` goes by name, so it is left out until the numbers have been read.
        without_scores = Format(entry.model_copy(update={"scores": None, "loss": None}), root)
        for file, names in zip(parser.parse(root, [without_scores]), names_by_file, strict=True):
            parsed = file.parsed._replace(table=_with_named_labels(file.parsed.table, entry, names))
            yield FileWithClasses(file._replace(entry=entry, parsed=parsed), names)


def _may_be_numbered(entry: FeedbackSettings) -> bool:
    """Whether an entry reads classes from a plain file, with no class map of the user's to name them."""
    return entry.kind == CLASS.name and not (entry.format or entry.function or entry.class_map)


def _scores_are_by_number(entry: FeedbackSettings, names_by_file: Sequence[Sequence[str]]) -> bool:
    """Whether the keys of `scores` are class numbers: all digits, and not all names. The labels then stay numbers."""
    scored = set(entry.scores or ())
    all_names = {name for names in names_by_file for name in names}
    return all(map(str.isdigit, scored)) and not scored <= all_names


def _class_names_by_file(entry: FeedbackSettings, inputs: Inputs, memo: Memo) -> Iterator[list[str]]:
    """Yields for each of an entry's files the names that it stores for its column of classes, if any."""
    column = normalise_name(entry.columns.get("class", "class"))
    for source, file in inputs.feedback_files(entry):
        if not source.is_container(file.name):
            yield []
            continue
        subject = ["classes", source.label, file.name, column]
        table = memo.get_or_compute(subject, file.stamp, partial(_read_class_names, source, file.name, column))
        yield table["name"].to_pylist()


def _read_class_names(source: ImageSource, file: str, column: str) -> pa.Table:
    """Returns a table whose `name` has the class names that a file stores for a column, by number. It may be empty."""
    names_by_column = source.class_names(file)
    names = next((names_by_column[name] for name in names_by_column if normalise_name(name) == column), [])
    return pa.table({"name": pa.array(map(as_text, names), pa.string())})


def _with_named_labels(parsed: pa.Table, entry: FeedbackSettings, names: Sequence[str]) -> pa.Table:
    """Reads the labels of parsed records again: a number becomes its name, and the entry's `scores` apply."""
    kind = CLASS.for_source(entry)
    class_map = {name: name for name in names} | {str(number): name for number, name in enumerate(names)}
    context = ReadContext("", class_map or None)

    def read_label(written: str | None) -> dict[str, Any]:
        if not written:
            return {}
        try:
            if names and written == _NO_CLASS:
                raise Unlabelled("the data set gives it no class")
            if names and written not in class_map:
                raise Rejected(f"the class {written[:60]!r} is not one of the {len(names):,} that the data set names")
            label = kind.label(Cells({"class": written}), context)
        except Rejected as problem:
            return problem_columns(problem)
        return {"label": label.text, "target": label.target}

    codes, distinct_labels = factorise(parsed["label"])
    schema = pa.schema(map(PARSED_SCHEMA.field, ("label", "target", *PROBLEM_TYPES)))
    named = pa.Table.from_pylist(list(map(read_label, iter_values(distinct_labels))), schema).take(codes)
    for name in schema.names:
        column = pc.coalesce(named[name], parsed[name]) if name in PROBLEM_TYPES else named[name]
        parsed = parsed.set_column(PARSED_SCHEMA.get_field_index(name), name, column)
    return parsed
