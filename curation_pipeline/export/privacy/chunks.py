"""PNG, WebP and GIF files, which are rows of named chunks."""

import re
import zlib

from curation_pipeline.export.privacy.exif import EXIF_PREFIX, clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp

_PNG_SIGNATURE_SIZE = 8
_PNG_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_PNG_ANIMATION = (b"acTL", b"fcTL", b"fdAT")
_XMP_KEY = b"XML:com.adobe.xmp"
# ImageMagick and Exiv2 store whole blocks as hexadecimal text, and ImageMagick each EXIF value under its name too.
_EXIF_AS_TEXT = (b"Raw profile type exif", b"Raw profile type APP1")
_PRIVATE_KEY = re.compile(
    rb"^(Raw profile type (?!ic[cm])|exif|xmp|iptc|photoshop:|aux:)|gps|serial|l(at|ong)itude|location", re.I
)
_LONGEST_TEXT = 16 << 20
_WEBP_HEADER_SIZE = 12
_WEBP_PICTURE = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF", b"ICCP")
_WEBP_METADATA = {b"EXIF": clean_exif, b"XMP ": clean_xmp}
_GIF_XMP = re.compile(rb"(?<=\x21\xff\x0bXMP DataXMP)[^\x00]*?(?=\x01\xff\xfe\xfd)")


def clean_png(data: bytes) -> bytes:
    """Texts stay, such as a generator's prompt and settings."""
    parts = [data[:_PNG_SIGNATURE_SIZE]]
    position = _PNG_SIGNATURE_SIZE
    name = b""
    while position < len(data) and name != b"IEND":
        end = position + 12 + int.from_bytes(data[position : position + 4])
        name = data[position + 4 : position + 8]
        content = data[position + 8 : end - 4]
        cleaned = _cleaned_png_chunk(name, content)
        if cleaned == name + content:
            parts.append(data[position:end])
        elif cleaned:
            parts += [(len(cleaned) - 4).to_bytes(4), cleaned, zlib.crc32(cleaned).to_bytes(4)]
        position = end
    return b"".join(parts)


def _cleaned_png_chunk(name: bytes, content: bytes) -> bytes | None:
    """The name and the content that take its place, or None."""
    if name == b"eXIf":
        return name + clean_exif(content)
    if name not in _PNG_TEXTS:
        is_standard = name[1:2].isupper() or name in _PNG_ANIMATION
        return name + content if is_standard else None
    key = content.partition(b"\0")[0]
    try:
        if key == _XMP_KEY:
            packet = _png_text(name, content)
            cleaned = clean_xmp(packet)
            return name + content if cleaned == packet else b"iTXt" + key + bytes(5) + cleaned.rstrip()
        if key in _EXIF_AS_TEXT:
            _, _, *lines = _png_text(name, content).split()  # after the block's name and length
            return b"eXIf" + clean_exif(bytes.fromhex(b"".join(lines).decode()).removeprefix(EXIF_PREFIX))
    except (ValueError, zlib.error):
        return None
    return None if _PRIVATE_KEY.search(key) else name + content


def _png_text(name: bytes, content: bytes) -> bytes:
    text = content.partition(b"\0")[2]
    if name == b"tEXt":
        return text
    if name == b"zTXt":
        return zlib.decompressobj().decompress(text[1:], _LONGEST_TEXT)
    is_compressed = text.startswith(b"\1")
    _language, _translated_key, text = text[2:].split(b"\0", 2)
    return zlib.decompressobj().decompress(text, _LONGEST_TEXT) if is_compressed else text


def clean_webp(data: bytes) -> bytes:
    parts = [b"WEBP"]
    position = _WEBP_HEADER_SIZE
    while position < min(8 + int.from_bytes(data[4:8], "little"), len(data)):
        name = data[position : position + 4]
        start = position + 8
        end = start + int.from_bytes(data[position + 4 : start], "little")
        padded_end = end + end % 2
        if name in _WEBP_PICTURE:
            parts.append(data[position:padded_end])
        elif name in _WEBP_METADATA:
            parts += [data[position:start], _WEBP_METADATA[name](data[start:end]), data[end:padded_end]]
        position = padded_end
    content = b"".join(parts)
    return b"RIFF" + len(content).to_bytes(4, "little") + content


def clean_gif(data: bytes) -> bytes:
    """A GIF holds its XMP as plain text, before a trailer that lets decoders skip text of any length."""
    return _GIF_XMP.sub(lambda packet: clean_xmp(packet[0]), data)
