"""Parses the files of each feedback entry, or reuses what an earlier run made of those that are unchanged.

An *entry* is one item of `feedback` in the project file. Its `where` filters the records, and its *aspect* is what is
judged, such as quality. Its *format* reads each *origin*: a file, or the images themselves. The *memo* is a cache on
disk. A file may answer several *questions*, as a Label Studio export with several inputs does.
"""

import errno
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.formats.parts import FormatInParts, Part
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.kinds.base import ReadContext
from curation_pipeline.feedback.kinds.classes import read_class_map
from curation_pipeline.feedback.memo import Memo, MemoEntry, table_digest
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.parsing.origins import Origin, Origins
from curation_pipeline.feedback.parsing.rater_columns import one_record_per_answer
from curation_pipeline.feedback.parsing.records import PARSED_SCHEMA, ParsedRecords, look_up_named_images, parse_records
from curation_pipeline.feedback.parsing.where import matching_rows, no_match_error
from curation_pipeline.feedback.secrets import holds_secrets
from curation_pipeline.images.locations import stamp_of


class ParsedFile(NamedTuple):
    """The parsed records of a file, or of one of the questions that it answers.

    Attributes:
        entry: The file's entry of `feedback`, with the aspect of these records.
        folder: The location of the file's folder.
        first_row: The number of records in the entry's earlier files.
        parsed: The records.
        split: The split that the file's name or folder states.
        is_from_images: Whether there is no file, and the records are the images' own, as quality tags are.
    """

    entry: FeedbackSettings
    folder: str
    first_row: int
    parsed: ParsedRecords
    split: str | None = None
    is_from_images: bool = False


class _ParsedPart(NamedTuple):
    """The answers to one question of a file. Most files have one part, whose `question` is ""."""

    aspect: str
    question: str
    parsed: ParsedRecords


class _FileFacts(NamedTuple):
    """What is remembered of a file beside its parsed records."""

    name: str
    record_count: int
    matched_count: int  # of the records that pass `where`
    attachments: dict[str, str]  # the stamps of the files that were read as labels, by location
    images_digest: str | None  # of the images that its labels were fitted to, as masks are
    notes: Sequence[str]


class FeedbackParser:
    """Parses a project's feedback files. `parse` fills in the attributes as it goes.

    Args:
        inputs: The project's image sources and feedback files.
        raw_images: The table of its images.
        container_rows: The rows of the Parquet files and other containers that those came from.
        finder: Finds images by name, for labels that must be fitted to their image, as masks must.
        memo: Keeps parsed files from run to run.

    Attributes:
        attachments: By location, the stamp (size and time) of each file that was read as a label, such as a mask.
        records: How many records each file has, by name.
        notes: Sentences for the user on how files were read, as keys so that each is there once.
        left_out: How many records `where` has left out.
        reused: How many parsed records came from the memo.
    """

    def __init__(
        self, inputs: Inputs, raw_images: pa.Table, container_rows: pa.Table, finder: ImageFinder, memo: Memo
    ) -> None:
        self._inputs = inputs
        self._origins = Origins(inputs, raw_images, container_rows, finder)
        self._finder = finder
        self._memo = memo
        self.attachments: dict[str, str] = {}
        self.records: dict[str, int] = {}
        self.notes: dict[str, None] = {}
        self.left_out = 0
        self.reused = 0

    def parse(self, root: Path, formats: Sequence[Format] | None = None) -> Iterator[ParsedFile]:
        """Yields the parsed files of every entry, or of those that `formats` read. `root` is the project's folder."""
        for format in self._inputs.formats if formats is None else formats:
            yield from self._parse_entry(format, root)

    def _parse_entry(self, format: Format, root: Path) -> Iterator[ParsedFile]:
        """Yields the parsed files of one entry. Raises InputError if its `where` matches none of their records."""
        entry = format.settings
        class_map = read_class_map(resolve_path(root, entry.class_map)) if entry.class_map else None
        record_count = 0
        matched_count = 0
        last_with_records = None
        aspect_by_question: dict[str, str] = {}
        for origin in self._origins.of(format):
            parts, facts = self._parse_or_reuse(origin, format, class_map)
            for aspect, question, parsed in parts:
                if question and aspect_by_question.setdefault(question, aspect) != aspect:
                    raise InputError(
                        f"In {entry.source}, '{question}' would be the aspect '{aspect_by_question[question]}' in one "
                        f"file and '{aspect}' in another, {facts.name}. List each file by itself, with its 'aspect'."
                    )
                part_entry = entry.model_copy(update={"aspect": aspect})
                yield ParsedFile(part_entry, origin.folder, record_count, parsed, origin.split, format.reads_images)
            record_count += facts.record_count
            matched_count += facts.matched_count
            if facts.record_count:
                last_with_records = origin
            self.attachments |= facts.attachments
            self.notes |= dict.fromkeys(facts.notes)
            if not format.reads_images:
                self.records[facts.name] = facts.record_count
        self.left_out += record_count - matched_count
        if last_with_records and not matched_count:
            raise no_match_error(entry, last_with_records.read())

    def _parse_or_reuse(
        self, origin: Origin, format: Format, class_map: dict[str, str] | None
    ) -> tuple[list[_ParsedPart], _FileFacts]:
        """Takes a file from the memo if it, its entry, its masks and their images are unchanged. Else parses it."""
        entry = format.settings
        is_listed_once = sum(other.settings.source == entry.source for other in self._inputs.formats) < 2
        if origin.file is None:  # records that are made from the images are always parsed
            return self._parse(origin, format, class_map, is_listed_once)

        subject = ["file", origin.file, entry.source, entry.kind, entry.format, entry.aspect]
        version = [origin.stamps, entry.model_dump_json(), class_map, is_listed_once]
        if remembered := self._memo.get(subject, version):
            parts, facts = _from_memo(remembered)
            has_same_attachments = all(stamp_of(location) == stamp for location, stamp in facts.attachments.items())
            if has_same_attachments and facts.images_digest == self._digest_of_fitted_images(parts, origin.folder):
                self.reused += len(remembered.table)
                return parts, facts

        parts, facts = self._parse(origin, format, class_map, is_listed_once)
        table, notes = _for_memo(parts, facts)
        may_work_next_time = facts.attachments and _has_unreadable_attachment(table)
        if not may_work_next_time and not holds_secrets(table, facts.attachments):
            self._memo.put(subject, version, table, notes)
        return parts, facts

    def _parse(
        self, origin: Origin, format: Format, class_map: dict[str, str] | None, is_listed_once: bool
    ) -> tuple[list[_ParsedPart], _FileFacts]:
        """Reads a file, filters it by `where`, divides it into its questions, and parses each.

        `is_listed_once` says that no other entry names the same file.
        """
        table = one_record_per_answer(origin.read(), format)
        matched = matching_rows(table, format.settings.where)
        if isinstance(format, FormatInParts):
            unparsed_parts, notes = format.parts(table, is_listed_once=is_listed_once)
        else:
            unparsed_parts = [Part(format, table)]
            notes = []
        context = ReadContext(origin.folder, class_map)
        parts = [self._parse_part(part, matched, context) for part in unparsed_parts]
        return parts, _FileFacts(
            name=table.name,
            record_count=len(table.rows),
            matched_count=len(matched),
            attachments=context.attachments,
            images_digest=self._digest_of_fitted_images(parts, origin.folder),
            notes=[*table.notes, *notes],
        )

    def _parse_part(self, part: Part, matched: np.ndarray, context: ReadContext) -> _ParsedPart:
        """Parses the rows of a part that come from the file's records at the positions `matched`."""
        if part.records is None:
            parsed = parse_records(part.table, matched, part.format, context, self._finder)
        else:
            record_of_row = np.array(part.records, np.int64)
            rows = np.flatnonzero(np.isin(record_of_row, matched))
            parsed = parse_records(part.table, rows, part.format, context, self._finder)
            positions_in_file = pa.array(record_of_row).take(parsed.table["row"])
            table = parsed.table.set_column(PARSED_SCHEMA.get_field_index("row"), "row", positions_in_file)
            parsed = parsed._replace(table=table)
        return _ParsedPart(part.format.settings.aspect, part.question, parsed)

    def _digest_of_fitted_images(self, parts: Sequence[_ParsedPart], folder: str) -> str | None:
        """Returns a hash of the images that a file's labels were fitted to, or None if its labels need no images."""
        digests = []
        for part in parts:
            if part.parsed.depends_on_images:
                _, images = look_up_named_images(part.parsed.table["names"], folder, self._finder)
                digests.append(table_digest(images))
        return " ".join(digests) or None


def _for_memo(parts: Sequence[_ParsedPart], facts: _FileFacts) -> tuple[pa.Table, dict[str, Any]]:
    """Returns a file's parts as one table, and all else about them as JSON values."""
    outlines = [
        (aspect, question, len(parsed.table), parsed.kind, parsed.compares, parsed.depends_on_images)
        for aspect, question, parsed in parts
    ]
    return pa.concat_tables(part.parsed.table for part in parts), {"parts": outlines, "facts": facts}


def _from_memo(entry: MemoEntry) -> tuple[list[_ParsedPart], _FileFacts]:
    """Undoes `_for_memo`."""
    table = entry.table.cast(PARSED_SCHEMA)
    parts = []
    start = 0
    for aspect, question, row_count, kind, compares, depends_on_images in entry.notes["parts"]:
        parsed = ParsedRecords(table.slice(start, row_count), kind, compares, depends_on_images)
        parts.append(_ParsedPart(aspect, question, parsed))
        start += row_count
    return parts, _FileFacts(*entry.notes["facts"])


def _has_unreadable_attachment(parsed: pa.Table) -> bool:
    """Whether a label's file, such as a mask, exists but could not be read. It may become readable yet not change."""
    problems = parsed["problem"].drop_null().unique().to_pylist()
    return any("cannot be read" in problem and os.strerror(errno.ENOENT) not in problem for problem in problems)
