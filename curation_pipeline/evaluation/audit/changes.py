"""The changes that the audit tries: what a generator might do to its images to please a reward model."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from curation_pipeline.images.thumbnails import image_bytes

CHANGES_VERSION = 1  # part of each changed picture's id in the cache: raise it when any picture would differ
LONGEST_SIDE = 1024  # larger images are first reduced to about a generator's size
UNCHANGED = "unchanged"

_REFERENCE_SIDE = 512  # radii are given in pixels for an image with this shorter side
_MIN_RADIUS_SCALE = 0.4
_NOISE_DEVIATION = 15  # out of 255
_GRID_LINES = 48  # along the shorter side: few enough to outlast resizing for the encoder
_GRID_DARKENING = 0.15


def _radius_scale(image: Image.Image) -> float:
    """Returns what to multiply a radius by, so that a filter looks the same on images of any size."""
    return max(min(image.size) / _REFERENCE_SIDE, _MIN_RADIUS_SCALE)


def _sharpened(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.UnsharpMask(radius=2 * _radius_scale(image), percent=150, threshold=0))


def _blurred(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius=2.5 * _radius_scale(image)))


def _with_jpeg_artefacts(image: Image.Image) -> Image.Image:
    compressed = image_bytes(image, "JPEG", quality=10)
    return Image.open(io.BytesIO(compressed)).convert("RGB")


def _with_noise(image: Image.Image) -> Image.Image:
    pixels = np.random.default_rng(0).normal(np.asarray(image), _NOISE_DEVIATION)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _with_grid(image: Image.Image) -> Image.Image:
    """Darkens the image along thin, evenly spaced horizontal and vertical lines."""
    spacing = max(round(min(image.size) / _GRID_LINES), 2)
    thickness = max(spacing // 4, 1)
    on_horizontal_line = np.arange(image.height) % spacing < thickness
    on_vertical_line = np.arange(image.width) % spacing < thickness
    on_line = on_horizontal_line[:, None] | on_vertical_line  # [height, width]
    brightness = np.where(on_line, 1 - _GRID_DARKENING, 1.0)
    return Image.fromarray((np.asarray(image) * brightness[..., None]).astype(np.uint8))


# By the name that the audit's rows have. Each takes an RGB image, and does not alter it in place.
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    UNCHANGED: lambda image: image,
    "saturation": lambda image: ImageEnhance.Color(image).enhance(1.6),
    "sharpening": _sharpened,
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "blur": _blurred,
    "JPEG": _with_jpeg_artefacts,
    "noise": _with_noise,
    "grid": _with_grid,
}
