"""Reading, hashing and checking one plain file for a scan: the part that runs in its threads or worker processes.

A *scan* reads and checks a project's image files, and makes a *record* of each. A *container* is a file that holds or
names many images, such as a tar, and a *plain file* is any other. This module imports little, so that workers start
quickly.
"""

from typing import NamedTuple

import numpy as np

from curation_pipeline.core.compute.bulk_results import NO_DATA, BulkResult
from curation_pipeline.errors import Rejected
from curation_pipeline.images.captions import CAPTION_TOO_LONG, MAX_CAPTION_BYTES, decode_caption
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES, SIGNATURE_BYTES, check_size, looks_like_image
from curation_pipeline.images.locations import File, open_location, read_location, suffix
from curation_pipeline.images.scan_records import CheckedImage, ScanRecord, check_image


class FileToRead(NamedTuple):
    """All that a worker needs to scan one plain file.

    Attributes:
        record: Its record so far. Its status is "other", which stays if the file turns out to be no image.
        location: Its absolute path or URL.
        size: Its size by the listing, or 0 if that is unknown.
        caption_file: Its caption file, if it has one. The `name` of that is an absolute path or URL.
        is_linked: Whether a container's row names it, so that it is meant as an image whatever it looks like.
    """

    record: ScanRecord
    location: str
    size: int
    caption_file: File | None
    is_linked: bool


def read_file(file: FileToRead, *, keep_data: bool) -> BulkResult[CheckedImage]:
    """Reads and checks a file and its caption. Returns the findings, and with `keep_data` the bytes that were read."""
    record = file.record
    is_image = suffix(record.file) in IMAGE_SUFFIXES or file.is_linked or starts_like_image(file.location)
    if not is_image:
        return CheckedImage(record), NO_DATA
    try:
        check_size(file.size)
        if file.caption_file and not record.caption:
            if file.caption_file.size > MAX_CAPTION_BYTES:
                raise Rejected(CAPTION_TOO_LONG)
            record = record._replace(caption=decode_caption(read_location(file.caption_file.name)))
        data = read_location(file.location)
    except Rejected as problem:
        return CheckedImage(record.rejected(str(problem))), NO_DATA
    return check_image(record, data), np.frombuffer(data, np.uint8) if keep_data else NO_DATA


def starts_like_image(location: str) -> bool:
    """Whether the file at a path or URL can be read, and starts with the signature of an image format."""
    try:
        with open_location(location) as file:
            return looks_like_image(file.read(SIGNATURE_BYTES))
    except OSError:
        return False
