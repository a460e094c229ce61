"""JPEG files: a row of segments, each after a marker, with the compressed pixels between them."""

import re

from curation_pipeline.export.privacy.exif import EXIF_PREFIX, clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

# Within the pixels, 0xFF is followed by 0 or by a restart marker. Those and the start of the file have no length.
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_END = 0xD9
_APPLICATIONS = range(0xE0, 0xF0)
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_ABOUT_COLOURS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_EXIF_OR_XMP, _ADOBE_RESOURCES = 0xE1, 0xED


def clean_jpeg(data: bytes) -> bytes:
    """The file ends with its first picture. Previews, other views and videos follow it, with metadata of their own."""
    parts = []
    position = 0
    while (marker := _MARKER.search(data, position)) and marker[1][0] != _END:
        start = marker.end() + 2
        end = marker.end() + max(int.from_bytes(data[marker.end() : start]), 2)
        parts.append(data[position : marker.start()])
        if (content := _cleaned_segment(marker[1][0], data[start:end])) is not None:
            parts += [data[marker.start() : start], content]
        position = end
    return b"".join([*parts, data[position : marker.end() if marker else None]])


def _cleaned_segment(code: int, content: bytes) -> bytes | None:
    """Content of the same length, or None for a segment that is left out."""
    if code not in _APPLICATIONS or (content.startswith(_ABOUT_COLOURS) and code != _ADOBE_RESOURCES):
        return content
    if code == _EXIF_OR_XMP and content.startswith(EXIF_PREFIX):
        return clean_exif(content)
    if code == _EXIF_OR_XMP and content.startswith(_XMP_PREFIX):
        return _XMP_PREFIX + clean_xmp(content.removeprefix(_XMP_PREFIX))
    return None
