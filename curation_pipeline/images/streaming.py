"""A source as parts that can be read independently, row by row, with nothing stored."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.text import decode_text
from curation_pipeline.core.urls import display_name
from curation_pipeline.images.captions import prompt_from_caption
from curation_pipeline.images.containers.base import Row
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import read_location, stem, suffix
from curation_pipeline.images.scan import NON_IMAGE_SUFFIXES, starts_like_image
from curation_pipeline.images.scan_records import ContainerScan, ScanRecord, linked_name, members
from curation_pipeline.images.sources import ImageSource

FILES_IN_PART = 64


@dataclass
class StreamedRow:
    """`images` holds each image's path and bytes. `problem` says why there are none."""

    id: str
    images: list[tuple[str, bytes]] = field(default_factory=list)
    prompt: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


class SourcePart(Protocol):
    def count(self) -> int: ...

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        """Those whose positions are in `wanted`, which may reach past the end."""


def source_parts(source: ImageSource) -> list[SourcePart]:
    listed = source.files()
    names, parts, left = [file.name for file in listed], list[SourcePart](), source.settings.limit
    for name in filter(source.is_container, names):
        if left != 0:
            parts.append(_Container(source, name, left))
            left = left and left - parts[-1].count()
    plain = [name for name in names if not source.is_container(name) and suffix(name) not in NON_IMAGE_SUFFIXES]
    plain = [name for name in plain if suffix(name) in IMAGE_SUFFIXES or starts_like_image(source.locate(name))]
    plain = plain[: source.settings.limit]
    captions = {key: file.name for key, file in source.caption_files(plain, listed).items()}
    files = ((name, captions.get(stem(name))) for name in plain)
    parts += [_Files(source, own) for own in batched(files, FILES_IN_PART)]
    if not parts:
        raise InputError(f"'{source.label}' holds no images.")
    return parts


@dataclass(frozen=True)
class _Files:
    source: ImageSource
    names: Sequence[tuple[str, str | None]]  # with their caption files

    def count(self) -> int:
        return len(self.names)

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        for name, caption_file in self.names[wanted.start : wanted.stop : wanted.step]:
            try:
                caption = (
                    caption_file and decode_text(read_location(self.source.locate(caption_file)), errors="replace").text
                )
                yield StreamedRow(name, [(name, read_location(self.source.locate(name)))], prompt_from_caption(caption))
            except Rejected as problem:
                yield StreamedRow(name, problem=str(problem))


@dataclass(frozen=True)
class _Container:
    source: ImageSource
    name: str
    limit: int | None

    def count(self) -> int:
        return min(self.source.count(self.name), self.limit or 1 << 62)

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        scan, columns = ContainerScan(self.source, (), follow_paths=True), set[str]()
        wanted = range(wanted.start, min(wanted.stop, self.limit or wanted.stop), wanted.step)
        for row in self.source.rows(self.name, wanted):
            if row.index >= wanted.stop:
                return
            if row.index in wanted:
                yield self._streamed(
                    row, scan.row_records(row, ScanRecord(self.name, "", "row", row=row.index), columns)
                )

    def _streamed(self, row: Row, records: Sequence[ScanRecord]) -> StreamedRow:
        streamed = StreamedRow(f"{self.name}#{row.index}", fields=json.loads(records[0].fields or "{}"))
        values: Mapping[str, Any] = {member: value for _, member, value in members(row)}
        try:
            for record in (record for record in records if record.status != "row"):
                if record.status == "rejected":
                    raise Rejected(record.reason)
                value = values[record.member or ""]
                linked = record.status == "link"
                data = read_location(self.source.locate(linked_name(self.name, value))) if linked else value.data
                streamed.images.append((display_name(record.path), data))
                streamed.prompt = prompt_from_caption(record.caption)
            if not streamed.images:
                raise Rejected("the row has no image")
        except Rejected as problem:
            streamed.images, streamed.problem = [], str(problem)
        return streamed
