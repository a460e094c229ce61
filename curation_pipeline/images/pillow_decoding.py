"""An opened image as a viewer shows it, with Pillow alone. Exported rewards carry this file."""

import io

import numpy as np
from PIL import Image, ImageCms

from curation_pipeline.images.file_checks import open_image, read_orientation

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_with_pillow(image: Image.Image, data: bytes, at_least: int | None = None) -> Image.Image:
    """`image` is `open_image(data)`. A JPEG may come at a reduced size whose sides are `at_least` so long."""
    if at_least:
        image.draft(None, (at_least, at_least))
    if image.format == "PNG" and "transparency" in image.info:
        image = _with_png_colour_key(image, data)
    return to_upright_rgb(image)


def to_upright_rgb(image: Image.Image) -> Image.Image:
    """Upright and in RGB, with transparency laid on white."""
    image.load()  # TIFF turns itself upright here, and drops its tag
    return turn_upright(to_rgb(image), read_orientation(image))


def turn_upright(image: Image.Image, exif_orientation: int) -> Image.Image:
    if exif_orientation not in _UPRIGHT:
        return image
    upright = image.transpose(_UPRIGHT[exif_orientation])
    upright.info = {}  # or a second pass would turn it again
    return upright


def to_rgb(image: Image.Image) -> Image.Image:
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
