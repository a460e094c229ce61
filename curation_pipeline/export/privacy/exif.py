"""Taking private metadata out of EXIF blocks and TIFF files, which share one structure.

After a header come *directories*. A directory is a count, that many *entries*, and the offset of the next page's
directory. An entry has a tag, which says what it is, and either a short value or the offset of a longer one. Some
values are the offsets of further directories, or of pixels.

Cleaning copies what may stay into a buffer of zeros, each part at its old offset. So nothing else survives, and the
length does not change.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from PIL.ExifTags import IFD, Base

from curation_pipeline.errors import Rejected
from curation_pipeline.export.privacy.xmp import clean_xmp
from curation_pipeline.images.decoding import decode_image

EXIF_PREFIX = b"Exif\0\0"
TIFF_BYTE_ORDERS = (b"II", b"MM")  # how the structure starts: little-endian, or big-endian
_BIG_TIFF = 43  # follows the byte order in a file whose offsets take eight bytes

_FIRST_METADATA_TAG = 33_000  # those below describe the pixels, and all stay
_FIRST_MAKERS_TAG = 50_000  # from here on they are those of raw files and of single programs
_PRIVATE_TAGS = {
    IFD.GPSInfo,
    Base.MakerNote,  # it holds serial numbers, and with some makers the place
    Base.BodySerialNumber,
    Base.LensSerialNumber,
    Base.CameraOwnerName,
    Base.ImageUniqueID,
    Base.IPTCNAA,
    Base.ImageResources,
}
_LERC_AND_IMAGEJ_TAGS = {50674, 50838, 50839}  # these say how to read the pixels
_HARMLESS_TAGS = {
    tag.value for tag in Base if tag < _FIRST_MAKERS_TAG and tag not in _PRIVATE_TAGS
} | _LERC_AND_IMAGEJ_TAGS
_SUBDIRECTORY_TAGS = (IFD.Exif, IFD.Interop, Base.SubIFDs)
# Where compressed pixels lie: the tag that lists their offsets, and the tag that lists their lengths.
_PIXEL_TAGS = {
    Base.StripOffsets: Base.StripByteCounts,
    Base.TileOffsets: Base.TileByteCounts,
    Base.JpegIFOffset: Base.JpegIFByteCount,
}
# The bytes in one element of a value, by the code of its type.
_ELEMENT_SIZES = {
    **dict.fromkeys((1, 2, 6, 7, 129), 1),  # bytes and characters
    **dict.fromkeys((3, 8), 2),  # short integers
    **dict.fromkeys((4, 9, 11, 13), 4),  # integers, floats and offsets
    **dict.fromkeys((5, 10, 12, 16, 17, 18), 8),  # fractions, doubles, and BigTIFF's integers and offsets
}


def clean_exif(block: bytes) -> bytes:
    """Returns an EXIF block of the same length, with only its harmless entries. It may start with `EXIF_PREFIX`.

    Its thumbnail goes too, which can show what was cropped away. A block that is not EXIF becomes all zeros.
    """
    if block.startswith(EXIF_PREFIX):
        return EXIF_PREFIX + clean_exif(block.removeprefix(EXIF_PREFIX))
    if block[:2] not in TIFF_BYTE_ORDERS:
        return bytes(len(block))
    return _HarmlessCopier(block, keep_pixels=False).copy()


def clean_tiff(data: bytes) -> bytes:
    """Returns a TIFF file of the same length, with every page and only its harmless entries.

    Raises:
        Rejected: If the file does not say where all of its pixels lie, so that the cleaned one would look different.
    """
    copier = _HarmlessCopier(data, keep_pixels=True)
    cleaned = copier.copy()
    if not copier.left_something_out:
        return data
    if decode_image(cleaned).tobytes() != decode_image(data).tobytes():
        raise Rejected("the TIFF file's metadata cannot be told from its pixels; save it anew, or use --keep-metadata")
    return cleaned


class _Entry(NamedTuple):
    """An entry of a directory. Its slices are of the whole block or file."""

    tag: int
    record: slice  # where the entry itself lies
    value: slice  # within the record, if the value is short
    element_size: int  # the bytes in one number or character of the value; 0 for an unknown type


class _HarmlessCopier:
    """Copies the harmless parts of an EXIF block or a TIFF file into a buffer of zeros.

    With `keep_pixels` it also copies the pixels and all further pages. In an EXIF block, those are the thumbnail.
    """

    def __init__(self, data: bytes, *, keep_pixels: bool) -> None:
        self.left_something_out = False
        self._data = data
        self._cleaned = bytearray(len(data))
        self._keep_pixels = keep_pixels
        self._byte_order: Literal["little", "big"] = "little" if data.startswith(b"II") else "big"
        is_big_tiff = self._read_number(2, 2) == _BIG_TIFF
        self._offset_size = 8 if is_big_tiff else 4
        self._count_size = 8 if is_big_tiff else 2

    def copy(self) -> bytes:
        """Returns the cleaned copy, and sets `left_something_out` if it lacks an entry or an XMP property."""
        header_size = 2 * self._offset_size  # its second half is the offset of the first directory
        self._copy_unchanged(slice(0, header_size))
        pending = [self._read_number(self._offset_size, self._offset_size)]
        visited = {0}  # the offset 0 means that there is no directory
        while pending:
            offset = pending.pop()
            if offset not in visited and offset + self._count_size <= len(self._data):
                visited.add(offset)
                pending += self._copy_directory(offset)
        return bytes(self._cleaned)

    def _copy_directory(self, offset: int) -> list[int]:
        """Copies a directory's harmless entries and their values. Returns the offsets of directories linked from it."""
        entries = list(self._read_entries(offset))
        kept = [entry for entry in entries if self._may_stay(entry)]
        if len(kept) < len(entries):
            self.left_something_out = True

        entries_end = entries[-1].record.stop if entries else offset + self._count_size
        next_page = self._read_number(entries_end, self._offset_size) if self._keep_pixels else 0
        count = len(kept).to_bytes(self._count_size, self._byte_order)
        records = b"".join(self._data[entry.record] for entry in kept)
        self._write(offset, count + records + next_page.to_bytes(self._offset_size, self._byte_order))

        linked_directories = [next_page]
        for entry in kept:
            lies_outside_record = entry.value.stop - entry.value.start > self._offset_size
            if lies_outside_record:
                self._copy_value(entry)
            if entry.tag in _SUBDIRECTORY_TAGS:
                linked_directories += self._read_numbers(entry)
        if self._keep_pixels:
            self._copy_pixels({entry.tag: entry for entry in kept})
        return linked_directories

    def _read_entries(self, offset: int) -> Iterator[_Entry]:
        """Yields the entries of the directory at `offset`, as far as the data goes.

        An entry's record is its tag and its type in two bytes each, then its number of elements, then its value or
        that value's offset.
        """
        first_record = offset + self._count_size
        record_size = 4 + 2 * self._offset_size
        records_that_fit = (len(self._data) - first_record) // record_size
        count = min(self._read_number(offset, self._count_size), records_that_fit)
        for start in range(first_record, first_record + count * record_size, record_size):
            tag = self._read_number(start, 2)
            element_size = _ELEMENT_SIZES.get(self._read_number(start + 2, 2), 0)
            value_size = element_size * self._read_number(start + 4, self._offset_size)
            value_start = start + 4 + self._offset_size
            if value_size > self._offset_size:
                value_start = self._read_number(value_start, self._offset_size)
            record = slice(start, start + record_size)
            yield _Entry(tag, record, slice(value_start, value_start + value_size), element_size)

    def _may_stay(self, entry: _Entry) -> bool:
        """Returns whether the entry is whole, is known to be harmless, and points to no pixels that are left out."""
        if not entry.element_size or entry.value.stop > len(self._data):
            return False
        locates_pixels = entry.tag in _PIXEL_TAGS or entry.tag in _PIXEL_TAGS.values()
        if locates_pixels and not self._keep_pixels:
            return False
        return entry.tag < _FIRST_METADATA_TAG or entry.tag in _HARMLESS_TAGS

    def _copy_value(self, entry: _Entry) -> None:
        """Copies a value that lies outside its entry. One that is an XMP packet is cleaned on the way."""
        value = self._data[entry.value]
        cleaned = clean_xmp(value) if entry.tag == Base.XMLPacket else value
        if cleaned != value:
            self.left_something_out = True
        self._write(entry.value.start, cleaned)

    def _copy_pixels(self, entries_by_tag: dict[int, _Entry]) -> None:
        """Copies the strips, tiles or embedded JPEG that one directory's entries point to."""
        for offsets_tag, lengths_tag in _PIXEL_TAGS.items():
            if offsets_tag in entries_by_tag and lengths_tag in entries_by_tag:
                offsets = self._read_numbers(entries_by_tag[offsets_tag])
                lengths = self._read_numbers(entries_by_tag[lengths_tag])
                for start, length in zip(offsets, lengths, strict=False):
                    self._copy_unchanged(slice(start, start + length))

    def _read_numbers(self, entry: _Entry) -> list[int]:
        starts = range(entry.value.start, entry.value.stop, entry.element_size)
        return [self._read_number(start, entry.element_size) for start in starts]

    def _read_number(self, offset: int, size: int) -> int:
        return int.from_bytes(self._data[offset : offset + size], self._byte_order)

    def _copy_unchanged(self, part: slice) -> None:
        self._cleaned[part] = self._data[part]

    def _write(self, offset: int, content: bytes) -> None:
        """Writes into the copy, which must not grow: what would lie beyond its end is cut off."""
        content = content[: len(self._data) - offset]
        self._cleaned[offset : offset + len(content)] = content
