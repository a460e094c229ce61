"""Taking private metadata out of PNG files.

After its signature, a PNG file is a row of chunks. A chunk is the size of its content, a name, the content and a
checksum; all but the content take four bytes each. A text chunk's content is a key, a zero byte and the text.
"""

import re
import zlib
from typing import NamedTuple

from curation_pipeline.export.privacy.exif import EXIF_PREFIX, clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

_SIGNATURE_SIZE = 8
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_ANIMATION_CHUNKS = (b"acTL", b"fcTL", b"fdAT")
_XMP_KEY = b"XML:com.adobe.xmp"
# ImageMagick and Exiv2 store whole blocks as hexadecimal text, and ImageMagick each EXIF value under its name too.
_EXIF_AS_TEXT_KEYS = (b"Raw profile type exif", b"Raw profile type APP1")
_PRIVATE_KEY = re.compile(
    rb"^(Raw profile type (?!ic[cm])|exif|xmp|iptc|photoshop:|aux:)|gps|serial|l(at|ong)itude|location", re.I
)
# Between an iTXt chunk's key and its text: the key's end, no compression, no language and no translated key.
_EMPTY_ITXT_FIELDS = bytes(5)
_MAX_TEXT_BYTES = 16 << 20  # of a compressed text, once it is unpacked


class _Chunk(NamedTuple):
    name: bytes
    content: bytes

    def encode(self) -> bytes:
        """Returns the chunk as it lies in a file, with its size and its checksum."""
        body = self.name + self.content
        return len(self.content).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


def clean_png(data: bytes) -> bytes:
    """Returns a PNG file with cleaned EXIF and XMP, and without programs' private chunks or anything after its end.

    Texts stay, such as a generator's prompt and settings, unless their key names a place, a serial number or a block
    of metadata.
    """
    kept = [data[:_SIGNATURE_SIZE]]
    position = _SIGNATURE_SIZE
    while position < len(data):
        content_start = position + 8
        content_end = content_start + int.from_bytes(data[position : position + 4])
        checksum_end = content_end + 4
        chunk = _Chunk(name=data[position + 4 : content_start], content=data[content_start:content_end])
        cleaned = _clean_chunk(chunk)
        if cleaned == chunk:
            kept.append(data[position:checksum_end])
        elif cleaned is not None:
            kept.append(cleaned.encode())
        if chunk.name == b"IEND":
            break
        position = checksum_end
    return b"".join(kept)


def _clean_chunk(chunk: _Chunk) -> _Chunk | None:
    """Returns the chunk that takes this one's place, or None if it is left out."""
    if chunk.name == b"eXIf":
        return _Chunk(chunk.name, clean_exif(chunk.content))
    if chunk.name in _TEXT_CHUNKS:
        try:
            return _clean_text_chunk(chunk)
        except (ValueError, zlib.error):  # what cannot be read cannot be known to be harmless
            return None
    is_public = chunk.name[1:2].isupper()  # so PNG marks the chunks of its standard, apart from those for animation
    return chunk if is_public or chunk.name in _ANIMATION_CHUNKS else None


def _clean_text_chunk(chunk: _Chunk) -> _Chunk | None:
    """Returns a text chunk with its XMP or EXIF cleaned; or None if its key says that the text is private."""
    key = chunk.content.partition(b"\0")[0]
    if key == _XMP_KEY:
        packet = _read_text(chunk)
        cleaned = clean_xmp(packet)
        if cleaned == packet:
            return chunk
        return _Chunk(b"iTXt", key + _EMPTY_ITXT_FIELDS + cleaned.rstrip())
    if key in _EXIF_AS_TEXT_KEYS:
        _block_name, _block_length, *hex_lines = _read_text(chunk).split()
        block = bytes.fromhex(b"".join(hex_lines).decode())
        return _Chunk(b"eXIf", clean_exif(block.removeprefix(EXIF_PREFIX)))
    return None if _PRIVATE_KEY.search(key) else chunk


def _read_text(chunk: _Chunk) -> bytes:
    """Returns the text of a text chunk, without its key, and unpacked if it is compressed."""
    after_key = chunk.content.partition(b"\0")[2]
    if chunk.name == b"tEXt":
        return after_key
    if chunk.name == b"zTXt":
        return _decompress(after_key[1:])  # its first byte names the method
    is_compressed = after_key.startswith(b"\1")
    _language, _translated_key, text = after_key[2:].split(b"\0", 2)
    return _decompress(text) if is_compressed else text


def _decompress(text: bytes) -> bytes:
    return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES)
