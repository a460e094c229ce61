"""What an export holds of an image and of a row."""

import io

from curation_pipeline.export.listing import Row
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image


def true_suffix(data: bytes) -> str:
    name = (open_image(data).format or "").lower()
    return {"jpeg": ".jpg", "mpo": ".jpg", "jpeg2000": ".jp2"}.get(name, f".{name}")


def for_pillow(data: bytes) -> bytes:
    """The file's own bytes, except that HEIC becomes PNG: loaders decode with Pillow, which does not read it."""
    if true_suffix(data) != ".heif":
        return data
    decode_image(data).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def plain_fields(row: Row) -> Row:
    """Without the mask's bytes, and without lists that only repeat a single image's id and path."""
    return {
        name: value
        for name, value in row.items()
        if name not in ("mask", *(("image_ids", "paths") if "path" in row else ()))
    }
