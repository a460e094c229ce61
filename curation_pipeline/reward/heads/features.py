"""What a head sees: the encoder's vectors for an image and its prompt, side by side and standardised.

A *head* is the small model that is trained on those features. A *view* is one of the vectors: the encoder's usual
*pooled* one, that of its middle layers, that of *detail* (crops at the image's own resolution), or one for each patch.
A second encoder's views and blocks end in "_2". Features come in *blocks*:

image      the whole image's views. Each further encoder, and each encoder's detail, has a block of its own
imported   the score of a head that was trained elsewhere
text       the prompt's vector
product    that times the image's pooled vector, element by element
crossed    the products of the image's and the prompt's strongest features, if prompts are also read phrase by phrase
cosine     the cosine between image and prompt, for each encoder that reads text
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.encoders.info import (
    DETAIL,
    PATCHES,
    POOLED,
    TEXT,
    EncoderInfo,
    split_encoder_suffix,
    with_encoder_suffix,
)
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.reward.heads.crossing import CROSSED_WIDTH, Crossing
from curation_pipeline.reward.heads.imported import ImportedHead

Views = Mapping[str, torch.Tensor]
"""The encoder's vectors [n, ...] for some images and their prompts, by the name of the view."""

IMAGE = "image"
IMPORTED = "imported"
PRODUCT = "product"
CROSSED = "crossed"
COSINE = "cosine"
PRIORS = (IMPORTED, COSINE)  # blocks that are scores in their own right: a head starts as their sum
_POOLED_SHARE = 0.2  # of an image block's variance. The middle layers have the rest
_VARIANCE_FLOOR = 0.01  # times a block's mean variance. It keeps a nearly constant channel from being blown up


class FeatureLayout(NamedTuple):
    """Which views a head reads, and where each block lies among its features.

    Attributes:
        views: The names of the views.
        blocks: Each block's columns, by its name, in their order.
        width: The number of features.
        slots: How many feature vectors an image has: one, or for a head that marks regions one for each patch.
    """

    views: tuple[str, ...]
    blocks: dict[str, slice]
    width: int
    slots: int

    @classmethod
    def of(cls, encoder: EncoderInfo, head: str, prompts: bool, imported: bool) -> "FeatureLayout":
        """Returns the layout for a `head` that predicts a score, classes or regions. Only a score reads prompts."""
        if head == REGIONS:
            grid_rows, grid_columns = encoder.grid
            return cls((PATCHES,), {IMAGE: slice(0, encoder.patch_dim)}, encoder.patch_dim, grid_rows * grid_columns)

        widths: Counter[str] = Counter()
        for view, width in encoder.image_views.items():
            widths[_block_of(view)] += width
        if imported:
            widths[IMPORTED] = 1
        text_views = encoder.text_views if prompts and head == SCORE else {}
        if text_views:
            widths[TEXT] = widths[PRODUCT] = sum(text_views.values())
            if encoder.reads_phrases:
                widths[CROSSED] = CROSSED_WIDTH
            widths[COSINE] = len(text_views)

        blocks = {}
        end = 0
        for name, width in widths.items():
            blocks[name] = slice(end, end + width)
            end += width
        return cls((*encoder.image_views, *text_views), blocks, width=end, slots=1)

    @classmethod
    def of_images(cls, encoder: EncoderInfo) -> "FeatureLayout":
        """Returns the layout of the whole image's views alone, which are cached for every image."""
        return cls.of(encoder, SCORE, prompts=False, imported=False)

    @property
    def image_blocks(self) -> list[str]:
        """The blocks that describe the image alone. They come first: each encoder's whole image, and its detail."""
        return [name for name in self.blocks if name not in (*PRIORS, TEXT, PRODUCT, CROSSED)]

    @property
    def text_views(self) -> list[str]:
        """The views that are of the prompt: one for each encoder that reads text."""
        return [view for view in self.views if split_encoder_suffix(view)[0] == TEXT]


def _block_of(image_view: str) -> str:
    """Returns the block that a view of the image goes into, such as "image_2" for "mid_2". Detail has its own."""
    name, encoder_number = split_encoder_suffix(image_view)
    return image_view if name == DETAIL else with_encoder_suffix(IMAGE, encoder_number)


class FeatureMap(torch.nn.Module):
    """Turns views into features in which each block has a mean of zero and a squared length of about one.

    The cosine keeps the encoder's own scale, and so does an imported score. A missing prompt, given as a zero vector,
    leaves the prompt's blocks at zero: the image alone then counts.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, encoder: EncoderInfo, head: str, prompts: bool, imported: ImportedHead | None = None) -> None:
        """`head` is what is predicted: a score, classes or regions. Nothing is standardised until `fit` is called."""
        super().__init__()
        self.encoder = encoder
        self.layout = FeatureLayout.of(encoder, head, prompts, imported is not None)
        self.imported = imported
        self.register_buffer("mean", torch.zeros(self.layout.width))
        self.register_buffer("scale", torch.ones(self.layout.width))
        self.crossing: Crossing | None = None
        if CROSSED in self.layout.blocks:
            self.crossing = Crossing(*(len(block) for block in self._blocks_to_cross(self.mean)))

    @property
    def uses_prompts(self) -> bool:
        """Whether any feature depends on the prompt."""
        return TEXT in self.layout.blocks

    def forward(self, views: Views) -> torch.Tensor:
        """Returns the standardised features [n, slots, width]."""
        return self._standardise(self._raw_features(views), views)

    def fit(self, views: Views) -> torch.Tensor:
        """Sets each feature's mean and scale, and the axes of the crossed features, from a sample's views.

        Returns that sample's standardised features [n, slots, width].
        """
        raw_features = self._raw_features(views)
        features = raw_features.flatten(0, 1)
        for name, block in self.layout.blocks.items():
            is_of_prompt = name in (TEXT, PRODUCT, COSINE)
            values = features[self._has_prompt(views), block] if is_of_prompt else features[:, block]
            if not len(values):
                continue
            self.mean[block] = values.mean(0)
            if name not in (IMPORTED, CROSSED):
                self.scale[block] = self._scale_of_block(name, values)

        if self.crossing and self._has_prompt(views).any():
            centred_blocks = self._blocks_to_cross(features[self._has_prompt(views)] - self.mean)
            self.crossing.fit(centred_blocks, self._blocks_to_cross(self.scale))
            self.mean[self.layout.blocks[CROSSED]] = self.crossing(*centred_blocks).mean(0)
        return self._standardise(raw_features, views)

    def fitted(self) -> dict[str, torch.Tensor]:
        """Returns the tensors that `fit` sets, by name. They are the module's own, and not copies."""
        tensors = {"mean": self.mean, "scale": self.scale}
        if self.crossing:
            tensors.update(self.crossing.named_buffers())
        return tensors

    def _standardise(self, raw_features: torch.Tensor, views: Views) -> torch.Tensor:
        """Returns the features [n, slots, width] from the result of `_raw_features`, which it overwrites."""
        features = raw_features.sub_(self.mean)
        if self.crossing:
            block = self.layout.blocks[CROSSED]
            crossed = self.crossing(*self._blocks_to_cross(features))
            features = features + F.pad(crossed, (block.start, self.layout.width - block.stop))
        features = features.mul_(self.scale)
        if self.uses_prompts:
            prompt_features = features[..., self.layout.blocks[TEXT].start :]
            prompt_features.masked_fill_(~self._has_prompt(views)[:, None, None], 0)
        return features

    def _scale_of_block(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """Returns the factor on each of a block's features, given their `values` [n, block's width]."""
        encoders = self.encoder.members
        if name == COSINE:
            logit_scales = torch.tensor([encoder.logit_scale or 1.0 for encoder in encoders if encoder.has_text])
            return logit_scales / len(logit_scales)  # a head starts as the mean of the encoders' logits
        plain_name, encoder_number = split_encoder_suffix(name)
        if plain_name == IMAGE and POOLED in self.layout.views:
            encoder = encoders[encoder_number]
            pooled, mid = values.split([encoder.pooled_dim, encoder.mid_dim], dim=1)
            return torch.cat([_scale_to_variance(pooled, _POOLED_SHARE), _scale_to_variance(mid, 1 - _POOLED_SHARE)])
        return _scale_to_variance(values, 1.0)

    def _raw_features(self, views: Views) -> torch.Tensor:
        """Returns a new tensor [n, slots, width] of all blocks before standardising, with zeros for the crossed one."""
        if PATCHES in self.layout.views:
            return views[PATCHES].flatten(1, 2).to(torch.float32, copy=True)

        images = {}
        texts = {}
        for view in self.layout.views:
            vectors = views[view].float()
            name = split_encoder_suffix(view)[0]
            if name == TEXT:
                texts[view] = F.normalize(vectors, dim=1)
            else:
                images[view] = F.normalize(vectors, dim=1) if name == POOLED else vectors

        products = []
        for view, text in texts.items():
            encoder_number = split_encoder_suffix(view)[1]
            products.append(images[with_encoder_suffix(POOLED, encoder_number)] * text)
        imported = [self.imported(images[POOLED])] if self.imported else []
        cosines = [product.sum(1, keepdim=True) for product in products]
        crossed = [cosines[0].new_zeros(cosines[0].shape[0], CROSSED_WIDTH)] if self.crossing else []
        return torch.cat([*images.values(), *imported, *texts.values(), *products, *crossed, *cosines], dim=1)[:, None]

    def _blocks_to_cross(self, features: torch.Tensor) -> list[torch.Tensor]:
        """Returns the image's, the text's and the cosine's columns of `features` [..., width]."""
        return [features[..., self.layout.blocks[name]] for name in (IMAGE, TEXT, COSINE)]

    def _has_prompt(self, views: Views) -> torch.Tensor:
        """Returns [n]: whether each image has a prompt. A missing one is a vector of zeros."""
        return views[self.layout.text_views[0]].any(1)


def _scale_to_variance(values: torch.Tensor, total_variance: float) -> torch.Tensor:
    """Returns factors [width] that give the columns of `values` [n, width] about equal parts of a total variance."""
    mean = values.mean(0)
    deviations = values.numpy() - mean.numpy()  # torch's `var` is five times slower along the first axis
    variance = torch.from_numpy(np.einsum("nw,nw->w", deviations, deviations) / len(values))
    if variance.mean() <= 1e-8 * (variance + mean.square()).mean():
        return torch.zeros_like(variance)  # one image or one prompt throughout: only rounding would be left
    return (total_variance / len(variance) / (variance + _VARIANCE_FLOOR * variance.mean())).sqrt()
