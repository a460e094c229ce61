"""Measuring an image's pixels: its exposure and sharpness, and small summaries by which its copies are found."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageFilter

MEASURES_VERSION = 1  # part of the measures' cache keys: raise it when anything here would give other values
MEASURES = (
    "contrast",  # the widest range of any colour channel, from 0 to 1
    "highlights",  # the level, from 0 to 1, that the brightest 1% of the pixels reach in their brightest channel
    "shadows",  # the grey level, from 0 to 1, under which the darkest 1% stay
    "clipped",  # the share of pixels that are burnt out in some channel; 0 for a subject on a white backdrop
    "sharpness",  # how many times a blur flattens the steepest edges
)
BLANK_CONTRAST = 0.04  # a picture with less is blank
MEASURED_SIDE = 512  # a larger image is reduced to this first

_COARSE_SIDE = 64
_LAYOUT_SIDE = 8
_MINIATURE_SIDE = 32
_COLOUR_BINS = 6  # along each of lightness, blueness and redness
_WHITE_LEVEL = 250
_MIN_WHITE_SHARE_OF_BACKDROP = 0.9
_BLUR_RADIUS = 2
_PIXELS_PER_STEEPEST_STEP = 200  # so the steepest 0.5% of the steps count


class ImageMeasures(NamedTuple):
    """All that is cached of one image's pixels.

    Attributes:
        values: [5 + 64]: the `MEASURES`, and then the *layout*, which is the image as 8 by 8 grey levels.
        miniature: uint8 [32, 32]: the image in grey, for aligning it with another.
        colours: [216]: a histogram of its colours, of length 1.
    """

    values: np.ndarray
    miniature: np.ndarray
    colours: np.ndarray


def measure_image(image: Image.Image) -> ImageMeasures:
    """Measures an RGB image, which it first reduces, in place, to at most 512 pixels a side."""
    image.thumbnail((MEASURED_SIDE, MEASURED_SIDE), Image.Resampling.BILINEAR)
    grey = image.convert("L")
    # Averaging removes the camera's noise, which is all that a picture of a lens cap holds.
    coarse = _averaged(image, _COARSE_SIDE)
    red, green, blue = image.split()
    brightest_channel = ImageChops.lighter(ImageChops.lighter(red, green), blue)
    brightest_histogram = np.array(brightest_channel.histogram())

    contrast = max(np.ptp(coarse[..., channel]) for channel in range(3)) / 255
    highlights = _level_at_quantile(brightest_histogram, 0.99)
    shadows = _level_at_quantile(np.array(grey.histogram()), 0.01)
    clipped = 0.0
    if not _has_white_backdrop(grey):
        clipped = brightest_histogram[_WHITE_LEVEL:].sum() / (grey.width * grey.height)
    layout = _averaged(grey, _LAYOUT_SIDE)
    return ImageMeasures(
        values=np.concatenate([[contrast, highlights, shadows, clipped, sharpness(grey)], layout.ravel()]),
        miniature=_averaged(grey, _MINIATURE_SIDE),
        colours=_colour_histogram(coarse),
    )


def sharpness(grey: Image.Image) -> float:
    """Returns how many times a blur flattens a grey image's steepest edges. 1 is not at all: it was blurred already.

    The ratio is taken across and down, and the lesser counts, so that motion blur shows. Only the steepest edges count,
    so that a sharp subject before a soft background is sharp.
    """
    blurred = grey.filter(ImageFilter.GaussianBlur(_BLUR_RADIUS))
    ratios = []
    for right, down in ((1, 0), (0, 1)):
        step = _steepest_step(grey, right, down)
        if step > 1:  # or there are no edges in this direction
            ratios.append(step / max(_steepest_step(blurred, right, down), 1))
    return min(ratios, default=1.0)


def _steepest_step(grey: Image.Image, right: int, down: int) -> float:
    """Returns the mean, in grey levels, of the largest 0.5% of the differences to the pixel `right` and `down` away."""
    width, height = grey.size
    pixels = grey.crop((0, 0, width - right, height - down))
    neighbours = grey.crop((right, down, width, height))
    count_by_step = ImageChops.difference(pixels, neighbours).histogram()
    # Take pixels from the histogram's steep end until there are enough.
    wanted_count = max(width * height // _PIXELS_PER_STEEPEST_STEP, 1)
    taken_so_far = np.minimum(np.cumsum(count_by_step[::-1]), wanted_count)
    taken_by_step = np.diff(taken_so_far, prepend=0)
    return float(taken_by_step @ np.arange(255, -1, -1) / wanted_count)


def _averaged(image: Image.Image, side: int) -> np.ndarray:
    """Returns the image as a square of this side, each pixel of which is the mean of those that it covers."""
    return np.asarray(image.resize((side, side), Image.Resampling.BOX))


def _has_white_backdrop(grey: Image.Image) -> bool:
    """Whether the border is white nearly all round, as in a product photo or a scanned drawing."""
    pixels = np.asarray(grey)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return bool((border >= _WHITE_LEVEL).mean() > _MIN_WHITE_SHARE_OF_BACKDROP)


def _level_at_quantile(histogram: np.ndarray, share: float) -> float:
    """Returns the level, from 0 to 1, at or under which this share of a histogram's pixels lie. It has 256 bins."""
    return float(np.searchsorted(histogram.cumsum(), share * histogram.sum())) / 255


def _colour_histogram(pixels: np.ndarray) -> np.ndarray:
    """Returns [216] from RGB pixels [height, width, 3]: the root of each colour's share, so rare ones count too."""
    red, green, blue = pixels.reshape(-1, 3).T.astype(np.float32)
    lightness = 0.299 * red + 0.587 * green + 0.114 * blue  # the luma of ITU-R BT.601
    # Most colours lie near grey, so the bins are narrow there.
    blueness = (np.tanh((blue - lightness) / 30) + 1) / 2
    redness = (np.tanh((red - lightness) / 30) + 1) / 2
    bins = (np.stack([lightness / 256, blueness, redness]) * _COLOUR_BINS).astype(int)
    colour_of_pixel = np.ravel_multi_index(tuple(bins), (_COLOUR_BINS,) * 3, mode="clip")
    return np.sqrt(np.bincount(colour_of_pixel, minlength=_COLOUR_BINS**3) / len(colour_of_pixel))
