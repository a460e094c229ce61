"""Taking locations and serial numbers out of an image file, without touching its compressed pixels.

A file that holds nothing to take out comes back as it is. The Python libraries for this either encode the picture
again, cover only JPEG and WebP, or are under the GPL.
"""

from curation_pipeline.export.privacy.boxes import clean_boxes
from curation_pipeline.export.privacy.chunks import clean_gif, clean_png, clean_webp
from curation_pipeline.export.privacy.exif import clean_tiff
from curation_pipeline.export.privacy.jpeg import clean_jpeg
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
    """The orientation, the colour profile, the exposure, credits and the texts that people wrote all stay."""
    clean = _CLEANERS.get(open_image(data).format or "")
    return clean(data) if clean else data
