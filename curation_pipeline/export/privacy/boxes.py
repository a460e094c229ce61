"""AVIF, HEIC and JPEG 2000 files, which are trees of boxes. Everything stays at its offset, and is overwritten there.

In the first two, metadata are *items*: `iinf` gives each item's type, and `iloc` where its bytes lie.
"""

import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

from curation_pipeline.export.privacy.exif import clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

_PARENTS = (b"moov", b"trak")
# Makers' data, signed histories, geographic references and the videos of motion photographs.
_PRIVATE = (b"uuid", b"udta", b"xml ", b"asoc", b"jumb", b"mpvd", b"sefd")
_BARE_JPEG_2000 = b"\xff\x4f"
_IN_FILE, _IN_IDAT = 0, 1


class _Box(NamedTuple):
    name: bytes
    start: int
    content: int  # where it starts
    end: int


def clean_boxes(data: bytes) -> bytes:
    if data.startswith(_BARE_JPEG_2000):
        return data
    cleaned = bytearray(data)
    pending = list(_boxes(data, 0, len(data)))
    while pending:
        box = pending.pop()
        if box.name in _PARENTS:
            pending += _boxes(data, box.content, box.end)
        elif box.name == b"meta":
            _clean_items(data, box, cleaned)
        elif box.name in _PRIVATE:
            cleaned[box.start + 4 : box.start + 8] = b"free"
            cleaned[box.content : box.end] = bytes(box.end - box.content)
    return bytes(cleaned)


def _boxes(data: bytes, start: int, end: int) -> Iterator[_Box]:
    while start + 8 <= end:
        size = int.from_bytes(data[start : start + 4])
        content = start + 8
        if size == 1:
            size = int.from_bytes(data[content : content + 8])
            content += 8
        stop = min(start + size, end) if size else end
        if stop < content:
            return
        yield _Box(data[start + 4 : start + 8], start, content, stop)
        start = stop


def _clean_items(data: bytes, meta: _Box, cleaned: bytearray) -> None:
    children = {box.name: box for box in _boxes(data, meta.content + 4, meta.end)}
    if b"iinf" not in children or b"iloc" not in children:
        return
    cleaners = dict(_metadata_items(data, children[b"iinf"]))
    for item, extents in _extents(data, children[b"iloc"], children.get(b"idat")):
        if item in cleaners:
            content = io.BytesIO(cleaners[item](b"".join(data[extent] for extent in extents)))
            for extent in extents:
                cleaned[extent] = content.read(len(data[extent]))


def _metadata_items(data: bytes, iinf: _Box) -> Iterator[tuple[int, Callable[[bytes], bytes]]]:
    """The number of each item that is no picture, and what cleans it."""
    count_size = 4 if data[iinf.content] else 2
    for entry in _boxes(data, iinf.content + 4 + count_size, iinf.end):
        fields = io.BytesIO(data[entry.content : entry.end])
        version = _read(fields, 4) >> 24
        item = _read(fields, 4 if version > 2 else 2)
        _protection = _read(fields, 2)
        kind = fields.read(4)
        if kind == b"Exif":
            yield item, _clean_exif_item
        elif kind == b"mime" and b"application/rdf+xml" in fields.read():
            yield item, clean_xmp
        elif kind in (b"mime", b"uri ", b"iptc"):
            yield item, lambda content: bytes(len(content))


def _clean_exif_item(content: bytes) -> bytes:
    """It starts with how many bytes lie between that number and the block."""
    start = 4 + int.from_bytes(content[:4])
    if content[start : start + 2] not in (b"II", b"MM"):
        start = 4
    return content[:start] + clean_exif(content[start:])


def _extents(data: bytes, iloc: _Box, idat: _Box | None) -> Iterator[tuple[int, list[slice]]]:
    """Each item's number, and the parts of the file that hold it."""
    size = iloc.end - iloc.content
    fields = io.BytesIO(data[iloc.content : iloc.end])
    version = _read(fields, 4) >> 24
    offset_size, length_size = divmod(_read(fields, 1), 16)
    base_size, index_size = divmod(_read(fields, 1), 16)
    number_size = 4 if version > 1 else 2
    for _ in range(min(_read(fields, number_size), size)):
        item = _read(fields, number_size)
        method = _read(fields, 2) % 16 if version else _IN_FILE
        _reference = _read(fields, 2)
        base = _read(fields, base_size)
        if method == _IN_IDAT and idat:
            base += idat.content
        extents = []
        for _ in range(_read(fields, 2)):
            _index = _read(fields, index_size if version else 0)
            start = base + _read(fields, offset_size)
            extents.append(slice(start, start + _read(fields, length_size)))
        if method in (_IN_FILE, _IN_IDAT):
            yield item, extents


def _read(fields: io.BytesIO, size: int) -> int:
    return int.from_bytes(fields.read(size))
