"""Taking private metadata out of JPEG files.

A JPEG file is a row of segments, with the compressed pixels between them. A segment is a marker (0xFF and a code), its
length in two bytes that count themselves, and its content. Metadata lies in the *application* segments.
"""

import re

from curation_pipeline.export.privacy.exif import EXIF_PREFIX, clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

# Within the pixels, 0xFF is followed by 0 or by a restart marker. Those and the start of the file have no length.
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_LENGTH_SIZE = 2
_END_OF_IMAGE = 0xD9
_APPLICATION_CODES = range(0xE0, 0xF0)
_EXIF_OR_XMP = 0xE1
_ADOBE_RESOURCES = 0xED  # it holds IPTC, and may start with "Adobe" as the segment about colours does
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_COLOUR_PREFIXES = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")


def clean_jpeg(data: bytes) -> bytes:
    """Returns a JPEG file with cleaned EXIF and XMP, and no other metadata than that about its colours.

    The file is cut off after its first picture: previews, other views and videos follow it, with their own metadata.
    """
    kept = []
    position = 0
    while marker := _MARKER.search(data, position):
        code = marker[1][0]
        if code == _END_OF_IMAGE:
            break
        content_start = marker.end() + _LENGTH_SIZE
        length = int.from_bytes(data[marker.end() : content_start])
        content_end = marker.end() + max(length, _LENGTH_SIZE)
        kept.append(data[position : marker.start()])
        content = _clean_segment(code, data[content_start:content_end])
        if content is not None:
            kept += [data[marker.start() : content_start], content]
        position = content_end
    picture_end = marker.end() if marker else len(data)
    kept.append(data[position:picture_end])
    return b"".join(kept)


def _clean_segment(code: int, content: bytes) -> bytes | None:
    """Returns a segment's cleaned content, which has the same length, or None if the segment is left out."""
    if code not in _APPLICATION_CODES:
        return content
    if content.startswith(_COLOUR_PREFIXES) and code != _ADOBE_RESOURCES:
        return content
    if code == _EXIF_OR_XMP and content.startswith(EXIF_PREFIX):
        return clean_exif(content)
    if code == _EXIF_OR_XMP and content.startswith(_XMP_PREFIX):
        return _XMP_PREFIX + clean_xmp(content.removeprefix(_XMP_PREFIX))
    return None
