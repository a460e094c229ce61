"""Pixels as a viewer shows them."""

import io

import imagecodecs
import numpy as np
from PIL import Image, ImageCms

from curation_pipeline.errors import Rejected, first_line
from curation_pipeline.images.structure import open_image, orientation

DECODER_VERSION = 1  # part of every cached vector's key: raise it when any picture would change

_PNG_EXTRAS = {"transparency", "exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp", "loop"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
            return pixels if pixels.shape[2] == 3 else _to_rgb(Image.fromarray(pixels))
        if at_least:
            image.draft(None, (at_least, at_least))
        if image.format == "PNG" and "transparency" in image.info:
            image = _with_png_colour_key(image, data)
        return as_viewed(image)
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


def as_viewed(image: Image.Image) -> Image.Image:
    """The same conversions for an image that is already open."""
    image.load()  # TIFF turns itself upright here, and drops its tag
    return turn_upright(_to_rgb(image), orientation(image))


def turn_upright(image: Image.Image, exif_orientation: int) -> Image.Image:
    if exif_orientation not in _UPRIGHT:
        return image
    upright = image.transpose(_UPRIGHT[exif_orientation])
    upright.info = {}  # or a second pass would turn it again
    return upright


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    elif image.mode == "CMYK":
        image = _from_cmyk(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    twelve_bits = getattr(image, "tag_v2", {}).get(258) == (12,)
    white = 4095 if twelve_bits else 65535
    if image.mode == "F":
        values = np.nan_to_num(values)
        white = next(level for level in (1, 255, 65535, values.max()) if values.max() <= level)
    elif values.max() > white:
        white = 2**31 - 1
    grey = (values.clip(0, white).astype(np.float32) * np.float32(255 / white) + 0.5).astype(np.uint8)
    if isinstance(key := image.info.get("transparency"), int):
        grey[values == key] = 255
    return Image.fromarray(grey)


def _from_cmyk(image: Image.Image) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except (OSError, ImageCms.PyCMSError):
            pass  # as viewers do, fall back to the plain formula
    return image


def _with_png_colour_key(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow scales 2-, 4- and 16-bit samples to 8 bits, but not the colour that stands for transparent."""
    depth, key = data[24], image.info["transparency"]
    if image.mode == "L" and depth < 8 and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        low_bytes = open_image(data)
        low_bytes.tile = [tile._replace(args="RGB;16L") for tile in low_bytes.tile]  # type: ignore[attr-defined]
        pixels = np.array(image)
        pixels[((pixels.astype(np.uint16) << 8 | np.asarray(low_bytes)) == key).all(axis=-1)] = 255
        opaque = Image.fromarray(pixels)
        opaque.info = {name: value for name, value in image.info.items() if name != "transparency"}
        return opaque
    return image
