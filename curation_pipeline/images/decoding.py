"""Pixels as a viewer shows them."""

import imagecodecs
import numpy as np
from PIL import Image

from curation_pipeline.core.errors import Rejected, first_line
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.images.pillow_decoding import decode_with_pillow, to_rgb

DECODER_VERSION = 1  # part of every cached vector's key: raise it when any picture would change

_PNG_EXTRAS = {"transparency", "exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp", "loop"}


def decode_image(data: bytes, *, at_least: int | None = None) -> Image.Image:
    """The first frame, upright, in RGB, with transparency laid on white. Raises Rejected.

    With `at_least`, a JPEG may come at a reduced size whose sides are no shorter than that.
    """
    decoded = decode_opened(open_image(data), data, at_least)
    return Image.fromarray(decoded) if isinstance(decoded, np.ndarray) else decoded


def decode_opened(image: Image.Image, data: bytes, at_least: int | None = None) -> Image.Image | np.ndarray:
    """The same from `open_image`, as an image or as uint8 [height, width, 3], whichever the decoder gives."""
    try:
        if (pixels := _by_faster_decoder(image, data)) is not None:
            return pixels if pixels.shape[2] == 3 else to_rgb(Image.fromarray(pixels))
        return decode_with_pillow(image, data, at_least)
    except MemoryError:
        raise
    except Exception as error:
        raise Rejected(f"cannot be decoded: {first_line(error)}") from None


def _by_faster_decoder(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Plain PNG and WebP files, to the same pixels as Pillow's. Anything unusual or damaged is left to Pillow."""
    if image.mode not in ("RGB", "RGBA"):
        return None
    try:
        if image.format == "WEBP" and data[12:16] in (b"VP8 ", b"VP8L"):
            return imagecodecs.webp_decode(data)
        if image.format == "PNG" and data[24] == 8 and not _PNG_EXTRAS & image.info.keys() and _ends_with_pixels(data):
            return imagecodecs.spng_decode(data)
    except (RuntimeError, ValueError, ImportError):
        pass
    return None


def _ends_with_pixels(png: bytes) -> bool:
    """Or a chunk after them could still turn the picture."""
    position, last = 8, b""
    while (name := png[position + 4 : position + 8]) not in (b"IEND", b""):
        position, last = position + 12 + int.from_bytes(png[position : position + 4]), name
    return last == b"IDAT"
