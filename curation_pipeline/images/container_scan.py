"""Scanning the rows of a container, such as a Parquet or tar file, into records: one for each row and each image.

A *source* is one entry under `images` in the project file, such as a folder. A *blob* is a file's bytes as a value in a
row. A *member* says where in a row a value lies: "image" for that column, or "images/2" for an item of a list. A
*template* is a record that has the row's place and caption, from which those of its images are copied.
"""

import base64
import json
import posixpath
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from curation_pipeline.errors import InputError, Rejected, did_you_mean
from curation_pipeline.images.containers.base import Blob, Row, row_members
from curation_pipeline.images.file_checks import SIGNATURE_BYTES, looks_like_image
from curation_pipeline.images.locations import read_location, stem
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.scan_records import (
    ATTACHMENT_KEY,
    IMAGE_REFERENCE_KEY,
    CheckedImage,
    ScanRecord,
    check_image,
    hand_on_if_usable,
    records_table,
)
from curation_pipeline.images.single_read import ImageCallback
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.urls import display_name, storable_name, with_storable_names

# The columns that are tried, in this order, where the project file names none.
_IMAGE_COLUMNS = ("image", "images", "img", "jpg", "image_path", "path", "file_name", "filename", "file", "url")
_CAPTION_COLUMNS = ("caption", "prompt", "text", "txt")


class ContainerScan:
    """Hashes and checks the images in the containers of one source."""

    def __init__(
        self,
        source: ImageSource,
        attachments: Collection[str],
        *,
        follow_paths: bool,
        on_image: ImageCallback | None = None,
    ) -> None:
        """Reads nothing yet.

        Args:
            source: The source that lists the containers.
            attachments: The columns whose images are labels, such as masks. They are stored within the row's record.
            follow_paths: Whether a row that holds no image may name image files instead.
            on_image: Is called with each sound image.
        """
        self._source = source
        self._attachment_columns = {column.casefold() for column in attachments}
        self._follow_paths = follow_paths
        self._on_image = on_image

    def records(self, name: str, stamp: str, limit: int | None) -> pa.Table:
        """Returns the table of `ScanRecord`s of the container `name`, for at most `limit` rows.

        Each carries `stamp`, the text by which a later scan tells whether the container has changed.
        """
        captions_by_stem: dict[str, str] = {}
        records = records_table(self._scan_rows(name, stamp, limit, captions_by_stem))
        if not captions_by_stem:
            return records
        # A caption may come after its image, so captions are added once the whole container has been read.
        captions = pa.array(_completed_captions(records, captions_by_stem), pa.string())
        return records.set_column(ScanRecord._fields.index("caption"), "caption", captions)

    def row_records(self, row: Row, row_record: ScanRecord, image_columns: set[str]) -> list[ScanRecord]:
        """Returns the records of one row: first that of its fields, then one for each image that it holds or names.

        A row that could not be read has only one record, a rejected one.

        Args:
            row: The row.
            row_record: A record with the status "row" that says where it lies. The others are made from it.
            image_columns: The columns that held images in this container's earlier rows. New ones are added to it.
        """
        if row.problem:
            return [row_record._replace(path=f"{row_record.file}#{row.index}").rejected(row.problem)]
        template = row_record._replace(caption=self._caption_of(row))
        records, stored_by_member = self._scan_blobs(row, template, image_columns)
        if not records and self._follow_paths:
            records = self._link_records(row, template)
        if not records and (empty_columns := [column for column in image_columns if column in row.values]):
            path = f"{row_record.file}#{row.index}/{min(empty_columns)}"
            records = [template._replace(path=path).rejected("the row has no image")]
        return [row_record._replace(fields=_fields_json(row, stored_by_member)), *records]

    def _scan_rows(
        self, name: str, stamp: str, limit: int | None, captions_by_stem: dict[str, str]
    ) -> Iterator[ScanRecord]:
        """Yields a record for the container and then those of its rows, whose captions it adds to `captions_by_stem`.

        If a Parquet file's first row shows that it has no images, only the container's own record is yielded.
        """
        yield ScanRecord(name, stamp, "other")
        image_columns: set[str] = set()
        for row in self._source.rows(name):
            if limit is not None and row.index >= limit:
                return
            records = self.row_records(row, ScanRecord(name, stamp, "row", row=row.index), image_columns)
            if row.index == 0 and name.lower().endswith(".parquet"):
                self._require_named_columns(name, row)
                has_images = len(records) > 1
                if not has_images and not _later_rows_may_hold_images(row):
                    return
            captions_by_stem.update(row.captions)
            yield from records

    def _require_named_columns(self, name: str, row: Row) -> None:
        """Raises an error if the row lacks a column that the project file names. A folder's files may lack it."""
        settings = self._source.settings
        for column in (settings.image_column, settings.caption_column):
            if column and column not in row.values and not self._source.is_folder:
                raise InputError(
                    f"{self._source.locate(name)} has no column '{column}'. {did_you_mean(column, row.values)}"
                )

    def _caption_of(self, row: Row) -> str | None:
        """Returns the text in the row's caption column, if it has one."""
        named_column = self._source.settings.caption_column
        column = _first_filled_column(row, [named_column] if named_column else _CAPTION_COLUMNS)
        text = row.values.get(column or "")
        if not isinstance(text, str):
            return None
        # A tar's caption files are among its values too, but there without the space around them.
        return next((untouched for untouched in row.captions.values() if untouched.strip() == text), text)

    def _scan_blobs(
        self, row: Row, template: ScanRecord, image_columns: set[str]
    ) -> tuple[list[ScanRecord], dict[str, Any]]:
        """Checks the images whose bytes are in the row, and adds their columns to `image_columns`.

        Returns:
            A record for each image; and by member, what stands for the bytes in the row's JSON. That is a dict of the
            id, name and any reason for rejection for an image, and one of the content in base64 for an attachment.
        """
        records = []
        stored_by_member: dict[str, Any] = {}
        for column, member, value in row_members(row):
            if column.casefold() in self._attachment_columns:
                if attachment := _attachment_in(value):
                    stored_by_member[member] = {ATTACHMENT_KEY: base64.b64encode(attachment.data).decode()}
            elif isinstance(value, Blob) and (column in image_columns or self._is_image(column, value)):
                image_columns.add(column)
                checked = _check_cell(row, member, value, template)
                record = checked.record
                records.append(record)
                stored_by_member[member] = {
                    IMAGE_REFERENCE_KEY: record.image_id,
                    "name": record.path,
                    "reason": record.reason,
                }
                hand_on_if_usable(checked, value.data, self._on_image)
        return records, stored_by_member

    def _is_image(self, column: str, blob: Blob) -> bool:
        """Whether a blob is meant as an image: by the project file, or else by its name, its column or its bytes."""
        if self._source.settings.image_column:
            return column == self._source.settings.image_column
        return (
            bool(blob.name)
            or column.casefold().startswith(_IMAGE_COLUMNS)
            or looks_like_image(blob.data[:SIGNATURE_BYTES])
        )

    def _link_records(self, row: Row, template: ScanRecord) -> list[ScanRecord]:
        """Returns a "link" record for each path or URL in the row's image column."""
        named_column = self._source.settings.image_column
        path_column = _first_filled_column(row, [named_column] if named_column else _IMAGE_COLUMNS)
        records = []
        for column, member, value in row_members(row):
            if column == path_column and isinstance(value, str) and value:
                path = storable_name(linked_name(template.file, value))
                records.append(template._replace(status="link", member=member, path=path))
        return records


def linked_name(container: str, path: str) -> str:
    """Returns the name within the source of a file that a row gives as `path`, which is relative to its container."""
    if is_url(path):
        return path
    return posixpath.normpath(posixpath.join(posixpath.dirname(container), path.replace("\\", "/")))


def _check_cell(row: Row, member: str, blob: Blob, template: ScanRecord) -> CheckedImage:
    """Checks an image in a row, and makes its record. One without a name is called `<file>#<row>/<member>`."""
    path = display_name(blob.name) if blob.name else f"{template.file}#{row.index}/{member}"
    caption = template.caption or row.captions.get(stem(path), template.caption)
    record = template._replace(member=member, path=path, caption=caption)
    return CheckedImage(record.rejected(blob.problem)) if blob.problem else check_image(record, blob.data)


def _attachment_in(value: Any) -> Blob | None:
    """Returns the bytes to store for a cell of an attachment column, such as a mask's. None if it has no bytes.

    A URL with a password or a signature is fetched now, since the stored row will not say how to fetch it.
    """
    if isinstance(value, str) and storable_name(value) != value:
        with suppress(Rejected):
            return Blob(read_location(value))
    return value if isinstance(value, Blob) else None


def _later_rows_may_hold_images(first_row: Row) -> bool:
    """Whether a row without images has bytes, or an empty cell that could be an image in other rows."""
    return any(value is None or value == [] or isinstance(value, Blob) for value in first_row.values.values())


def _first_filled_column(row: Row, candidates: Collection[str]) -> str | None:
    """Returns the first candidate column in which the row has a value, as the row spells it. Case is ignored."""
    filled = {column.casefold(): column for column, value in row.values.items() if value is not None}
    return next((filled[name.casefold()] for name in candidates if name.casefold() in filled), None)


def _completed_captions(records: pa.Table, captions_by_stem: Mapping[str, str]) -> Iterator[str | None]:
    """Yields each record's caption. An image that has none gets the one for its name, if there is one."""
    for batch in records.select(["path", "member", "caption"]).to_batches():
        for path, member, caption in zip(*batch.to_pydict().values(), strict=True):
            yield captions_by_stem.get(stem(path)) if member and not caption else caption


def _fields_json(row: Row, stored_by_member: Mapping[str, Any]) -> str:
    """Returns the row's values in JSON, without URLs' secrets. A blob becomes what is stored for it, or null."""
    fields: dict[str, Any] = {column: [] for column, value in row.values.items() if isinstance(value, list)}
    for column, member, value in row_members(row):
        stored = stored_by_member.get(member, None if isinstance(value, Blob) else value)
        is_item_of_list = member != column
        if is_item_of_list:
            fields[column].append(stored)
        else:
            fields[column] = stored
    encoded = json.dumps(fields, default=str)
    return json.dumps(with_storable_names(fields), default=str) if "://" in encoded else encoded
