"""Telling whether bytes are a whole image, without decoding its pixels.

Exported rewards carry this file, so it runs on Python 3.10 and imports only other files that they carry.
"""

import io
import warnings
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError

from curation_pipeline.errors import Rejected, first_line

MAX_PIXELS = 170_000_000
MAX_FILE_BYTES = 1 << 30
SIGNATURE_BYTES = 16  # how much of a file's start `looks_like_image` needs
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
)

# Pillow opens more, but some of the rest (EPS) run outside programs.
_ALLOWED_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")  # JPEG, PNG, GIF, and TIFF's two
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")

_EXIF_ORIENTATION = 0x0112
_TIFF_STRIP_OFFSETS = 273
_TIFF_STRIP_BYTE_COUNTS = 279
_TIFF_TILE_OFFSETS = 324
_TIFF_TILE_BYTE_COUNTS = 325
_JPEG_START_OF_SCAN = 0xDA
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_JPEG_MARKERS_WITHOUT_LENGTH = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xDA)})
_JPEG_LUMA_SAMPLINGS = ((1, 1), (2, 1), (2, 2))  # of 4:4:4, 4:2:2 and 4:2:0
_JPEG_ADOBE_YCBCR = 1

# Pillow warns from 89 megapixels, which cameras exceed; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageHeader(NamedTuple):
    """What a file's header says of its image.

    Attributes:
        width, height: Its size once it is turned upright.
        orientation: The EXIF orientation, from 1 to 8, that turns it so.
        is_plain_jpeg: Whether it is a baseline JPEG in YCbCr, with 4:4:4, 4:2:2 or 4:2:0 sampling, as GPUs decode.
    """

    width: int
    height: int
    orientation: int
    is_plain_jpeg: bool


def looks_like_image(first_bytes: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a JPEG, PNG, GIF, TIFF, WebP, AVIF, HEIC or BMP file."""
    is_bmp = first_bytes[:2] == b"BM" and first_bytes[6:10] == bytes(4)
    return (
        first_bytes.startswith(_SIGNATURES)
        or _is_webp(first_bytes)
        or _has_brand(first_bytes, _AVIF_BRANDS + _HEIC_BRANDS)
        or is_bmp
    )


def check_size(size: int) -> None:
    """Raises Rejected if a file of this many bytes is over the limit for an image."""
    if size > MAX_FILE_BYTES:
        raise Rejected(f"the file has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}")


def open_image(data: bytes) -> Image.Image:
    """Returns the image with only its header read, after the checks that cost next to nothing.

    Raises:
        Rejected: The file is empty, in no allowed format, or has too many pixels; or it is a cut-off JPEG or WebP.
    """
    if not data:
        raise Rejected("the file is empty")
    if _is_webp(data):
        declared_size = int.from_bytes(data[4:8], "little") + 8  # the length field does not count the first 8 bytes
        if len(data) < declared_size:
            raise Rejected("the WebP file is cut off")
    image = _open_with_pillow(data)
    if image.width * image.height > MAX_PIXELS:
        raise Rejected(f"the image has {image.width} x {image.height} pixels, over the limit of {MAX_PIXELS:,}")
    if image.format in ("JPEG", "MPO") and not _jpeg_is_whole(data):
        raise Rejected("the JPEG file is cut off")
    return image


def read_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, from 1 (upright) to 8. From 5 on, width and height are swapped."""
    try:
        orientation = image.getexif().get(_EXIF_ORIENTATION, 1)
    except Exception:
        return 1  # viewers show a picture with broken EXIF as it is stored
    return orientation if orientation in range(1, 9) else 1


def read_header(image: Image.Image) -> ImageHeader:
    """Returns the header of an image from `open_image`, without decoding its pixels."""
    # To look for EXIF that a PNG's header does not have, Pillow would decode it.
    orientation = read_orientation(image) if image.format != "PNG" or "exif" in image.info else 1
    is_on_its_side = orientation > 4 and image.format != "TIFF"  # Pillow gives a TIFF's size upright already
    width, height = (image.height, image.width) if is_on_its_side else image.size
    return ImageHeader(width, height, orientation, _is_plain_jpeg(image))


def check_structure(data: bytes) -> ImageHeader:
    """Checks an image file as far as that is possible without decoding it, and returns its header.

    Raises:
        Rejected: The file is not an image, is too large, or is cut off or damaged.
    """
    image = open_image(data)
    header = read_header(image)
    try:
        image.verify()
    except Exception as error:
        raise Rejected(f"the {image.format} file is cut off or damaged: {first_line(error)}") from None
    if _declared_end(image, data) > len(data):
        raise Rejected(f"the {image.format} file is cut off")
    return header


def _is_plain_jpeg(image: Image.Image) -> bool:
    sampling_by_channel = [layer[1:3] for layer in getattr(image, "layer", ())]  # only a JPEG has these layers
    return (
        sampling_by_channel[1:] == [(1, 1), (1, 1)]
        and sampling_by_channel[0] in _JPEG_LUMA_SAMPLINGS
        and image.info.get("adobe_transform", _JPEG_ADOBE_YCBCR) == _JPEG_ADOBE_YCBCR
        and "progressive" not in image.info
    )


def _is_webp(data: bytes) -> bool:
    return data[8:12] == b"WEBP"


def _has_brand(data: bytes, brands: tuple[bytes, ...]) -> bool:
    """Whether this is an ISO media file, as AVIF and HEIC are, of one of the brands."""
    return data[4:8] == b"ftyp" and data[8:12] in brands


def _open_with_pillow(data: bytes) -> Image.Image:
    """Opens the bytes in one of the allowed formats, and turns each of Pillow's errors into a plain rejection."""
    Image.init()
    is_heic = _has_brand(data, _HEIC_BRANDS)
    if is_heic and "HEIF" not in Image.OPEN:
        _register_heic_if_installed()
    try:
        return Image.open(io.BytesIO(data), formats=[name for name in _ALLOWED_FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if is_heic and "HEIF" not in Image.OPEN:
            raise Rejected("HEIC needs pillow-heif, from the 'heic' extra: install curation-pipeline[heic]") from None
        if looks_like_image(data[:SIGNATURE_BYTES]):
            raise Rejected("the file is cut off or damaged") from None
        raise Rejected("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise Rejected(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        raise Rejected(f"the file is cut off or damaged: {first_line(error)}") from None


def _register_heic_if_installed() -> None:
    try:
        import pillow_heif
    except ImportError:
        return
    pillow_heif.register_heif_opener()


def _jpeg_is_whole(data: bytes) -> bool:
    """Whether a JPEG has an end marker after the start of its pixels.

    The segments before the pixels are skipped, since a thumbnail in them has an end marker too. Other data may follow
    the marker, so it need not be last.
    """
    position = 2  # after the start marker
    while (position := data.find(b"\xff", position)) >= 0 and position + 4 <= len(data):
        marker = data[position + 1]
        if marker == _JPEG_START_OF_SCAN:
            return data.rfind(_JPEG_END_OF_IMAGE, position) >= 0
        if marker in _JPEG_MARKERS_WITHOUT_LENGTH:
            position += 1
        else:
            segment_length = int.from_bytes(data[position + 2 : position + 4], "big")
            position += 2 + segment_length
    return False


def _declared_end(image: Image.Image, data: bytes) -> int:
    """Returns where a BMP's or a TIFF's header says that its pixels end, since they have no end marker. Else 0."""
    if image.format == "BMP":
        return int.from_bytes(data[2:6], "little") - 2  # some writers count two bytes of padding
    tags = getattr(image, "tag_v2", {})
    offsets = tags.get(_TIFF_STRIP_OFFSETS, tags.get(_TIFF_TILE_OFFSETS, ()))
    byte_counts = tags.get(_TIFF_STRIP_BYTE_COUNTS, tags.get(_TIFF_TILE_BYTE_COUNTS, ()))
    return max((offset + count for offset, count in zip(offsets, byte_counts, strict=False)), default=0)
