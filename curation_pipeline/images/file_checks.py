"""Telling whether bytes are a whole image, without decoding its pixels. Exported rewards carry this file."""

import io
import warnings

from PIL import Image, UnidentifiedImageError

from curation_pipeline.core.errors import Rejected, first_line

MAX_PIXELS = 170_000_000
MAX_FILE_BYTES = 1 << 30
# Pillow opens more, but some of the rest (EPS) run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
)
_ORIENTATION_TAG = 0x0112
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")

# Pillow warns from 89 megapixels, which cameras exceed; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def looks_like_image(head: bytes) -> bool:
    """From a file's first 16 bytes."""
    return (
        head.startswith(_SIGNATURES)
        or head[8:12] == b"WEBP"
        or (head[4:8] == b"ftyp" and head[8:12] in (b"avif", b"avis", *_HEIC_BRANDS))
        or (head[:2] == b"BM" and head[6:10] == bytes(4))
    )


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Rejected(f"the file has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}")


def open_image(data: bytes) -> Image.Image:
    """The image with its header read and its structure checked. Raises Rejected."""
    if not data:
        raise Rejected("the file is empty")
    if data[8:12] == b"WEBP" and len(data) < int.from_bytes(data[4:8], "little") + 8:
        raise Rejected("the WebP file is cut off")
    image = _open(data)
    if image.width * image.height > MAX_PIXELS:
        raise Rejected(f"the image has {image.width} x {image.height} pixels, over the limit of {MAX_PIXELS:,}")
    if image.format in ("JPEG", "MPO") and not _jpeg_is_whole(data):
        raise Rejected("the JPEG file is cut off")
    return image


def read_orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    try:
        value = image.getexif().get(_ORIENTATION_TAG, 1)
    except Exception:
        return 1  # viewers show a picture with broken EXIF as it is stored
    return value if value in range(1, 9) else 1


def check_structure(data: bytes) -> tuple[int, int, int]:
    """The upright width and height, and the EXIF orientation. Raises Rejected."""
    image = open_image(data)
    # To look for EXIF that a PNG's header does not have, Pillow would decode it.
    turn = read_orientation(image) if image.format != "PNG" or "exif" in image.info else 1
    width, height = image.size[::-1] if turn > 4 and image.format != "TIFF" else image.size
    try:
        image.verify()
    except Exception as error:
        raise Rejected(f"the {image.format} file is cut off or damaged: {first_line(error)}") from None
    if _declared_end(image, data) > len(data):
        raise Rejected(f"the {image.format} file is cut off")
    return width, height, turn


def _open(data: bytes) -> Image.Image:
    Image.init()
    heic = data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS
    if heic and "HEIF" not in Image.OPEN:
        _register_heic()
    try:
        return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if heic and "HEIF" not in Image.OPEN:
            raise Rejected("HEIC needs pillow-heif, from the 'heic' extra: install curation-pipeline[heic]") from None
        known = looks_like_image(data[:16])
        raise Rejected("the file is cut off or damaged" if known else "not an image in a known format") from None
    except Image.DecompressionBombError:
        raise Rejected(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        raise Rejected(f"the file is cut off or damaged: {first_line(error)}") from None


def _register_heic() -> None:
    try:
        import pillow_heif
    except ImportError:
        return
    pillow_heif.register_heif_opener()


def _jpeg_is_whole(data: bytes) -> bool:
    """Looks for the end marker after the scan starts: a thumbnail has its own, and other data may follow it."""
    position = 2
    while (position := data.find(b"\xff", position)) >= 0 and position + 4 <= len(data):
        marker = data[position + 1]
        if marker == 0xDA:
            return data.rfind(b"\xff\xd9", position) >= 0
        has_length = marker not in (0x00, 0x01, 0xFF) and not 0xD0 <= marker <= 0xD9
        position += 2 + int.from_bytes(data[position + 2 : position + 4], "big") if has_length else 1
    return False


def _declared_end(image: Image.Image, data: bytes) -> int:
    """Where the header says that the pixels end, for formats with no checksum or end marker."""
    if image.format == "BMP":
        return int.from_bytes(data[2:6], "little") - 2  # some writers count two bytes of padding
    tags = getattr(image, "tag_v2", {})
    offsets, sizes = tags.get(273, tags.get(324, ())), tags.get(279, tags.get(325, ()))  # TIFF strips or tiles
    return max(map(sum, zip(offsets, sizes, strict=False)), default=0)
