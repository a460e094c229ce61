"""What a head sees: the encoder's views, and the prompt's, side by side and standardised."""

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

IMAGE, IMPORTED, PRODUCT, COSINE = "image", "imported", "product", "cosine"  # with TEXT, the blocks of a feature vector
CROSSED = "crossed"  # one more, for an encoder that reads phrases
PRIORS = (IMPORTED, COSINE)  # scores in their own right: a head starts as their sum
_POOLED_SHARE = 0.2  # of the image block's variance


class FeatureLayout(NamedTuple):
    views: tuple[str, ...]
    blocks: dict[str, slice]
    width: int
    slots: int  # for each image

    @classmethod
    def of(cls, encoder: EncoderInfo, head: str, prompts: bool, imported: bool) -> "FeatureLayout":
        if head == REGIONS:
            return cls((PATCHES,), {IMAGE: slice(0, encoder.patch_dim)}, encoder.patch_dim, int(np.prod(encoder.grid)))
        widths: Counter[str] = Counter()
        for view, width in encoder.image_views.items():
            widths[_block_of(view)] += width
        widths.update({IMPORTED: 1} if imported else {})
        if texts := encoder.text_views if prompts and head == SCORE else {}:
            widths.update(dict.fromkeys((TEXT, PRODUCT), sum(texts.values())))
            widths.update(({CROSSED: CROSSED_WIDTH} if encoder.reads_phrases else {}) | {COSINE: len(texts)})
        ends = np.cumsum(list(widths.values())).tolist()
        blocks = {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}
        return cls((*encoder.image_views, *texts), blocks, ends[-1], 1)

    @classmethod
    def of_images(cls, encoder: EncoderInfo) -> "FeatureLayout":
        """The whole image's views alone, which are cached for every image."""
        return cls.of(encoder, SCORE, prompts=False, imported=False)

    @property
    def image_blocks(self) -> list[str]:
        """They come first: for each encoder, that of the whole image, and any of its detail."""
        return [name for name in self.blocks if name not in (*PRIORS, TEXT, PRODUCT, CROSSED)]

    @property
    def text_views(self) -> list[str]:
        return [view for view in self.views if split_encoder_suffix(view)[0] == TEXT]


def _block_of(view: str) -> str:
    name, member = split_encoder_suffix(view)
    return view if name == DETAIL else with_encoder_suffix(IMAGE, member)


class FeatureMap(torch.nn.Module):
    """Each block has a mean of zero and a squared length of about one. The cosine keeps the encoder's own scale.

    A missing prompt, given as a zero vector, leaves the prompt's blocks at zero: the image alone then counts.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, encoder: EncoderInfo, head: str, prompts: bool, imported: ImportedHead | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.layout = FeatureLayout.of(encoder, head, prompts, imported is not None)
        self.imported = imported
        self.register_buffer("mean", torch.zeros(self.layout.width))
        self.register_buffer("scale", torch.ones(self.layout.width))
        crosses = CROSSED in self.layout.blocks
        self.crossing = Crossing(*map(len, self._crossed_parts(self.mean))) if crosses else None

    @property
    def uses_prompts(self) -> bool:
        return TEXT in self.layout.blocks

    def forward(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n, slots, width]: the standardised features, from the views by name."""
        features = self._joined(views).sub_(self.mean)
        if self.crossing:
            block, crossed = self.layout.blocks[CROSSED], self.crossing(*self._crossed_parts(features))
            features = features + F.pad(crossed, (block.start, self.layout.width - block.stop))
        features = features.mul_(self.scale)
        if self.uses_prompts:
            features[..., self.layout.blocks[TEXT].start :].masked_fill_(~self._prompted(views)[:, None, None], 0)
        return features

    def fit(self, views: Mapping[str, torch.Tensor]) -> None:
        features, members = self._joined(views).flatten(0, 1), self.encoder.members
        for name, block in self.layout.blocks.items():
            values = features[self._prompted(views), block] if name in (TEXT, PRODUCT, COSINE) else features[:, block]
            if not len(values):
                continue
            self.mean[block] = values.mean(0)
            plain, member = split_encoder_suffix(name)
            if name == COSINE:
                scales = torch.tensor([own.logit_scale or 1.0 for own in members if own.has_text])
                self.scale[block] = scales / len(scales)  # a head starts as their mean
            elif name in (IMPORTED, CROSSED):
                continue
            elif plain == IMAGE and POOLED in views:
                pooled, mid = values.split([members[member].pooled_dim, members[member].mid_dim], dim=1)
                self.scale[block] = torch.cat([_scale(pooled, _POOLED_SHARE), _scale(mid, 1 - _POOLED_SHARE)])
            else:
                self.scale[block] = _scale(values, 1.0)
        if self.crossing and (prompted := self._prompted(views)).any():
            parts = self._crossed_parts(features[prompted] - self.mean)
            self.crossing.fit(parts, self._crossed_parts(self.scale))
            self.mean[self.layout.blocks[CROSSED]] = self.crossing(*parts).mean(0)

    def fitted(self) -> dict[str, torch.Tensor]:
        """What `fit` sets, by name."""
        return {"mean": self.mean, "scale": self.scale} | dict(self.crossing.named_buffers() if self.crossing else ())

    def _crossed_parts(self, features: torch.Tensor) -> list[torch.Tensor]:
        return [features[..., self.layout.blocks[name]] for name in (IMAGE, TEXT, COSINE)]

    def _prompted(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return views[self.layout.text_views[0]].any(1)

    def _joined(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        if PATCHES in self.layout.views:
            return views[PATCHES].flatten(1, 2).to(torch.float32, copy=True)
        parts = {
            view: F.normalize(own, dim=1) if split_encoder_suffix(view)[0] in (POOLED, TEXT) else own
            for view in self.layout.views
            for own in [views[view].float()]
        }
        texts = {view: parts.pop(view) for view in self.layout.text_views}
        products = [
            parts[with_encoder_suffix(POOLED, split_encoder_suffix(view)[1])] * text for view, text in texts.items()
        ]
        imported = [self.imported(parts[POOLED])] if self.imported else []
        cosines = [product.sum(1, keepdim=True) for product in products]
        room = [cosines[0].new_zeros(cosines[0].shape[0], CROSSED_WIDTH)] if self.crossing else []
        return torch.cat([*parts.values(), *imported, *texts.values(), *products, *room, *cosines], dim=1)[:, None]


def _scale(values: torch.Tensor, share: float) -> torch.Tensor:
    variance = values.var(0, correction=0)
    if variance.mean() <= 1e-8 * values.square().mean():
        return torch.zeros_like(variance)  # one image or one prompt throughout: only rounding would be left
    # The floor keeps a nearly constant channel from being blown up.
    return (share / len(variance) / (variance + 0.01 * variance.mean())).sqrt()
