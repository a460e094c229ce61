"""Decoding an image file to the pixels that a viewer shows, by the quickest decoder that gives those very pixels."""

import imagecodecs
import numpy as np
from PIL import Image

from curation_pipeline.errors import Rejected, first_line
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.images.pillow_decoding import PNG_BIT_DEPTH_OFFSET, decode_with_pillow, to_rgb

DECODER_VERSION = 1  # part of every cached vector's key: raise it when any picture would change

# Entries of Pillow's `info` that may change how a PNG is shown: a colour key, an orientation, or an animation.
_PNG_INFO_THAT_NEEDS_PILLOW = {"transparency", "exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp", "loop"}
_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNK_OVERHEAD_BYTES = 12  # its length, its name and its checksum
_SIMPLE_WEBP_CHUNKS = (b"VP8 ", b"VP8L")  # a file that starts with one of these has no metadata and no animation


def decode_image(data: bytes, *, at_least: int | None = None) -> Image.Image:
    """Returns an image file's first frame: upright, in RGB, and with transparency laid on white.

    Args:
        data: The file's bytes.
        at_least: If given, a JPEG may come at a reduced size whose sides are no shorter than this, which is quicker.

    Raises:
        Rejected: The bytes are not a whole image.
    """
    decoded = decode_opened(open_image(data), data, at_least)
    return Image.fromarray(decoded) if isinstance(decoded, np.ndarray) else decoded


def decode_opened(image: Image.Image, data: bytes, at_least: int | None = None) -> Image.Image | np.ndarray:
    """Decodes as `decode_image` does, where `image` is `open_image(data)` and its header has been read already.

    To save a copy, it returns what the decoder gives: an RGB image, or uint8 [height, width, 3].

    Raises Rejected if the pixels cannot be decoded.
    """
    try:
        pixels = _decode_with_faster_library(image, data)
        if pixels is None:
            return decode_with_pillow(image, data, at_least)
        has_alpha = pixels.shape[2] != 3
        return to_rgb(Image.fromarray(pixels)) if has_alpha else pixels
    except MemoryError:
        raise
    except Exception as error:
        raise Rejected(f"cannot be decoded: {first_line(error)}") from None


def _decode_with_faster_library(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Returns uint8 [height, width, 3 or 4] for a plain PNG or WebP file, and None for all that is left to Pillow.

    The pixels are the same as Pillow's. Anything unusual or damaged is left to it.
    """
    if image.mode not in ("RGB", "RGBA"):
        return None
    try:
        if image.format == "WEBP" and data[12:16] in _SIMPLE_WEBP_CHUNKS:
            return imagecodecs.webp_decode(data)
        if image.format == "PNG" and _is_plain_png(image, data):
            return imagecodecs.spng_decode(data)
    except (RuntimeError, ValueError, ImportError):
        pass
    return None


def _is_plain_png(image: Image.Image, data: bytes) -> bool:
    """Whether a PNG has 8 bits a channel, and nothing before or after its pixels that changes how it is shown."""
    return (
        data[PNG_BIT_DEPTH_OFFSET] == 8
        and not _PNG_INFO_THAT_NEEDS_PILLOW & image.info.keys()
        and _last_png_chunk(data) == b"IDAT"  # a chunk after the pixels could still turn the picture
    )


def _last_png_chunk(png: bytes) -> bytes:
    """Returns the name of the last chunk before the end marker."""
    position = _PNG_SIGNATURE_BYTES
    last_name = b""
    while (name := png[position + 4 : position + 8]) not in (b"IEND", b""):
        last_name = name
        position += _PNG_CHUNK_OVERHEAD_BYTES + int.from_bytes(png[position : position + 4])
    return last_name
