"""Taking private metadata out of WebP files.

A WebP file is a RIFF container: `RIFF`, the size of the rest, `WEBP`, and then chunks. A chunk is a name of four bytes,
the size of its content in four more, and the content, padded to an even length.
"""

from curation_pipeline.export.privacy.exif import clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

_FILE_HEADER_SIZE = 12
_CHUNK_HEADER_SIZE = 8
_PICTURE_CHUNKS = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF", b"ICCP")
_METADATA_CLEANERS = {b"EXIF": clean_exif, b"XMP ": clean_xmp}


def clean_webp(data: bytes) -> bytes:
    """Returns a WebP file with its picture, its cleaned EXIF and XMP, and no other chunk."""
    stated_size = _CHUNK_HEADER_SIZE + int.from_bytes(data[4:8], "little")
    kept = [b"WEBP"]
    position = _FILE_HEADER_SIZE
    while position < min(stated_size, len(data)):
        name = data[position : position + 4]
        content_start = position + _CHUNK_HEADER_SIZE
        content_end = content_start + int.from_bytes(data[position + 4 : content_start], "little")
        padded_end = content_end + content_end % 2
        if name in _PICTURE_CHUNKS:
            kept.append(data[position:padded_end])
        elif name in _METADATA_CLEANERS:
            # Cleaning keeps the length, so the chunk's header and padding still fit.
            cleaned = _METADATA_CLEANERS[name](data[content_start:content_end])
            kept += [data[position:content_start], cleaned, data[content_end:padded_end]]
        position = padded_end
    body = b"".join(kept)
    return b"RIFF" + len(body).to_bytes(4, "little") + body
