"""EXIF blocks and TIFF files, which share one structure: directories of tagged entries that point to their values.

Cleaning copies what may stay into a buffer of zeros, each part at its old offset. So nothing else survives, and the
length does not change.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from PIL.ExifTags import IFD, Base

from curation_pipeline.core.errors import Rejected
from curation_pipeline.export.privacy.xmp import clean_xmp
from curation_pipeline.images.decoding import decode_image

EXIF_PREFIX = b"Exif\0\0"
_FIRST_PRIVATE_TAG = 33_000  # those below describe the pixels
_FIRST_MAKERS_TAG = 50_000  # from here on they are those of raw files and of single programs
_PRIVATE = {
    IFD.GPSInfo,
    Base.MakerNote,  # it holds serial numbers, and with some makers the place
    Base.BodySerialNumber,
    Base.LensSerialNumber,
    Base.CameraOwnerName,
    Base.ImageUniqueID,
    Base.IPTCNAA,
    Base.ImageResources,
}
_LERC_AND_IMAGEJ = {50674, 50838, 50839}  # these say how to read the pixels
_HARMLESS = {tag.value for tag in Base if tag < _FIRST_MAKERS_TAG and tag not in _PRIVATE} | _LERC_AND_IMAGEJ
_DIRECTORIES = (IFD.Exif, IFD.Interop, Base.SubIFDs)
_PIXELS = {  # from the tag of the offsets to that of the lengths
    Base.StripOffsets: Base.StripByteCounts,
    Base.TileOffsets: Base.TileByteCounts,
    Base.JpegIFOffset: Base.JpegIFByteCount,
}
_TYPE_SIZES = {
    1: 1,
    2: 1,
    3: 2,
    4: 4,
    5: 8,
    6: 1,
    7: 1,
    8: 2,
    9: 4,
    10: 8,
    11: 4,
    12: 8,
    13: 4,
    16: 8,
    17: 8,
    18: 8,
    129: 1,
}
_BIG_TIFF = 43


def clean_exif(block: bytes) -> bytes:
    """An EXIF block, with or without its prefix. Its thumbnail goes too, which can show what was cropped away."""
    if block.startswith(EXIF_PREFIX):
        return EXIF_PREFIX + clean_exif(block.removeprefix(EXIF_PREFIX))
    if block[:2] not in (b"II", b"MM"):
        return bytes(len(block))
    return bytes(_Copy(block, has_pixels=False).cleaned)


def clean_tiff(data: bytes) -> bytes:
    """Every page stays. Raises Rejected for a file that does not say where all of its pixels lie."""
    copy = _Copy(data, has_pixels=True)
    if not copy.left_something_out:
        return data
    cleaned = bytes(copy.cleaned)
    if decode_image(cleaned).tobytes() != decode_image(data).tobytes():
        raise Rejected("the TIFF file's metadata cannot be told from its pixels; save it anew, or use --keep-metadata")
    return cleaned


class _Entry(NamedTuple):
    tag: int
    record: slice  # where the entry itself lies
    value: slice  # within the record, if the value is short
    unit: int  # the bytes in one number of the value; 0 for an unknown type


class _Copy:
    def __init__(self, data: bytes, *, has_pixels: bool) -> None:
        self.cleaned = bytearray(len(data))
        self.left_something_out = False
        self._data = data
        self._has_pixels = has_pixels
        self._order: Literal["little", "big"] = "little" if data.startswith(b"II") else "big"
        is_big = self._number(2, 2) == _BIG_TIFF
        self._offset_size = 8 if is_big else 4
        self._count_size = 8 if is_big else 2
        self._keep(slice(0, 2 * self._offset_size))
        pending = [self._number(self._offset_size, self._offset_size)]
        seen = {0}
        while pending:
            if (offset := pending.pop()) not in seen and offset + self._count_size <= len(data):
                seen.add(offset)
                pending += self._copy_directory(offset)

    def _copy_directory(self, offset: int) -> list[int]:
        """Returns the offsets of the directories that this one leads to."""
        entries = list(self._entries(offset))
        kept = [entry for entry in entries if self._may_stay(entry)]
        self.left_something_out |= len(kept) < len(entries)
        end = entries[-1].record.stop if entries else offset + self._count_size
        next_page = self._number(end, self._offset_size) if self._has_pixels else 0
        records = b"".join(self._data[entry.record] for entry in kept)
        count = len(kept).to_bytes(self._count_size, self._order)
        self._write(offset, count + records + next_page.to_bytes(self._offset_size, self._order))
        for entry in kept:
            if entry.value.stop - entry.value.start > self._offset_size:
                self._copy_value(entry)
        if self._has_pixels:
            self._copy_pixels({entry.tag: entry for entry in kept})
        return [next_page, *(child for entry in kept if entry.tag in _DIRECTORIES for child in self._numbers(entry))]

    def _entries(self, offset: int) -> Iterator[_Entry]:
        first = offset + self._count_size
        size = 4 + 2 * self._offset_size
        count = min(self._number(offset, self._count_size), (len(self._data) - first) // size)
        for start in range(first, first + count * size, size):
            unit = _TYPE_SIZES.get(self._number(start + 2, 2), 0)
            length = unit * self._number(start + 4, self._offset_size)
            value = start + 4 + self._offset_size
            if length > self._offset_size:
                value = self._number(value, self._offset_size)
            yield _Entry(self._number(start, 2), slice(start, start + size), slice(value, value + length), unit)

    def _may_stay(self, entry: _Entry) -> bool:
        if not entry.unit or entry.value.stop > len(self._data):
            return False
        if not self._has_pixels and (entry.tag in _PIXELS or entry.tag in _PIXELS.values()):
            return False
        return entry.tag < _FIRST_PRIVATE_TAG or entry.tag in _HARMLESS

    def _copy_value(self, entry: _Entry) -> None:
        value = self._data[entry.value]
        cleaned = clean_xmp(value) if entry.tag == Base.XMLPacket else value
        self.left_something_out |= cleaned != value
        self._write(entry.value.start, cleaned)

    def _copy_pixels(self, entries: dict[int, _Entry]) -> None:
        for offsets, lengths in _PIXELS.items():
            if offsets in entries and lengths in entries:
                for start, length in zip(
                    self._numbers(entries[offsets]), self._numbers(entries[lengths]), strict=False
                ):
                    self._keep(slice(start, start + length))

    def _numbers(self, entry: _Entry) -> list[int]:
        return [self._number(start, entry.unit) for start in range(entry.value.start, entry.value.stop, entry.unit)]

    def _number(self, offset: int, size: int) -> int:
        return int.from_bytes(self._data[offset : offset + size], self._order)

    def _keep(self, part: slice) -> None:
        self.cleaned[part] = self._data[part]

    def _write(self, offset: int, content: bytes) -> None:
        """What would lie beyond the end is cut off."""
        content = content[: len(self._data) - offset]
        self.cleaned[offset : offset + len(content)] = content
