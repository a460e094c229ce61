"""A source of images as parts that the processes of a training job can read independently, row by row.

Nothing is scanned first or stored. A *source* is one entry under `images` in the project file, such as a folder. A
*container* is a file that holds or names many images, such as a tar or a Parquet file.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from curation_pipeline.core.parallel import batched
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.images.captions import decode_caption, prompt_from_caption
from curation_pipeline.images.container_scan import ContainerScan, linked_name
from curation_pipeline.images.containers.base import Row, row_members
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.file_reading import starts_like_image
from curation_pipeline.images.locations import File, read_location, stem, suffix
from curation_pipeline.images.scan import NON_IMAGE_SUFFIXES
from curation_pipeline.images.scan_records import ScanRecord
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.urls import display_name

FILES_IN_PART = 64


@dataclass
class StreamedRow:
    """One image file, or one row of a container, with its images still encoded.

    Attributes:
        id: The file's name, or `<container>#<index of the row>`.
        images: The name and the bytes of each of its images.
        prompt: Its caption, without quality tags.
        fields: The values of a container's row, with references in place of images.
        problem: Why there are no images, if there are none.
    """

    id: str
    images: list[tuple[str, bytes]] = field(default_factory=list)
    prompt: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


class SourcePart(Protocol):
    """Some rows that can be read without reading any others: a container, or a few image files."""

    def count(self) -> int:
        """Returns the number of rows."""

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        """Yields the rows whose positions in the part are in `wanted`, which may reach past the end."""


def source_parts(source: ImageSource) -> list[SourcePart]:
    """Lists a source, and returns its parts: one for each container, then the image files in groups of 64.

    Raises InputError if there is neither a container nor an image file.
    """
    listing = source.files()
    parts = [*_container_parts(source, listing), *_image_file_parts(source, listing)]
    if not parts:
        raise InputError(f"'{source.label}' holds no images.")
    return parts


def _container_parts(source: ImageSource, listing: Sequence[File]) -> Iterator[SourcePart]:
    """Yields a part for each container, until the source's `limit` of rows is reached."""
    rows_left = source.settings.limit
    for file in listing:
        if rows_left == 0:
            return
        if source.is_container(file.name):
            part = _ContainerPart(source, file.name, rows_left)
            if rows_left is not None:
                rows_left -= part.count()
            yield part


def _image_file_parts(source: ImageSource, listing: Sequence[File]) -> Iterator[SourcePart]:
    """Yields the source's image files, up to its `limit`, in groups."""
    names = [file.name for file in listing if _is_image_file(source, file.name)][: source.settings.limit]
    caption_name_by_stem = {image_stem: file.name for image_stem, file in source.caption_files(names, listing).items()}
    images_and_captions = ((name, caption_name_by_stem.get(stem(name))) for name in names)
    for group in batched(images_and_captions, FILES_IN_PART):
        yield _ImageFilesPart(source, group)


def _is_image_file(source: ImageSource, name: str) -> bool:
    """Whether a listed file is one image: by its suffix, or where that says nothing, by its first bytes."""
    if source.is_container(name) or suffix(name) in NON_IMAGE_SUFFIXES:
        return False
    return suffix(name) in IMAGE_SUFFIXES or starts_like_image(source.locate(name))


@dataclass(frozen=True)
class _ImageFilesPart:
    """Image files, each of which is a row. `names` holds each one's name, with that of its caption file or None."""

    source: ImageSource
    names: Sequence[tuple[str, str | None]]

    def count(self) -> int:
        """Returns the number of files."""
        return len(self.names)

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        """Yields the files at the `wanted` positions. One that cannot be read has a `problem`."""
        for name, caption_name in self.names[wanted.start : wanted.stop : wanted.step]:
            try:
                caption = decode_caption(self._read(caption_name)) if caption_name else None
                yield StreamedRow(name, [(name, self._read(name))], prompt_from_caption(caption))
            except Rejected as problem:
                yield StreamedRow(name, problem=str(problem))

    def _read(self, name: str) -> bytes:
        return read_location(self.source.locate(name))


@dataclass(frozen=True)
class _ContainerPart:
    """The rows of the container `name`, or only the first `limit` of them."""

    source: ImageSource
    name: str
    limit: int | None

    def count(self) -> int:
        """Returns the number of rows, up to the limit."""
        return min(self.source.count(self.name), self.limit or sys.maxsize)

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        """Yields the rows at the `wanted` positions, whose images are found and checked as a scan does it."""
        scan = ContainerScan(self.source, attachments=(), follow_paths=True)
        image_columns: set[str] = set()
        if self.limit:
            wanted = range(wanted.start, min(wanted.stop, self.limit), wanted.step)
        for row in self.source.rows(self.name, wanted):
            if row.index >= wanted.stop:
                return
            if row.index in wanted:
                row_record = ScanRecord(self.name, "", "row", row=row.index)
                yield self._streamed_row(row, scan.row_records(row, row_record, image_columns))

    def _streamed_row(self, row: Row, records: Sequence[ScanRecord]) -> StreamedRow:
        """Returns the row with its images' bytes. If any image is bad, the result has a `problem` and no images.

        `records` are what a scan makes of the row: one with the status "row" for its values, and one for each image.
        That is "ok" or "rejected", or "link" if the row only names the image's file.
        """
        streamed = StreamedRow(f"{self.name}#{row.index}", fields=json.loads(records[0].fields or "{}"))
        value_by_member = {member: value for _, member, value in row_members(row)}
        image_records = [record for record in records if record.status != "row"]
        try:
            if not image_records:
                raise Rejected("the row has no image")
            for record in image_records:
                if record.status == "rejected":
                    raise Rejected(record.reason)
                value = value_by_member[record.member or ""]
                if record.status == "link":
                    data = read_location(self.source.locate(linked_name(self.name, value)))
                else:
                    data = value.data
                streamed.images.append((display_name(record.path), data))
                streamed.prompt = prompt_from_caption(record.caption)
        except Rejected as problem:
            streamed.images = []
            streamed.problem = str(problem)
        return streamed
