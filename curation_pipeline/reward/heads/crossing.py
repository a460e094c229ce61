"""Crossed features: the products of an image's strongest features with its prompt's.

With them a linear model can value a look differently under different prompts, and trust the cosine between image and
prompt more for some sorts of image than for others. There are three *blocks* of features: the image's, the prompt's
text, and the cosines, one for each encoder that reads text.
"""

import torch
import torch.nn.functional as F

from curation_pipeline.reward.arrays.pca import principal_axes

_IMAGE_AXES = 32
_TEXT_AXES = 16
CROSSED_WIDTH = _IMAGE_AXES * (_TEXT_AXES + 1)  # the prompt's side has one more axis, for the cosine
_COSINE_SHARE = 0.3  # of the variance on the prompt's side
_MAX_FITTED_ITEMS = 1024


class Crossing(torch.nn.Module):
    """The outer product of an image's principal components with those of its prompt and of their cosine.

    It takes the three blocks of features centred, but not scaled, since fine-tuning changes the cosine's scale.
    """

    image_axes: torch.Tensor
    text_axes: torch.Tensor
    cosine_axis: torch.Tensor

    def __init__(self, image_width: int, text_width: int, cosine_count: int) -> None:
        super().__init__()
        self.register_buffer("image_axes", torch.zeros(image_width, _IMAGE_AXES))
        self.register_buffer("text_axes", torch.zeros(text_width, _TEXT_AXES))
        self.register_buffer("cosine_axis", torch.zeros(cosine_count, 1))

    def forward(self, image: torch.Tensor, text: torch.Tensor, cosines: torch.Tensor) -> torch.Tensor:
        """Returns [..., CROSSED_WIDTH], with a squared length of about one, from each block [..., its width]."""
        prompt_side = torch.cat([text @ self.text_axes, cosines @ self.cosine_axis], dim=-1)
        image_side = image @ self.image_axes
        return (image_side[..., None] * prompt_side[..., None, :]).flatten(-2)

    def fit(self, blocks: list[torch.Tensor], scales: list[torch.Tensor]) -> None:
        """Finds the axes, given the image's, the text's and the cosines' block [n, width] and their scales [width].

        The blocks are centred, and the scales are the factors that standardise them, which are folded into the stored
        axes. The image's components then have a total variance of 1, and the text's and the cosines' have 1 together.
        """
        buffers = (self.image_axes, self.text_axes, self.cosine_axis)
        shares = (1.0, 1 - _COSINE_SHARE, _COSINE_SHARE)
        for buffer, values, scale, share in zip(buffers, blocks, scales, shares, strict=True):
            standardised = values[:_MAX_FITTED_ITEMS] * scale
            axes = principal_axes(standardised, buffer.shape[1])
            variance = (standardised @ axes).square().sum(1).mean().clamp(min=1e-12)
            scaled_axes = scale[:, None] * axes * (share / variance).sqrt()
            missing_axes = buffer.shape[1] - axes.shape[1]
            buffer.copy_(F.pad(scaled_axes, (0, missing_axes)))
