"""What a scan records of each file, row and image that it reads.

A *scan* reads and checks a project's image files. A *container* is a file that holds or names many images, such as a
tar or a Parquet file. A *stamp* is a short text, such as a file's size and time, that changes whenever the file may
have.
"""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.parallel import batched
from curation_pipeline.errors import Rejected
from curation_pipeline.images.file_checks import ImageHeader, check_size, check_structure
from curation_pipeline.images.single_read import ImageCallback, ScannedImage

# In the JSON of a row's `fields`, these keys mark what stands for bytes.
IMAGE_REFERENCE_KEY = "$image"  # an image: {"$image": its id, "name": its path, "reason": why it was rejected}
ATTACHMENT_KEY = "$bytes"  # an image that is a label, such as a mask: {"$bytes": its content in base64}

RECORDS_PER_BATCH = 4096


class ScanRecord(NamedTuple):
    """One thing that a scan found.

    Attributes:
        file: The listed file that it is, or lies in.
        stamp: The file's stamp, with all else that the record depends on. While it stays, the record is reused.
        status: "ok" or "rejected" for an image. Otherwise "row" for the fields of a container's row, "link" for an
            image file that a row names, and "other" for a container itself or a file that is no image.
        path: The image's name as users see it, or the name of the file that a link points to.
        row: The index of the row, in a container.
        member: The column in that row, as "image", or as "images/2" in a list.
        image_id: The hash of the image's bytes, if they could be read.
        reason: Why the image was rejected.
        width, height: Its size, once it is turned upright.
        orientation: Its EXIF orientation, from 1 to 8.
        caption: Its caption, untouched.
        fields: For a "row", its values in JSON, with references in place of images.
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

    def rejected(self, reason: str) -> "ScanRecord":
        """Returns a copy that stands for an image which is rejected for this reason."""
        return self._replace(status="rejected", reason=reason)


class CheckedImage(NamedTuple):
    """The record of a file or a container's cell, and its header if it holds an image that has passed its checks."""

    record: ScanRecord
    header: ImageHeader | None = None


_TYPES_OTHER_THAN_STRING = {
    "row": pa.int64(),
    "width": pa.int32(),
    "height": pa.int32(),
    "orientation": pa.int8(),
    "fields": pa.large_string(),
}
RECORD_SCHEMA = pa.schema(dict.fromkeys(ScanRecord._fields, pa.string()) | _TYPES_OTHER_THAN_STRING)


def records_table(records: Iterable[ScanRecord]) -> pa.Table:
    """Returns the records as a table. Only a few thousand of them are held as Python objects at a time."""
    batches = []
    for batch in batched(records, RECORDS_PER_BATCH):
        columns = list(zip(*batch, strict=True))
        batches.append(pa.record_batch(columns, schema=RECORD_SCHEMA))
    return pa.Table.from_batches(batches, RECORD_SCHEMA)


def is_image_record(records: pa.Table) -> pa.ChunkedArray:
    """Returns, for each row of a table of records, whether it stands for an image, usable or rejected."""
    return pc.is_in(records["status"], pa.array(["ok", "rejected"]))


def is_transient_rejection(reason: str | None) -> bool:
    """Whether a rejection's cause lies outside the file, as a missing permission or package does, and so may end."""
    return reason is not None and reason.startswith(("cannot be read", "HEIC needs"))


def image_id_of(data: bytes) -> str:
    """Returns an image's id: the SHA-256 of its file's bytes, in hexadecimal."""
    return bytes_digest(data)


def check_image(record: ScanRecord, data: bytes) -> CheckedImage:
    """Gives the record the image's id, and either "ok" with its size or "rejected" with the reason."""
    record = record._replace(image_id=image_id_of(data))
    try:
        check_size(len(data))
        header = check_structure(data)
    except Rejected as problem:
        return CheckedImage(record.rejected(str(problem)))
    record = record._replace(status="ok", width=header.width, height=header.height, orientation=header.orientation)
    return CheckedImage(record, header)


def hand_on_if_usable(checked: CheckedImage, data: bytes, on_image: ImageCallback | None) -> None:
    """Calls `on_image`, if there is one, with an image that has passed its checks. `data` is the bytes of its file."""
    if on_image and checked.header and checked.record.image_id:
        on_image(ScannedImage(checked.record.image_id, data, checked.header))
