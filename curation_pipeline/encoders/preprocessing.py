"""One description of an encoder's resize and crop, so that images and masks go through the same geometry."""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

_MAX_RESIZED_PIXELS = 1 << 24


class Geometry(NamedTuple):
    """The size after resizing, and the crop's corner in it. A negative corner means padding."""

    width: int
    height: int
    left: int
    top: int


class Preprocessing(BaseModel):
    """Sizes are (height, width). `fit` says which side meets `resize`; `squash` stretches both."""

    model_config = ConfigDict(frozen=True)

    resize: tuple[int, int]
    crop: tuple[int, int]
    fit: Literal["shortest", "longest", "squash"]
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    fill: tuple[int, int, int] = (0, 0, 0)
    round_crop_down: bool = False  # transformers floors an odd margin; torchvision rounds it

    def geometry(self, width: int, height: int) -> Geometry:
        target_height, target_width = self.resize
        if self.fit == "squash":
            width, height = target_width, target_height
        elif self.fit == "shortest" and target_height == target_width:
            short = min(width, height)
            width, height = int(target_width * width / short), int(target_height * height / short)
        else:
            ratio = (min if self.fit == "shortest" else max)(width / target_width, height / target_height)
            width, height = max(round(width / ratio), 1), max(round(height / ratio), 1)
        return Geometry(width, height, self._corner(width - self.crop[1]), self._corner(height - self.crop[0]))

    def pixels(self, image: Image.Image, full_size: tuple[int, int] | None = None) -> np.ndarray:
        """uint8 [height, width, 3] from an RGB image. `full_size` is given if it was decoded at a reduced one."""
        return np.asarray(self._fit(image, self.geometry(*(full_size or image.size))))

    def pool_mask(self, mask: Image.Image, grid: tuple[int, int]) -> np.ndarray:
        """The share of each patch that a mask (mode F, 0 to 1, the size of its image) covers: float32 `grid`."""
        width, height, left, top = self.geometry(*mask.size)
        x_scale, y_scale = mask.width / width, mask.height / height
        box = (left * x_scale, top * y_scale, (left + self.crop[1]) * x_scale, (top + self.crop[0]) * y_scale)
        # Straight from the full size: a thin line would not survive a first resize.
        return np.asarray(mask.crop(box).resize(grid[::-1], Image.Resampling.BOX))

    def _corner(self, margin: int) -> int:
        if margin < 0:
            return -(-margin // 2)
        return margin // 2 if self.round_crop_down else round(margin / 2)

    def _fit(self, image: Image.Image, geometry: Geometry) -> Image.Image:
        width, height, left, top = geometry
        resample = Image.Resampling[self.interpolation.upper()]
        crop_height, crop_width = self.crop
        if width * height > _MAX_RESIZED_PIXELS and min(left, top) >= 0:
            # A one-pixel strip would be blown up to gigabytes, only for the crop to drop nearly all of it.
            x, y = image.width / width, image.height / height
            box = (
                left * x,
                top * y,
                min((left + crop_width) * x, image.width),
                min((top + crop_height) * y, image.height),
            )
            return image.resize((crop_width, crop_height), resample, box)
        resized = image.resize((width, height), resample)
        if resized.size == (crop_width, crop_height):
            return resized
        canvas = Image.new("RGB", (crop_width, crop_height), self.fill)
        canvas.paste(resized, (-left, -top))
        return canvas
