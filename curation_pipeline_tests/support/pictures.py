"""Generated pictures with sharp detail, and the versions that people make of a picture."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def drawing(seed, size=(240, 200)):
    """Sharp shapes on a plain ground."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, (110, 120, 130))
    for x, y, side in rng.uniform(0, 1, (40, 3)) * (*size, 50):
        ImageDraw.Draw(image).ellipse((x - side, y - side, x + side, y + side), tuple(rng.integers(0, 245, 3).tolist()))
    return image


def cropped(image, rng):
    share = rng.uniform(0.67, 0.95, 2)
    corner = rng.uniform(0, 1 - share) * image.size
    return image.crop((*corner, *(corner + share * image.size)))


def recoloured(image, rng):
    """Other colours of the same lightness, as a colouring model gives."""
    lightness, *colours = image.convert("YCbCr").split()
    shifted = [ImageOps.invert(plane).point(lambda value: value + rng.integers(-1, 2)) for plane in colours]
    return Image.merge("YCbCr", [lightness, *shifted]).convert("RGB")


def burst_frame(image, rng):
    """The camera has moved and turned a little, and the exposure differs."""
    corner = rng.uniform(0.03, 0.09, 2) * image.size
    turned = image.rotate(rng.uniform(-2, 2), Image.Resampling.BILINEAR)
    frame = turned.crop((*corner, *(corner + 0.88 * np.array(image.size))))
    return ImageEnhance.Brightness(frame).enhance(rng.uniform(0.9, 1.1))


VERSIONS = {
    "smaller": lambda image, rng: image.resize((image.width // 2, image.height // 2)),
    "cropped": cropped,
    "recoloured": recoloured,
    "blurred": lambda image, rng: image.filter(ImageFilter.GaussianBlur(3)),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "burst": burst_frame,
}
