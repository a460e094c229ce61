"""Pillow's resizing in torch, for batches of images of different sizes on a GPU.

Pillow filters across and then down, and rounds to 8 bits after each pass. A pass is linear, so here it is a product
with a matrix of filter weights. Images of about one size are padded to the same size and multiplied together.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from curation_pipeline.core.parallel import batched
from curation_pipeline.encoders.preprocessing import Preprocessing

_MAX_PIXELS_PER_PRODUCT = 1 << 26
_SIZE_STEP = 256  # images whose sides round up to the same multiples of this are resized together
_PADDING_STEP = 8  # half-precision products are quickest on sides that are multiples of this


def resize_and_crop_batch(images: Sequence[torch.Tensor], preprocessing: Preprocessing) -> torch.Tensor:
    """Resizes and crops images on their device, to within rounding of what Pillow gives.

    Args:
        images: uint8 [3, height, width], each of any size.
        preprocessing: The encoder's resize and crop, with a bicubic or bilinear filter.

    Returns:
        uint8 [n, 3, *preprocessing.crop], in the order of `images`.
    """
    device = images[0].device
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    result = torch.empty(len(images), 3, *preprocessing.crop, dtype=torch.uint8, device=device)
    fill = torch.tensor(preprocessing.fill, dtype=dtype, device=device).view(3, 1, 1)

    rows_by_size = defaultdict(list)
    for row, image in enumerate(images):
        _, height, width = image.shape
        rows_by_size[_round_up(height, _SIZE_STEP), _round_up(width, _SIZE_STEP)].append(row)
    for (height, width), similar_rows in rows_by_size.items():
        images_per_product = max(_MAX_PIXELS_PER_PRODUCT // (height * width), 1)
        for rows in batched(similar_rows, images_per_product):
            result[rows] = _resize_together([images[row] for row in rows], preprocessing, fill)
    return result


def _resize_together(images: Sequence[torch.Tensor], preprocessing: Preprocessing, fill: torch.Tensor) -> torch.Tensor:
    """Returns uint8 [n, 3, *crop] from images of similar sizes.

    `fill` [3, 1, 1] is the colour, from 0 to 255, of what a crop takes from outside its image. Its dtype and device
    are those to compute in.
    """
    sizes = [(image.shape[2], image.shape[1]) for image in images]
    padded_width = _round_up(max(width for width, _ in sizes), _PADDING_STEP)
    padded_height = _round_up(max(height for _, height in sizes), _PADDING_STEP)
    padded = torch.zeros(len(images), 3, padded_height, padded_width, dtype=fill.dtype, device=fill.device)
    for index, (width, height) in enumerate(sizes):
        padded[index, :, :height, :width] = images[index]

    spans_across = []
    spans_down = []
    for width, height in sizes:
        geometry = preprocessing.geometry(width, height)
        spans_across.append((width, geometry.width, geometry.left))
        spans_down.append((height, geometry.height, geometry.top))
    crop_height, crop_width = preprocessing.crop
    across = _filter_weights(spans_across, padded_width, crop_width, preprocessing.interpolation, like=padded)
    down = _filter_weights(spans_down, padded_height, crop_height, preprocessing.interpolation, like=padded)

    narrowed = (padded.flatten(1, 2) @ across.mT).round_().clamp_(0, 255).unflatten(1, (3, padded_height))
    resized = (down[:, None] @ narrowed).round_().clamp_(0, 255)
    is_inside_image = down.any(2)[:, None, :, None] & across.any(2)[:, None, None, :]
    return resized.where(is_inside_image, fill).to(torch.uint8)


def _filter_weights(
    spans: Sequence[tuple[int, int, int]], padded_length: int, crop_length: int, interpolation: str, like: torch.Tensor
) -> torch.Tensor:
    """Returns the matrices that resize and crop images along one axis.

    Args:
        spans: For each image: its length along the axis, its length after resizing, and where the crop then starts.
        padded_length: The length to which all the images are padded.
        crop_length: The length of the result.
        interpolation: "bilinear" or "bicubic".
        like: A tensor with the wanted type and device.

    Returns:
        [n, crop_length, padded_length]: the weight of each source pixel in each pixel of the result. A row sums to 1,
        or is all zeros where the crop reaches outside the image.
    """
    distinct_spans, span_of_image = np.unique(np.array(spans, np.float32), axis=0, return_inverse=True)
    length, resized_length, crop_start = torch.from_numpy(distinct_spans).to(like.device).T[..., None, None]
    source_centres = torch.arange(padded_length, device=like.device) + 0.5
    target_centres = torch.arange(crop_length, device=like.device)[:, None] + 0.5 + crop_start

    scale = length / resized_length
    filter_width = scale.clamp(min=1)  # reducing widens the filter, against aliasing
    distance = ((source_centres - target_centres * scale) / filter_width).abs_()
    weights = (1 - distance).clamp_(min=0) if interpolation == "bilinear" else _bicubic_kernel(distance)
    weights *= (source_centres < length) & (target_centres > 0) & (target_centres < resized_length)
    weights = weights / weights.sum(2, keepdim=True).clamp(min=1e-9)
    return weights.to(like.dtype)[torch.from_numpy(span_of_image).to(like.device)]


def _bicubic_kernel(distance: torch.Tensor) -> torch.Tensor:
    """Keys' cubic convolution kernel with a = -0.5, as in Pillow. It is zero from a distance of 2 on."""
    x = distance.clamp(max=2)
    return torch.where(distance < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


def _round_up(value: int, step: int) -> int:
    return math.ceil(value / step) * step
