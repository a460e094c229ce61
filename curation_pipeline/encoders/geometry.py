"""An encoder's resize and crop, which images and masks go through alike.

Exported rewards carry this file, so it runs on Python 3.10 with NumPy and Pillow alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

# A JPEG is decoded at no less than this times the model's input size. At two, vectors would only just stay as close
# to those of a full decode as the docs promise.
_MIN_DECODED_SIZE_RATIO = 3
_MAX_RESIZED_PIXELS = 1 << 24


class Geometry(NamedTuple):
    """An image's size after resizing, and the crop's top left corner in it. A negative corner means padding."""

    width: int
    height: int
    left: int
    top: int


class Framing:
    """Resizes and crops images as an encoder's own library does.

    An encoder takes an image as a *sheet*: the whole image, resized and cropped, with any crops of detail stacked
    below it. So one array holds all that the model sees of an image. A subclass sets the attributes.

    Attributes:
        resize: The (height, width) to resize to.
        crop: The (height, width) that is then cut from the middle: the model's input size.
        fit: Which side of the image is made to meet `resize`: "shortest" or "longest". "squash" stretches both.
        interpolation: The name of Pillow's filter, such as "bicubic".
        fill: The colour that pads an image which is smaller than the crop.
        round_crop_down: Whether half of an odd margin is rounded down, and not to the nearest even number.
        detail: The number of crops of detail. They have the size `crop`, and are cut from the image without resizing.
    """

    resize: tuple[int, int]
    crop: tuple[int, int]
    fit: str
    interpolation: str
    fill: tuple[int, int, int]
    round_crop_down: bool
    detail: int

    @property
    def sheet_size(self) -> tuple[int, int]:
        """The height and width of a sheet."""
        crop_height, crop_width = self.crop
        return (1 + self.detail) * crop_height, crop_width

    @property
    def least_decoded_side(self) -> int | None:
        """The side to which a JPEG may be reduced while it is decoded. None if crops of detail need all its pixels."""
        return None if self.detail else _MIN_DECODED_SIZE_RATIO * max(self.resize)

    def geometry(self, width: int, height: int) -> Geometry:
        """Returns how an image of this size is resized, and where it is cropped."""
        resized_width, resized_height = self._resized_size(width, height)
        crop_height, crop_width = self.crop
        left = self._crop_start(resized_width - crop_width)
        top = self._crop_start(resized_height - crop_height)
        return Geometry(resized_width, resized_height, left, top)

    def pixels(self, image: Image.Image, full_size: tuple[int, int] | None = None) -> np.ndarray:
        """Returns an RGB image resized and cropped, as uint8 [*crop, 3].

        Args:
            image: The upright image.
            full_size: Its true width and height, if it was decoded at a reduced size.
        """
        geometry = self.geometry(*(full_size or image.size))
        return np.asarray(self._resize_and_crop(image, geometry))

    def sheet(self, image: Image.Image, full_size: tuple[int, int] | None = None) -> np.ndarray:
        """Returns uint8 [*sheet_size, 3]: the result of `pixels`, with the crops of detail below it."""
        whole_image = self.pixels(image, full_size)
        if not self.detail:
            return whole_image
        parts = [whole_image]
        for rows, columns in self.detail_crops(*image.size):
            left = columns.min()
            top = rows.min()
            region = np.asarray(image.crop((left, top, columns.max() + 1, rows.max() + 1)))
            parts.append(region.take(rows - top, axis=0).take(columns - left, axis=1))
        return np.concatenate(parts)

    def detail_crops(self, width: int, height: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields, for each crop of detail, the indices of its rows and of its columns in an image of this size.

        The crops lie at the centres of the cells of an even grid.
        """
        crop_height, crop_width = self.crop
        grid_rows = round(self.detail**0.5)
        for grid_row in range(grid_rows):
            rows = _window(height, crop_height, centre=(grid_row + 0.5) / grid_rows)
            crops_in_row = len(range(grid_row, self.detail, grid_rows))  # dealt out to the rows like cards
            for grid_column in range(crops_in_row):
                yield rows, _window(width, crop_width, centre=(grid_column + 0.5) / crops_in_row)

    def pool_mask(self, mask: Image.Image, grid: tuple[int, int]) -> np.ndarray:
        """Returns float32 [*grid]: the share of each of the model's patches that a mask covers.

        Args:
            mask: In mode F, from 0 to 1, and of the size of its image.
            grid: The rows and columns of patches.
        """
        width, height, left, top = self.geometry(*mask.size)
        crop_height, crop_width = self.crop
        x_scale = mask.width / width
        y_scale = mask.height / height
        box = (left * x_scale, top * y_scale, (left + crop_width) * x_scale, (top + crop_height) * y_scale)
        # Straight from the full size: a thin line would not survive a first resize.
        grid_rows, grid_columns = grid
        return np.asarray(mask.crop(box).resize((grid_columns, grid_rows), Image.Resampling.BOX))

    def _resized_size(self, width: int, height: int) -> tuple[int, int]:
        """Returns the width and height after resizing, rounded as the encoders' libraries round them."""
        target_height, target_width = self.resize
        if self.fit == "squash":
            return target_width, target_height
        if self.fit == "shortest" and target_height == target_width:
            shortest_side = min(width, height)
            return int(target_width * width / shortest_side), int(target_height * height / shortest_side)
        ratios = (width / target_width, height / target_height)
        ratio = min(ratios) if self.fit == "shortest" else max(ratios)
        return max(round(width / ratio), 1), max(round(height / ratio), 1)

    def _crop_start(self, margin: int) -> int:
        """Returns where the crop starts on a side that is `margin` pixels longer than the crop."""
        if margin < 0:
            padding = -margin // 2
            return -padding
        return margin // 2 if self.round_crop_down else round(margin / 2)

    def _resize_and_crop(self, image: Image.Image, geometry: Geometry) -> Image.Image:
        """Returns the image at the size `crop`, padded with `fill` where it falls short."""
        width, height, left, top = geometry
        resample = Image.Resampling[self.interpolation.upper()]
        crop_height, crop_width = self.crop
        if width * height > _MAX_RESIZED_PIXELS and min(left, top) >= 0:
            # A one-pixel strip would be blown up to gigabytes, only for the crop to drop nearly all of it.
            x_scale = image.width / width
            y_scale = image.height / height
            right = min((left + crop_width) * x_scale, image.width)
            bottom = min((top + crop_height) * y_scale, image.height)
            return image.resize((crop_width, crop_height), resample, (left * x_scale, top * y_scale, right, bottom))
        resized = image.resize((width, height), resample)
        if resized.size == (crop_width, crop_height):
            return resized
        canvas = Image.new("RGB", (crop_width, crop_height), self.fill)
        canvas.paste(resized, (-left, -top))
        return canvas


def _window(length: int, size: int, centre: float) -> np.ndarray:
    """Returns `size` indices into a side of `length` pixels, around `centre`, which is a share of that length.

    A side that is too short is mirrored outwards, since enlarging it would look like blur.
    """
    if length < size:
        shortfall = size - length
        return np.pad(np.arange(length), (shortfall // 2, (shortfall + 1) // 2), mode="symmetric")
    start = round(centre * length - size / 2)
    return np.arange(size) + min(max(start, 0), length - size)
