"""Decoding an opened image to what a viewer shows, with Pillow alone: upright, in 8-bit RGB, on white.

Exported rewards carry this file, so it runs on Python 3.10 and imports only other files that they carry.
"""

import io

import numpy as np
from PIL import Image, ImageCms

from curation_pipeline.images.file_checks import open_image, read_orientation

PNG_BIT_DEPTH_OFFSET = 24  # the byte of a PNG file that holds its bits per channel
_TIFF_BITS_PER_SAMPLE = 258
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_with_pillow(image: Image.Image, data: bytes, at_least: int | None = None) -> Image.Image:
    """Returns an image file's first frame: upright, in RGB, and with transparency laid on white.

    Args:
        image: The result of `open_image(data)`, not yet loaded.
        data: The file's bytes.
        at_least: If given, a JPEG may come at a reduced size whose sides are no shorter than this, which is quicker.
    """
    if at_least:
        image.draft(None, (at_least, at_least))
    if image.format == "PNG" and "transparency" in image.info:
        image = _mend_png_colour_key(image, data)
    return to_upright_rgb(image)


def to_upright_rgb(image: Image.Image) -> Image.Image:
    """Returns any Pillow image turned upright by its EXIF orientation, in RGB, and with transparency laid on white."""
    image.load()  # TIFF turns itself upright here, and drops its tag
    return turn_upright(to_rgb(image), read_orientation(image))


def turn_upright(image: Image.Image, exif_orientation: int) -> Image.Image:
    """Returns the image turned and mirrored as an EXIF orientation, from 1 to 8, asks."""
    if exif_orientation not in _TRANSPOSE_BY_ORIENTATION:
        return image
    upright = image.transpose(_TRANSPOSE_BY_ORIENTATION[exif_orientation])
    upright.info = {}  # or a second pass would turn it again
    return upright


def to_rgb(image: Image.Image) -> Image.Image:
    """Returns an image of any mode in 8-bit RGB, with transparency laid on white."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _deep_grey_to_8_bits(image)
    elif image.mode == "CMYK":
        image = _apply_cmyk_profile(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _deep_grey_to_8_bits(image: Image.Image) -> Image.Image:
    """Scales a grey image of 12, 16 or 32 bits, or of floats, to 8 bits. Pillow's own conversion would clip it."""
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values)
    white = _white_level(image, values)
    grey = (values.clip(0, white).astype(np.float32) * np.float32(255 / white) + 0.5).astype(np.uint8)
    transparent_value = image.info.get("transparency")
    if isinstance(transparent_value, int):
        grey[values == transparent_value] = 255
    return Image.fromarray(grey)


def _white_level(image: Image.Image, values: np.ndarray) -> float:
    """Returns the value that stands for white in a deep grey image.

    For floats it is the first of 1, 255 and 65,535 that no pixel exceeds, or else the brightest pixel's value.
    """
    brightest = values.max()
    if image.mode == "F":
        return next(level for level in (1, 255, 65535, brightest) if brightest <= level)
    has_twelve_bits = getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE) == (12,)
    usual_white = 4095 if has_twelve_bits else 65535
    return 2**31 - 1 if brightest > usual_white else usual_white


def _apply_cmyk_profile(image: Image.Image) -> Image.Image:
    """Returns a CMYK image in sRGB by its embedded colour profile, or unchanged if it has no sound one."""
    profile_bytes = image.info.get("icc_profile")
    if not profile_bytes:
        return image
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(profile_bytes))
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image  # as viewers do, fall back to the plain formula


def _mend_png_colour_key(image: Image.Image, data: bytes) -> Image.Image:
    """Makes a PNG's colour key, the one colour that stands for transparent, work at depths other than 8 bits.

    Pillow scales 2-, 4- and 16-bit samples to 8 bits, but not the key.
    """
    depth = data[PNG_BIT_DEPTH_OFFSET]
    key = image.info["transparency"]
    if image.mode == "L" and depth < 8 and key < 2**depth:
        image.info["transparency"] = key * 255 // (2**depth - 1)
    elif image.mode == "RGB" and depth == 16:
        return _whiten_16_bit_key(image, data, key)
    return image


def _whiten_16_bit_key(image: Image.Image, data: bytes, key: tuple[int, int, int]) -> Image.Image:
    """Returns a 16-bit RGB PNG in 8 bits, with white wherever all 16 bits equal the key."""
    # Pillow keeps only each sample's high byte. Decoded again with the bytes swapped, the file gives the low ones.
    low_bytes = open_image(data)
    low_bytes.tile = [tile._replace(args="RGB;16L") for tile in low_bytes.tile]  # type: ignore[attr-defined]
    pixels = np.array(image)
    full_values = pixels.astype(np.uint16) << 8 | np.asarray(low_bytes)
    pixels[(full_values == key).all(axis=-1)] = 255
    opaque = Image.fromarray(pixels)
    opaque.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return opaque
