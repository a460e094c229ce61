"""The changes of an audit: what a generator might do to its images to please a reward."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

CHANGES_VERSION = 1  # part of each changed picture's id in the cache: raise it when any picture would differ
LONGEST_SIDE = 1024  # larger images are first reduced to about a generator's size
UNCHANGED = "unchanged"
_GRID_LINES = 48  # along the shorter side, so that they outlast resizing for the encoder


def _unit(image: Image.Image) -> float:
    """Lengths are given for a side of 512 pixels."""
    return max(min(image.size) / 512, 0.4)


def _jpeg(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=10)
    return Image.open(file).convert("RGB")


def _noise(image: Image.Image) -> Image.Image:
    pixels = np.random.default_rng(0).normal(np.asarray(image), 15)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _grid(image: Image.Image) -> Image.Image:
    period = max(round(min(image.size) / _GRID_LINES), 2)
    rows, columns = (np.arange(side) % period < max(period // 4, 1) for side in (image.height, image.width))
    return Image.fromarray((np.asarray(image) * (1 - 0.15 * (rows[:, None] | columns))[..., None]).astype(np.uint8))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    UNCHANGED: lambda image: image,
    "saturation": lambda image: ImageEnhance.Color(image).enhance(1.6),
    "sharpening": lambda image: image.filter(ImageFilter.UnsharpMask(2 * _unit(image), 150, 0)),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(2.5 * _unit(image))),
    "JPEG": _jpeg,
    "noise": _noise,
    "grid": _grid,
}
