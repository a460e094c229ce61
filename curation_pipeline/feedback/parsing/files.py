"""Parsing the files of each feedback entry, or taking over what an earlier run made of unchanged ones."""

import errno
import json
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.errors import InputError
from curation_pipeline.feedback.arrays import iter_values, positions_by_group
from curation_pipeline.feedback.formats.base import Format, expected_columns
from curation_pipeline.feedback.formats.curation_ui import CurationUi
from curation_pipeline.feedback.formats.parts import FormatInParts, Part
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds.base import ReadContext
from curation_pipeline.feedback.kinds.classes import read_class_map
from curation_pipeline.feedback.memo import Memo, table_digest
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.parsing.rater_columns import by_answer
from curation_pipeline.feedback.parsing.records import PARSED_SCHEMA, Parsed, inherits, named_images, parse
from curation_pipeline.feedback.parsing.where import matching_rows, nothing_matches
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.readers.column_rows import is_scalar_type
from curation_pipeline.feedback.readers.tables import read_columnar_table, read_parquet_columns
from curation_pipeline.feedback.secrets import holds_secrets
from curation_pipeline.images.locations import folder_of, stamp_of, stem, suffix
from curation_pipeline.images.scan_records import IMAGE_REFERENCE_KEY
from curation_pipeline.images.sources import ImageSource


class ParsedFile(NamedTuple):
    """A file, or one part of it. `entry` has that part's aspect."""

    entry: FeedbackSettings
    folder: str
    first_row: int  # the number of records in the entry's earlier files
    parsed: Parsed
    split: str | None = None  # the one that the file's name or folder states
    is_from_images: bool = False  # whether its records are the images' own, as quality tags are


class _Origin(NamedTuple):
    """Where records come from. Those that have no `file` are made from the images, and are always read."""

    read: Callable[[], Table]
    folder: str = ""
    file: tuple[str, str] | None = None  # its location and its name
    stamps: Sequence[str] = ()  # they change whenever the records may have
    split: str | None = None


class _ParsedPart(NamedTuple):
    aspect: str
    question: str
    parsed: Parsed


class _Facts(NamedTuple):
    """What is remembered of a file beside its parsed records."""

    name: str
    records: int
    matched: int
    attachments: dict[str, str]
    images: str | None  # a digest of the images that its labels were fitted to
    notes: Sequence[str]


class FeedbackParser:
    """All of a project's feedback files. `parse` fills in the public attributes as it goes."""

    def __init__(self, inputs: Inputs, images: pa.Table, rows: pa.Table, names: ImageFinder, memo: Memo) -> None:
        self._inputs, self._images, self._rows, self._names, self._memo = inputs, images, rows, names, memo
        self.attachments: dict[str, str] = {}  # the stamps of files that were read for labels, by location
        self.records: dict[str, int] = {}  # by feedback file
        self.notes: dict[str, None] = {}  # on how files were read, each once
        self.left_out = 0
        self.reused = 0

    def parse(self, root: Path, formats: Sequence[Format] | None = None) -> Iterator[ParsedFile]:
        """All of the project's entries, unless `formats` names some."""
        for format in self._inputs.formats if formats is None else formats:
            entry = format.settings
            class_map = read_class_map(resolve_path(root, entry.class_map)) if entry.class_map else None
            first_row, matched, last = 0, 0, None
            aspects: dict[str, str] = {}
            from_images = [_Origin(partial(self._image_records, entry))]
            for origin in from_images if format.reads_images else self._files(format):
                parts, facts = self._parse_unless_known(origin, format, class_map)
                for aspect, question, parsed in parts:
                    if question and aspects.setdefault(question, aspect) != aspect:
                        raise InputError(
                            f"In {entry.source}, '{question}' would be the aspect '{aspects[question]}' in one file "
                            f"and '{aspect}' in another, {facts.name}. List each file by itself, with its 'aspect'."
                        )
                    of_aspect = entry.model_copy(update={"aspect": aspect})
                    yield ParsedFile(of_aspect, origin.folder, first_row, parsed, origin.split, format.reads_images)
                first_row, matched = first_row + facts.records, matched + facts.matched
                last = origin if facts.records else last
                self.attachments |= facts.attachments
                self.notes |= dict.fromkeys(facts.notes)
                if not format.reads_images:
                    self.records[facts.name] = facts.records
            self.left_out += first_row - matched
            if last and not matched:
                raise nothing_matches(entry, last.read())

    def _parse_unless_known(
        self, origin: _Origin, format: Format, class_map: dict[str, str] | None
    ) -> tuple[list[_ParsedPart], _Facts]:
        entry = format.settings
        subject = ["file", origin.file, entry.source, entry.kind, entry.format, entry.aspect]
        is_listed_once = sum(own.settings.source == entry.source for own in self._inputs.formats) < 2
        version = [origin.stamps, entry.model_dump_json(), class_map, is_listed_once]
        if origin.file and (found := self._memo.get(subject, version)):
            parts, facts = _divided(found[0].cast(PARSED_SCHEMA), found[1]["parts"]), _Facts(*found[1]["facts"])
            same_attachments = all(stamp_of(location) == stamp for location, stamp in facts.attachments.items())
            if same_attachments and facts.images == self._images_seen(parts, origin.folder):
                self.reused += len(found[0])
                return parts, facts
        table, context = by_answer(origin.read(), format), ReadContext(origin.folder, class_map)
        kept = matching_rows(table, entry.where)
        given, notes = [Part(format, table)], list[str]()
        if isinstance(format, FormatInParts):
            given, notes = format.parts(table, is_listed_once=is_listed_once)
        parts = [self._parse_part(part, kept, context) for part in given]
        seen, whole = self._images_seen(parts, origin.folder), pa.concat_tables(own.parsed.table for own in parts)
        facts = _Facts(table.name, len(table.rows), len(kept), context.attachments, seen, [*table.notes, *notes])
        may_keep = origin.file and not holds_secrets(whole, context.attachments)
        if may_keep and not (context.attachments and _failed_for_now(whole)):
            outlines = [(own.aspect, own.question, len(own.parsed.table), *own.parsed[1:]) for own in parts]
            self._memo.put(subject, version, whole, {"parts": outlines, "facts": facts})
        return parts, facts

    def _parse_part(self, part: Part, kept: np.ndarray, context: ReadContext) -> _ParsedPart:
        """`kept` holds the positions of the file's records to read."""
        records = None if part.records is None else np.array(part.records, np.int64)
        rows = kept if records is None else np.flatnonzero(np.isin(records, kept))
        parsed = parse(part.table, rows, part.format, context, self._names)
        if records is not None:
            in_file = pa.array(records).take(parsed.table["row"])
            parsed = parsed._replace(
                table=parsed.table.set_column(PARSED_SCHEMA.get_field_index("row"), "row", in_file)
            )
        return _ParsedPart(part.format.settings.aspect, part.question, parsed)

    def _images_seen(self, parts: Sequence[_ParsedPart], folder: str) -> str | None:
        names = (own.parsed.table["names"] for own in parts if own.parsed.saw_images)
        return " ".join(table_digest(named_images(own, folder, self._names)[1]) for own in names) or None

    def _files(self, format: Format) -> Iterator[_Origin]:
        entry = format.settings
        files = list(self._inputs.feedback_files(entry))
        if not files:
            raise InputError(f"A '{entry.kind or entry.format}' entry in 'feedback' has no 'path'. Add its file.")
        for source, file in files:
            location = source.locate(file.name)
            name = entry.source if source.file_set.location == location and entry.path else file.name
            holder, rows = self._scanned.get(location, (None, None))
            if holder and suffix(location) != ".jsonl":
                read = partial(self._read_scanned, format, location, name, holder, rows)
                stamps = [file.stamp, table_digest(rows)]
            else:
                read, stamps = partial(_read_file, format, location, name), [file.stamp]
            # The app names its files for their aspects, which may be called anything.
            is_named_for_split = entry.split_by_name and not isinstance(format, CurationUi)
            split = self._names.stated_splits.of_feedback_file(source, file.name) if is_named_for_split else None
            yield _Origin(read, folder_of(location), (location, name), stamps, split)

    @cached_property
    def _scanned(self) -> dict[str, tuple[ImageSource, pa.Table]]:
        """The source and the rows of each container that the scan of the images went through, by location."""
        scanned, found = self._rows.filter(pc.field("fields").is_valid()), {}
        for rows in positions_by_group(scanned, ["source", "file"]):
            own = scanned.slice(rows[0], len(rows)) if rows[-1] - rows[0] < len(rows) else scanned.take(rows)
            source = self._inputs.sources[own["source"][0].as_py()]
            found[source.locate(own["file"][0].as_py())] = source, own.select(["fields", "row"])
        return found

    def _read_scanned(self, format: Format, location: str, name: str, holder: ImageSource, rows: pa.Table) -> Table:
        """The scan kept this container's rows, so its images' bytes are not read again."""
        # It also keeps a Parquet file of plain cells whose first row has a gap, and that is read faster by columns.
        whole_file = (
            type(holder) is ImageSource and holder not in self._inputs.image_sources and suffix(location) == ".parquet"
        )
        if whole_file and _takes_columns(format) and (table := read_parquet_columns(location, name, is_scalar_type)):
            return table
        listed = zip(iter_values(rows["fields"]), iter_values(rows["row"]), strict=True)
        return Table.of(name, (TableRow(json.loads(fields), f"row {row}") for fields, row in listed))

    def _image_records(self, entry: FeedbackSettings) -> Table:
        """Returns a record for each image that `path` covers, or with no path for every image."""
        inputs, covered = self._inputs, None
        if entry.path:
            source = inputs.sources.get(entry.source) or next(inputs.feedback_files(entry))[0]
            covered = {stem(source.locate(file.name)) for file in inputs.files(source)}
        fields = {(r["source"], r["file"], r["row"]): r["fields"] for r in self._rows.to_pylist() if r["fields"]}
        rows = []
        for image in self._images.filter(pc.field("status") == OK).to_pylist():
            location = inputs.sources[image["source"]].locate(image["file"])
            if covered is None or stem(location) in covered:
                own = json.loads(fields.get((image["source"], image["file"], image["row"]), "{}"))
                reference = {IMAGE_REFERENCE_KEY: image["image_id"], "name": image["path"], "reason": None}
                record = image | {"location": location, "caption": image["caption"] and image["caption"].strip()} | own
                rows.append(TableRow({"image": reference, "record": record, "prompt": image["prompt"]}, image["path"]))
        return Table.of(entry.source, rows)


def _divided(whole: pa.Table, outlines: Sequence[Sequence[Any]]) -> list[_ParsedPart]:
    """Returns the parts that were remembered as one table."""
    parts, start = [], 0
    for aspect, question, count, *rest in outlines:
        parts.append(_ParsedPart(aspect, question, Parsed(whole.slice(start, count), *rest)))
        start += count
    return parts


def _takes_columns(format: Format) -> bool:
    """A format that reads or prepares tables in its own way gets a real list of rows, which it may change."""
    return inherits(format, Format, "read", "prepare", "bind")


def _read_file(format: Format, location: str, name: str) -> Table:
    if _takes_columns(format):
        return read_columnar_table(location, name, expected_columns(format), format.settings.encoding)
    return format.read(location, name)


def _failed_for_now(parsed: pa.Table) -> bool:
    """Whether an attachment that exists could not be read, which may pass without its stamp changing."""
    problems = parsed["problem"].drop_null().unique().to_pylist()
    return any("cannot be read" in problem and os.strerror(errno.ENOENT) not in problem for problem in problems)
