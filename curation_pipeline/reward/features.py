"""What a head sees: the encoder's views, and the prompt's, side by side and standardised."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.encoders.info import MID, PATCHES, POOLED, TEXT, EncoderInfo
from curation_pipeline.encoders.views import Embeddings, View, prompt_id
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.reward.imported import ImportedHead
from curation_pipeline.reward.tasks import Items
from curation_pipeline.store.vectors import pack_ids

IMAGE, IMPORTED, PRODUCT, COSINE = "image", "imported", "product", "cosine"  # with TEXT, the blocks of a feature vector
PRIORS = (IMPORTED, COSINE)  # scores in their own right: a head starts as their sum
_POOLED_SHARE = 0.2  # of the image block's variance
_VALUES_IN_BLOCK = 1 << 22


class FeatureLayout(NamedTuple):
    views: tuple[str, ...]
    blocks: dict[str, slice]
    width: int
    slots: int  # for each image

    @classmethod
    def of(cls, encoder: EncoderInfo, head: str, prompts: bool, imported: bool) -> "FeatureLayout":
        if head == REGIONS:
            return cls((PATCHES,), {IMAGE: slice(0, encoder.patch_dim)}, encoder.patch_dim, int(np.prod(encoder.grid)))
        widths = {IMAGE: encoder.pooled_dim + encoder.mid_dim} | ({IMPORTED: 1} if imported else {})
        if prompts and head == SCORE:
            widths |= {TEXT: encoder.pooled_dim, PRODUCT: encoder.pooled_dim, COSINE: 1}
        ends = np.cumsum(list(widths.values())).tolist()
        blocks = {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}
        return cls((POOLED, MID, TEXT) if TEXT in blocks else (POOLED, MID), blocks, ends[-1], 1)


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

    @property
    def uses_prompts(self) -> bool:
        return TEXT in self.layout.blocks

    def forward(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n, slots, width]: the standardised features, from the views by name."""
        features = self._joined(views).sub_(self.mean).mul_(self.scale)
        if self.uses_prompts:
            features[..., self.layout.blocks[TEXT].start :].masked_fill_(~views[TEXT].any(1)[:, None, None], 0)
        return features

    def fit(self, views: Mapping[str, torch.Tensor]) -> None:
        features = self._joined(views).flatten(0, 1)
        for name, block in self.layout.blocks.items():
            values = features[:, block] if name in (IMAGE, IMPORTED) else features[views[TEXT].any(1), block]
            if not len(values):
                continue
            self.mean[block] = values.mean(0)
            if name == COSINE:
                self.scale[block] = self.encoder.logit_scale or 1.0
            elif name == IMPORTED:
                continue
            elif name == IMAGE and POOLED in views:
                pooled, mid = values.split([self.encoder.pooled_dim, self.encoder.mid_dim], dim=1)
                self.scale[block] = torch.cat([_scale(pooled, _POOLED_SHARE), _scale(mid, 1 - _POOLED_SHARE)])
            else:
                self.scale[block] = _scale(values, 1.0)

    def _joined(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        if PATCHES in self.layout.views:
            return views[PATCHES].flatten(1, 2).to(torch.float32, copy=True)
        image = F.normalize(views[POOLED].float(), dim=1)
        parts = [image, views[MID].float(), *([self.imported(image)] if self.imported else [])]
        if self.uses_prompts:
            text = F.normalize(views[TEXT].float(), dim=1)
            parts += [text, image * text, (image * text).sum(1, keepdim=True)]
        return torch.cat(parts, dim=1)[:, None]


def _scale(values: torch.Tensor, share: float) -> torch.Tensor:
    variance = values.var(0, correction=0)
    if variance.mean() <= 1e-8 * values.square().mean():
        return torch.zeros_like(variance)  # one image or one prompt throughout: only rounding would be left
    # The floor keeps a nearly constant channel from being blown up.
    return (share / len(variance) / (variance + 0.01 * variance.mean())).sqrt()


class CachedViews:
    """Reads items' views from the cache, a block at a time."""

    def __init__(self, embeddings: Embeddings, items: Items, layout: FeatureLayout) -> None:
        self._embeddings = embeddings
        self._items = items
        self._layout = layout
        self.block_size = max(_VALUES_IN_BLOCK // (layout.width * layout.slots), 1)
        self._positions: dict[View, tuple[np.ndarray, np.ndarray]] = {}

    def blocks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Positions within `indices`, in blocks of bounded memory that follow the cache's order."""
        order = np.argsort(self._located(View(self._layout.views[0]), indices), kind="stable")
        return (order[start : start + self.block_size] for start in range(0, len(order), self.block_size))

    def read(self, indices: np.ndarray, *, mirrored: bool = False) -> dict[str, torch.Tensor]:
        views = {}
        for name in self._layout.views:
            if name == TEXT:
                views[name] = self._text(self._items.prompt[indices])
            else:
                view = View(name, mirrored)
                views[name] = torch.from_numpy(self._embeddings.space(view).read(self._located(view, indices)))
        return views

    def _text(self, prompts: np.ndarray) -> torch.Tensor:
        text = np.zeros((len(prompts), self._embeddings.info.pooled_dim), np.float16)
        if (given := prompts >= 0).any():
            text[given] = self._embeddings.space(View(TEXT)).read(self._located(View(TEXT), prompts[given]))[:, :-1]
        return torch.from_numpy(text)

    def _located(self, view: View, indices: np.ndarray) -> np.ndarray:
        """[n]: where these items or prompts are in the cache. Only those that are asked for need be there."""
        if view not in self._positions:
            ids = pack_ids(map(prompt_id, self._items.prompts)) if view.name == TEXT else self._items.image_ids
            self._positions[view] = ids, self._embeddings.space(view).locate(ids)
        ids, positions = self._positions[view]
        found = positions[indices]
        return self._embeddings.space(view).require(ids[indices]) if (found < 0).any() else found
