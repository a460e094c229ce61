"""Resizing and cropping pixels as a trainer has them: float tensors, through which gradients flow.

Exported rewards carry this file, so it runs on Python 3.10 and imports only other files that they carry.
"""

import torch
import torch.nn.functional as F

from curation_pipeline.encoders.geometry import Framing
from curation_pipeline.errors import InputError

# A VAE overshoots 0..1 a little in places. An image is on another scale only if much of it is far outside.
_FAR_BELOW = -0.2
_FAR_ABOVE = 2.0
_MAX_SHARE_FAR_OUTSIDE = 0.02


def check_pixels(pixels: torch.Tensor) -> None:
    """Raises an InputError that says what to pass, unless `pixels` are float [n, 3, height, width] in about 0..1."""
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.is_floating_point():
        raise InputError(f"pixels must be float [n, 3, h, w] in 0..1, not {pixels.dtype} {list(pixels.shape)}.")
    is_far_outside = torch.stack([pixels > _FAR_ABOVE, pixels < _FAR_BELOW]).flatten(2)  # [2, n, values]
    values_per_image = is_far_outside.shape[2]
    is_off_scale = is_far_outside.sum(2) > _MAX_SHARE_FAR_OUTSIDE * values_per_image
    too_high, too_low = is_off_scale.any(1).tolist()
    if not (too_high or too_low):
        return
    lowest = float(pixels.detach().min())
    highest = float(pixels.detach().max())
    advice = "If they are in -1..1, pass (pixels + 1) / 2" if too_low else "If they are in 0..255, pass pixels / 255"
    raise InputError(f"pixels must be in 0..1, but these run from {lowest:.3g} to {highest:.3g}. {advice}.")


def to_sheets(pixels: torch.Tensor, preprocessing: Framing) -> torch.Tensor:
    """Returns the encoder's input: each image resized and cropped, with any crops of detail stacked below it.

    Such a stack is a *sheet*. A crop of detail has the model's input size, and is cut from the image without resizing.
    It takes float [n, 3, height, width] in 0..1, and gives [n, 3, (1 + crops) * crop's height, crop's width].
    """
    _, _, height, width = pixels.shape
    crops = []
    for rows, columns in preprocessing.detail_crops(width, height):
        band = pixels.index_select(2, torch.as_tensor(rows, device=pixels.device))
        crops.append(band.index_select(3, torch.as_tensor(columns, device=pixels.device)))
    return torch.cat([resize_and_crop(pixels, preprocessing), *crops], dim=2)


def resize_and_crop(pixels: torch.Tensor, preprocessing: Framing) -> torch.Tensor:
    """Takes float pixels [n, 3, height, width] in 0..1, and returns them resized and cropped to the model's size.

    Like Pillow, it resizes across and then down, and rounds to 8 bits after each pass. Bicubic stands in for every
    filter other than bilinear.
    """
    _, _, height, width = pixels.shape
    resized_width, resized_height, left, top = preprocessing.geometry(width, height)
    mode = "bilinear" if preprocessing.interpolation == "bilinear" else "bicubic"
    for size in ((height, resized_width), (resized_height, resized_width)):
        if size != pixels.shape[2:]:
            pixels = _round_to_8_bits(F.interpolate(pixels, size, mode=mode, antialias=True))

    # A negative margin crops, and a positive one pads with zeros, which the shift by `fill` turns into that colour.
    crop_height, crop_width = preprocessing.crop
    margins = (-left, crop_width + left - resized_width, -top, crop_height + top - resized_height)
    fill = pixels.new_tensor(preprocessing.fill).view(3, 1, 1) / 255
    return F.pad(pixels - fill, margins) + fill


def _round_to_8_bits(pixels: torch.Tensor) -> torch.Tensor:
    """Rounds and clamps the values, while gradients pass as if it had not: a straight-through estimator."""
    rounded = (pixels.clamp(0, 1) * 255).round() / 255
    return pixels + (rounded - pixels).detach()
