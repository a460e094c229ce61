"""Choosing the function that takes the private metadata out of an image file, by the file's type."""

from curation_pipeline.export.privacy.boxes import clean_boxes
from curation_pipeline.export.privacy.exif import clean_tiff
from curation_pipeline.export.privacy.gif import clean_gif
from curation_pipeline.export.privacy.jpeg import clean_jpeg
from curation_pipeline.export.privacy.png import clean_png
from curation_pipeline.export.privacy.webp import clean_webp
from curation_pipeline.images.file_checks import open_image

# By Pillow's name for the format. BMP and PPM have no place for such metadata.
_CLEANERS = {
    "JPEG": clean_jpeg,
    "MPO": clean_jpeg,
    "PNG": clean_png,
    "WEBP": clean_webp,
    "GIF": clean_gif,
    "TIFF": clean_tiff,
    "AVIF": clean_boxes,
    "HEIF": clean_boxes,
    "JPEG2000": clean_boxes,
}


def without_private_metadata(data: bytes) -> bytes:
    """Returns an image file's bytes without the metadata that can tell where it was taken, or with whose camera.

    The pixels are not encoded again. The orientation, the colour profile, the exposure, credits and the texts that
    people wrote all stay, and a file that holds nothing to take out comes back as it is.

    Raises:
        Rejected: If the bytes are no image, or are a TIFF file whose metadata cannot be told from its pixels.
    """
    clean = _CLEANERS.get(open_image(data).format or "")
    return clean(data) if clean else data
