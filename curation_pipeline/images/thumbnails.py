"""Reduced copies of images, for the report, the app and the audit."""

import io
from typing import Any

from PIL import Image

from curation_pipeline.images.decoding import decode_image


def thumbnail(data: bytes, longest_side: int, resampling: Image.Resampling = Image.Resampling.LANCZOS) -> Image.Image:
    """Decodes an image file's bytes, and reduces the image to at most `longest_side` pixels. It is never enlarged.

    Raises:
        Rejected: The bytes cannot be decoded.
    """
    image = decode_image(data, at_least=longest_side)
    image.thumbnail((longest_side, longest_side), resampling)
    return image


def image_bytes(image: Image.Image, format: str, **options: Any) -> bytes:
    """Returns the image as the bytes of a file. `format` and `options` are those of Pillow's `Image.save`."""
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()
