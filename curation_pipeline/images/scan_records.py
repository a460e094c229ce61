"""Turning a file, or a container's rows, into one record for each image."""

import base64
import json
import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import InputError, Rejected, did_you_mean
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.urls import display_name, storable_name, with_storable_names
from curation_pipeline.images.containers.base import Blob, Row
from curation_pipeline.images.file_checks import check_size, check_structure, looks_like_image
from curation_pipeline.images.locations import read_location, stem
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.single_read import ImageCallback
from curation_pipeline.images.sources import ImageSource

IMAGE_REFERENCE_KEY = "$image"  # in a row's stored fields: {"$image": id, "name": ..., "reason": ...}
ATTACHMENT_KEY = "$bytes"  # in a row's stored fields: {"$bytes": base64}, for a mask
_IMAGE_COLUMNS = ("image", "images", "img", "jpg", "image_path", "path", "file_name", "filename", "file", "url")
_CAPTION_COLUMNS = ("caption", "prompt", "text", "txt")


class ScanRecord(NamedTuple):
    """One thing that a scan found. For an image, `status` is ok or rejected.

    The other statuses serve the scan: link (a row names a file), row (a row's fields) and other (a file with no image).
    """

    file: str
    stamp: str
    status: str
    path: str = ""
    row: int | None = None
    member: str | None = None
    image_id: str | None = None
    reason: str | None = None
    width: int | None = None
    height: int | None = None
    orientation: int | None = None
    caption: str | None = None
    fields: str | None = None


_TYPES = {"row": pa.int64(), "width": pa.int32(), "height": pa.int32(), "orientation": pa.int8()}
RECORD_SCHEMA = pa.schema(dict.fromkeys(ScanRecord._fields, pa.string()) | _TYPES | {"fields": pa.large_string()})
_RECORDS_AT_ONCE = 4096


def to_table(records: Iterable[ScanRecord]) -> pa.Table:
    """Only a few thousand of the records are held as Python objects at a time."""
    columns = (list(zip(*batch, strict=True)) for batch in batched(records, _RECORDS_AT_ONCE))
    return pa.Table.from_batches([pa.record_batch(own, schema=RECORD_SCHEMA) for own in columns], RECORD_SCHEMA)


def is_image(records: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(records["status"], pa.array(["ok", "rejected"]))


def image_id_of(data: bytes) -> str:
    return bytes_digest(data)


def inspect(record: ScanRecord, data: bytes) -> ScanRecord:
    """Hashes the bytes and checks their structure."""
    record = record._replace(image_id=image_id_of(data))
    try:
        check_size(len(data))
        width, height, orientation = check_structure(data)
    except Rejected as problem:
        return record._replace(status="rejected", reason=str(problem))
    return record._replace(status="ok", width=width, height=height, orientation=orientation)


def hand_on(record: ScanRecord, data: bytes, on_image: ImageCallback | None) -> None:
    if on_image and record.status == "ok" and record.image_id:
        on_image(record.image_id, data)


def members(row: Row) -> Iterator[tuple[str, str, Any]]:
    """Yields (column, member, value) for each value in a row, and for each item of its lists."""
    for column, value in row.values.items():
        if isinstance(value, list):
            yield from ((column, f"{column}/{position}", item) for position, item in enumerate(value))
        else:
            yield column, column, value


class ContainerScan:
    """Reads one container. `attachments` are the columns that hold labels in the form of images.

    `give` gets each sound image.
    """

    def __init__(
        self,
        source: ImageSource,
        attachments: Collection[str],
        *,
        follow_paths: bool,
        on_image: ImageCallback | None = None,
    ) -> None:
        self._source, self._on_image = source, on_image
        self._attachments = {column.casefold() for column in attachments}
        self._follow_paths = follow_paths

    def records(self, name: str, stamp: str, limit: int | None) -> pa.Table:
        captions: dict[str, str] = {}
        records = to_table(self._read(name, stamp, limit, captions))
        if not captions:
            return records
        # A caption may come after its image, so captions are added once the whole container has been read.
        columns = (batch.to_pydict().values() for batch in records.select(["path", "member", "caption"]).to_batches())
        found = (
            captions.get(stem(path)) if member and not caption else caption
            for batch in columns
            for path, member, caption in zip(*batch, strict=True)
        )
        return records.set_column(ScanRecord._fields.index("caption"), "caption", pa.array(found, pa.string()))

    def _read(self, name: str, stamp: str, limit: int | None, captions: dict[str, str]) -> Iterator[ScanRecord]:
        """Also collects the rows' captions in `captions`."""
        yield ScanRecord(name, stamp, "other")
        columns: set[str] = set()
        for row in self._source.rows(name):
            if limit is not None and row.index >= limit:
                return
            records = self.row_records(row, ScanRecord(name, stamp, "row", row=row.index), columns)
            if row.index == 0 and name.lower().endswith(".parquet"):
                self._require_named_columns(name, row)
                if len(records) == 1 and not self._may_hold_images(row):
                    return
            captions |= row.captions
            yield from records

    def _may_hold_images(self, row: Row) -> bool:
        return any(value is None or value == [] or isinstance(value, Blob) for value in row.values.values())

    def _require_named_columns(self, name: str, row: Row) -> None:
        settings = self._source.settings
        for column in (settings.image_column, settings.caption_column):
            if column and column not in row.values and not self._source.is_folder:
                raise InputError(
                    f"{self._source.locate(name)} has no column '{column}'. {did_you_mean(column, row.values)}"
                )

    def row_records(self, row: Row, base: ScanRecord, image_columns: set[str]) -> list[ScanRecord]:
        if row.problem:
            return [base._replace(status="rejected", path=f"{base.file}#{row.index}", reason=row.problem)]
        settings = self._source.settings
        caption = _first(row, [settings.caption_column] if settings.caption_column else _CAPTION_COLUMNS)
        named = [settings.image_column] if settings.image_column else _IMAGE_COLUMNS
        text = row.values.get(caption or "")
        # A tar's text files are also among its values, but there without the space around them.
        text = next((whole for whole in row.captions.values() if whole.strip() == text), text)
        image = base._replace(caption=text if isinstance(text, str) else None)
        records, stored = [], {}
        for column, member, value in members(row):
            if column.casefold() in self._attachments and isinstance(value, str) and storable_name(value) != value:
                with suppress(Rejected):  # the stored row will not say how to fetch it
                    value = Blob(read_location(value))
            if not isinstance(value, Blob):
                continue
            if column.casefold() in self._attachments:
                stored[member] = {ATTACHMENT_KEY: base64.b64encode(value.data).decode()}
            elif column in image_columns or self._is_image(column, value):
                image_columns.add(column)
                path = display_name(value.name) if value.name else f"{base.file}#{row.index}/{member}"
                record = image._replace(member=member, path=path)
                record = record._replace(caption=record.caption or row.captions.get(stem(record.path), record.caption))
                rejected = record._replace(status="rejected", reason=value.problem)
                records.append(rejected if value.problem else inspect(record, value.data))
                stored[member] = _reference(records[-1])
                hand_on(records[-1], value.data, self._on_image)
        if not records and self._follow_paths and (paths := _first(row, named)):
            for column, member, value in members(row):
                if column == paths and isinstance(value, str) and value:
                    path = storable_name(linked_name(base.file, value))
                    records.append(image._replace(status="link", member=member, path=path))
        if not records and (empty := [column for column in image_columns if column in row.values]):
            path = f"{base.file}#{row.index}/{min(empty)}"
            records.append(image._replace(status="rejected", path=path, reason="the row has no image"))
        return [base._replace(fields=_encode_fields(row, stored)), *records]

    def _is_image(self, column: str, blob: Blob) -> bool:
        if self._source.settings.image_column:
            return column == self._source.settings.image_column
        return bool(blob.name) or column.casefold().startswith(_IMAGE_COLUMNS) or looks_like_image(blob.data[:16])


def linked_name(container: str, path: str) -> str:
    """A path in a container's row is relative to the container."""
    if is_url(path):
        return path
    return posixpath.normpath(posixpath.join(posixpath.dirname(container), path.replace("\\", "/")))


def _reference(record: ScanRecord) -> dict[str, Any]:
    return {IMAGE_REFERENCE_KEY: record.image_id, "name": record.path, "reason": record.reason}


def _first(row: Row, candidates: Collection[str]) -> str | None:
    present = {column.casefold(): column for column, value in row.values.items() if value is not None}
    return next((present[name.casefold()] for name in candidates if name.casefold() in present), None)


def _encode_fields(row: Row, stored: dict[str, Any]) -> str:
    fields: dict[str, Any] = {column: [] for column, value in row.values.items() if isinstance(value, list)}
    for column, member, value in members(row):
        value = stored.get(member, None if isinstance(value, Blob) else value)
        if member == column:
            fields[column] = value
        else:
            fields[column].append(value)
    encoded = json.dumps(fields, default=str)
    return json.dumps(with_storable_names(fields), default=str) if "://" in encoded else encoded
