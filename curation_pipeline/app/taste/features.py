"""Every embedded image in a few hundred numbers, held in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.reward.arrays.pca import principal_axes
from curation_pipeline.reward.arrays.percentiles import rank_percentiles
from curation_pipeline.reward.heads.features import FeatureMap

ReadTexts = Callable[[Sequence[str]], np.ndarray]  # to unit vectors [n, d]
_AXES, _SAMPLE, _BLOCK = 512, 2048, 1024
_STRONG_AXES_FIRST = 0.3  # few labels say most about the strong axes, so the weak ones are shrunk by this power
# Most tastes follow some of these, and a few answers show which. Each starts with no weight.
_QUALITIES = (
    ("a sharp photo", "a blurry photo"),
    ("a good photo", "a bad photo"),
    ("a beautiful image", "an ugly image"),
    ("a high quality image", "a low quality image"),
    ("a well lit photo", "a dark photo"),
)
_EACH_QUALITY, _ALL_QUALITIES = 0.2, 0.4  # their spread, where that of all the axes together is 1


@dataclass(frozen=True)
class ImageFeatures:
    ids: np.ndarray  # packed and sorted
    columns: np.ndarray  # float32 [n, width]: the principal axes, and then the qualities
    pooled: np.ndarray  # float32 [n, d], of length one
    axes: int

    @classmethod
    def read(cls, embeddings: Embeddings, ids: np.ndarray, texts: ReadTexts | None) -> Self:
        """`ids` are hashes in their order, so the first ones are a fair sample."""
        spaces = {name: embeddings.space(View(name)) for name in embeddings.info.image_views}
        positions = {name: space.require(ids) for name, space in spaces.items()}

        def views(rows: np.ndarray) -> dict[str, torch.Tensor]:
            return {name: torch.from_numpy(space.read(positions[name][rows])) for name, space in spaces.items()}

        standardise = FeatureMap(embeddings.info, SCORE, prompts=False)
        sample = views(np.arange(min(len(ids), _SAMPLE)))
        standardise.fit(sample)
        axes = principal_axes(standard := standardise(sample)[:, 0], _AXES)
        axes *= (standard @ axes).square().mean(0) ** _STRONG_AXES_FIRST
        count = axes.shape[1]
        columns = np.empty((len(ids), count + (len(_QUALITIES) + 1 if texts else 0)), np.float32)
        pooled = np.empty((len(ids), embeddings.info.pooled_dim), np.float32)
        for rows in np.array_split(np.argsort(positions[MID]), len(ids) // _BLOCK + 1):
            block = views(rows)
            # Of one length, so that an odd image neither sways the fit nor gets an extreme score.
            columns[rows, :count] = F.normalize(standardise(block)[:, 0] @ axes, dim=1).numpy()
            pooled[rows] = F.normalize(block[POOLED].float(), dim=1).numpy()
        if texts:
            good, bad = (texts(own) for own in zip(*_QUALITIES, strict=True))
            qualities = standardised(pooled @ (good - bad).T)
            columns[:, count:-1] = _EACH_QUALITY * qualities
            columns[:, -1] = _ALL_QUALITIES * standardised(qualities.sum(1))
        return cls(ids, columns, pooled, count)

    def novelty(self, labelled: np.ndarray) -> np.ndarray:
        """[n]: from 0 to 100, the percentile of each image's distance to the nearest of these rows, or of 2,048."""
        known, distance = self._leading[labelled[:_SAMPLE]], torch.empty(len(self.ids))
        for part, into in zip(self._leading.split(4096), distance.split(4096), strict=True):
            into[:] = torch.addmm(known.square().sum(1), part, known.T, alpha=-2).amin(1) + part.square().sum(1)
        distance[labelled] = 0
        return rank_percentiles(distance.numpy(), tie_share=0)

    @cached_property
    def _leading(self) -> torch.Tensor:
        return torch.from_numpy(self.columns[:, : min(self.axes, 48)].copy())


def standardised(values: np.ndarray) -> np.ndarray:
    """Along the first axis. A missing value becomes the mean."""
    return np.nan_to_num((values - np.nanmean(values, 0)) / np.nanstd(values, 0).clip(1e-6))


def positions_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each packed id is among the sorted `known` ones, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    nearest = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[nearest] == wanted, nearest, -1)
