"""Products of an image's strongest features with its prompt's.

With them a linear head can value a look differently under different prompts, and trust the cosine more for some sorts
of image than for others.
"""

import torch
import torch.nn.functional as F

from curation_pipeline.reward.arrays.pca import principal_axes

_IMAGE_AXES, _TEXT_AXES = 32, 16
CROSSED_WIDTH = _IMAGE_AXES * (_TEXT_AXES + 1)
_COSINE_SHARE = 0.3  # of the prompt's side, in variance
_MOST_FITTED_ON = 1024


class Crossing(torch.nn.Module):
    """It takes the blocks centred, but not scaled, since fine-tuning changes the cosine's scale."""

    image_axes: torch.Tensor
    text_axes: torch.Tensor
    cosine_axis: torch.Tensor

    def __init__(self, image: int, text: int, cosines: int) -> None:
        """From the widths of those blocks."""
        super().__init__()
        self.register_buffer("image_axes", torch.zeros(image, _IMAGE_AXES))
        self.register_buffer("text_axes", torch.zeros(text, _TEXT_AXES))
        self.register_buffer("cosine_axis", torch.zeros(cosines, 1))

    def forward(self, image: torch.Tensor, text: torch.Tensor, cosines: torch.Tensor) -> torch.Tensor:
        """[..., CROSSED_WIDTH], with a squared length of about one."""
        prompt = torch.cat([text @ self.text_axes, cosines @ self.cosine_axis], dim=-1)
        return ((image @ self.image_axes)[..., None] * prompt[..., None, :]).flatten(-2)

    def fit(self, blocks: list[torch.Tensor], scales: list[torch.Tensor]) -> None:
        """From [n, width] of each block, and the scales that standardise them."""
        shares = 1.0, 1 - _COSINE_SHARE, _COSINE_SHARE
        for axes, values, scale, share in zip(self.buffers(), blocks, scales, shares, strict=True):
            standard = values[:_MOST_FITTED_ON] * scale
            found = principal_axes(standard, axes.shape[1])
            length = (standard @ found).square().sum(1).mean().clamp(min=1e-12)
            axes.copy_(F.pad(scale[:, None] * found * (share / length).sqrt(), (0, axes.shape[1] - found.shape[1])))
