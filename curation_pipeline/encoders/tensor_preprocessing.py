"""Pixels as a trainer has them: float tensors, through which gradients flow. Exported rewards carry this file."""

import torch
import torch.nn.functional as F

from curation_pipeline.core.errors import InputError
from curation_pipeline.encoders.geometry import Framing

# A VAE overshoots 0..1 a little in places. An image is on another scale if this share of it is far outside.
_FAR_BELOW, _FAR_ABOVE, _MOST_OUTSIDE = -0.2, 2.0, 0.02


def check_pixels(pixels: torch.Tensor) -> None:
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.is_floating_point():
        raise InputError(f"pixels must be float [n, 3, h, w] in 0..1, not {pixels.dtype} {list(pixels.shape)}.")
    outside = torch.stack([pixels > _FAR_ABOVE, pixels < _FAR_BELOW]).flatten(2)
    above, below = (outside.sum(2) > _MOST_OUTSIDE * outside.shape[2]).any(1).tolist()
    if above or below:
        span = f"run from {float(pixels.detach().min()):.3g} to {float(pixels.detach().max()):.3g}"
        advice = "If they are in -1..1, pass (pixels + 1) / 2" if below else "If they are in 0..255, pass pixels / 255"
        raise InputError(f"pixels must be in 0..1, but these {span}. {advice}.")


def resize_and_crop(pixels: torch.Tensor, preprocessing: Framing) -> torch.Tensor:
    """`Framing.pixels` in torch. Like PIL, it resizes across and then down, rounding to 8 bits after each."""
    width, height, left, top = preprocessing.geometry(pixels.shape[3], pixels.shape[2])
    mode = "bilinear" if preprocessing.interpolation == "bilinear" else "bicubic"
    for size in ((pixels.shape[2], width), (height, width)):
        if size != pixels.shape[2:]:
            pixels = F.interpolate(pixels, size, mode=mode, antialias=True)
            pixels = pixels + ((pixels.clamp(0, 1) * 255).round() / 255 - pixels).detach()
    fill = pixels.new_tensor(preprocessing.fill).view(3, 1, 1) / 255
    margins = (-left, preprocessing.crop[1] + left - width, -top, preprocessing.crop[0] + top - height)
    return F.pad(pixels - fill, margins) + fill


def to_sheets(pixels: torch.Tensor, preprocessing: Framing) -> torch.Tensor:
    """`Framing.sheet` in torch."""
    crops = [
        pixels.index_select(2, torch.as_tensor(rows, device=pixels.device)).index_select(
            3, torch.as_tensor(columns, device=pixels.device)
        )
        for rows, columns in preprocessing.detail_crops(pixels.shape[3], pixels.shape[2])
    ]
    return torch.cat([resize_and_crop(pixels, preprocessing), *crops], dim=2)
