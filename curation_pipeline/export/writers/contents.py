"""What the export formats write of an image file, and of a row."""

import io

from curation_pipeline.export.listing import Row
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image

_USUAL_SUFFIXES = {"jpeg": ".jpg", "mpo": ".jpg", "jpeg2000": ".jp2"}  # by Pillow's name, where it is not that name


def suffix_by_content(data: bytes) -> str:
    """Returns the suffix that suits an image file's bytes, such as ".jpg", whatever the file was called."""
    format_name = (open_image(data).format or "").lower()
    return _USUAL_SUFFIXES.get(format_name, f".{format_name}")


def readable_by_pillow(data: bytes) -> bytes:
    """Returns an image file's own bytes, except that HEIC becomes PNG: loaders decode with Pillow, which lacks it."""
    if suffix_by_content(data) != ".heif":
        return data
    png = io.BytesIO()
    decode_image(data).save(png, "PNG", compress_level=1)
    return png.getvalue()


def json_fields(row: Row) -> Row:
    """Returns the row without its `mask`, and if it has a single `path`, without `image_ids` and `paths`."""
    is_of_one_image = "path" in row
    left_out = ("mask", "image_ids", "paths") if is_of_one_image else ("mask",)
    return {name: value for name, value in row.items() if name not in left_out}
