"""Taking private metadata out of AVIF, HEIC and JPEG 2000 files.

Such a file is a tree of *boxes*, each of which starts with its size and a name of four bytes. Boxes refer to each other
by offsets, so nothing may move: what is private is overwritten where it lies.

In AVIF and HEIC, pictures and metadata are numbered *items*. Within the box `meta`, `iinf` gives each item's type, and
`iloc` its *extents*: the stretches of the file that hold its bytes.
"""

import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

from curation_pipeline.export.privacy.exif import TIFF_BYTE_ORDERS, clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

_PARENT_BOXES = (b"moov", b"trak")
# Makers' data, signed histories, geographic references and the videos of motion photographs.
_PRIVATE_BOXES = (b"uuid", b"udta", b"xml ", b"asoc", b"jumb", b"mpvd", b"sefd")
_BARE_JPEG_2000 = b"\xff\x4f"  # how a file starts that has pixels alone, and no boxes
_HEADER_SIZE = 8
_SIZE_FOLLOWS = 1  # in place of a box's size, if that needs eight bytes
_VERSION_AND_FLAGS_SIZE = 4  # at the start of the content of `meta`, `iinf`, `iloc` and each item's entry
# What an item's offsets count from, which `iloc` calls its construction method.
_FROM_FILE_START = 0
_FROM_IDAT_BOX = 1


class _Box(NamedTuple):
    """A box's name, and its offsets in the file."""

    name: bytes
    start: int
    content_start: int
    end: int


def clean_boxes(data: bytes) -> bytes:
    """Returns a file of the same length, in which EXIF and XMP are cleaned and private boxes are blanked."""
    if data.startswith(_BARE_JPEG_2000):
        return data
    cleaned = bytearray(data)
    pending = list(_read_boxes(data, 0, len(data)))
    while pending:
        box = pending.pop()
        if box.name in _PARENT_BOXES:
            pending += _read_boxes(data, box.content_start, box.end)
        elif box.name == b"meta":
            _clean_items(data, box, cleaned)
        elif box.name in _PRIVATE_BOXES:
            cleaned[box.start + 4 : box.start + _HEADER_SIZE] = b"free"  # the name of a box that readers skip
            cleaned[box.content_start : box.end] = bytes(box.end - box.content_start)
    return bytes(cleaned)


def _read_boxes(data: bytes, start: int, end: int) -> Iterator[_Box]:
    """Yields the boxes that lie side by side between two offsets, up to the first that has an impossible size."""
    while start + _HEADER_SIZE <= end:
        size = int.from_bytes(data[start : start + 4])
        name = data[start + 4 : start + _HEADER_SIZE]
        content_start = start + _HEADER_SIZE
        if size == _SIZE_FOLLOWS:
            size = int.from_bytes(data[content_start : content_start + 8])
            content_start += 8
        box_end = min(start + size, end) if size else end  # a box of size 0 takes all the rest
        if box_end < content_start:
            return
        yield _Box(name, start, content_start, box_end)
        start = box_end


def _clean_items(data: bytes, meta: _Box, cleaned: bytearray) -> None:
    """Overwrites in `cleaned` each item of metadata that the box `meta` lists, with its cleaned bytes."""
    children = {box.name: box for box in _read_boxes(data, meta.content_start + _VERSION_AND_FLAGS_SIZE, meta.end)}
    if b"iinf" not in children or b"iloc" not in children:
        return
    cleaners = dict(_item_cleaners(data, children[b"iinf"]))
    for item, extents in _item_extents(data, children[b"iloc"], children.get(b"idat")):
        if item not in cleaners:
            continue
        content = b"".join(data[extent] for extent in extents)
        replacement = io.BytesIO(cleaners[item](content))
        for extent in extents:
            cleaned[extent] = replacement.read(len(data[extent]))


def _item_cleaners(data: bytes, iinf: _Box) -> Iterator[tuple[int, Callable[[bytes], bytes]]]:
    """Yields the number of each item that is metadata, and the function that cleans its bytes."""
    iinf_version = data[iinf.content_start]
    entry_count_size = 4 if iinf_version else 2
    for entry in _read_boxes(data, iinf.content_start + _VERSION_AND_FLAGS_SIZE + entry_count_size, iinf.end):
        fields = io.BytesIO(data[entry.content_start : entry.end])
        version = _read_version(fields)
        item = _read_number(fields, 4 if version > 2 else 2)
        _protection = _read_number(fields, 2)
        item_type = fields.read(4)
        if item_type == b"Exif":
            yield item, _clean_exif_item
        elif item_type == b"mime" and b"application/rdf+xml" in fields.read():
            yield item, clean_xmp
        elif item_type in (b"mime", b"uri ", b"iptc"):
            yield item, _zeroed


def _zeroed(content: bytes) -> bytes:
    return bytes(len(content))


def _clean_exif_item(content: bytes) -> bytes:
    """Cleans the EXIF block in an item, whose first four bytes say how many more lie before the block."""
    block_start = 4 + int.from_bytes(content[:4])
    if content[block_start : block_start + 2] not in TIFF_BYTE_ORDERS:  # the number is wrong
        block_start = 4
    return content[:block_start] + clean_exif(content[block_start:])


def _item_extents(data: bytes, iloc: _Box, idat: _Box | None) -> Iterator[tuple[int, list[slice]]]:
    """Yields each item's number, and the stretches of the file that hold it. Small items may lie in the box `idat`."""
    fields = io.BytesIO(data[iloc.content_start : iloc.end])
    version = _read_version(fields)
    # The sizes of the later fields, in half a byte each.
    offset_size, length_size = divmod(_read_number(fields, 1), 16)
    base_offset_size, index_size = divmod(_read_number(fields, 1), 16)
    item_number_size = 4 if version > 1 else 2
    # A damaged file may claim billions of items, but cannot have more of them than the box has bytes.
    item_count = min(_read_number(fields, item_number_size), iloc.end - iloc.content_start)
    for _ in range(item_count):
        item = _read_number(fields, item_number_size)
        counted_from = _read_number(fields, 2) % 16 if version else _FROM_FILE_START
        _data_reference = _read_number(fields, 2)
        base_offset = _read_number(fields, base_offset_size)
        if counted_from == _FROM_IDAT_BOX and idat:
            base_offset += idat.content_start
        extent_count = _read_number(fields, 2)
        extents = []
        for _ in range(extent_count):
            _index = _read_number(fields, index_size if version else 0)
            start = base_offset + _read_number(fields, offset_size)
            length = _read_number(fields, length_size)
            extents.append(slice(start, start + length))
        if counted_from in (_FROM_FILE_START, _FROM_IDAT_BOX):
            yield item, extents


def _read_version(fields: io.BytesIO) -> int:
    """Reads the version that starts a box's content, and skips the three bytes of flags after it."""
    return _read_number(fields, _VERSION_AND_FLAGS_SIZE) >> 24


def _read_number(fields: io.BytesIO, size: int) -> int:
    return int.from_bytes(fields.read(size))
