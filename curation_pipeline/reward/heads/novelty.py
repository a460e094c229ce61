"""How unlike the training images an image is: a Gaussian process's posterior deviation, in the strongest axes.

It shows when a score rests on nothing that was labelled. It is no error bar for ordinary images.
"""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import assign_folds
from curation_pipeline.reward.arrays.pca import principal_axes
from curation_pipeline.reward.heads.features import FeatureMap

Views = Mapping[str, torch.Tensor]
MIN_NOVELTY_IMAGES = 10
WHY_NO_NOVELTY = (
    "A checkpoint must be retrained to offer novelty and cautious scores if it is from an earlier release, "
    f"is an imported head, or had under {MIN_NOVELTY_IMAGES} training images."
)
_MOST_AXES, _IMAGES_FOR_EACH_AXIS = 64, 4
_FOLDS, _FOLDS_OF_FEW, _FEW_IMAGES = 5, 15, 200
# An axis with this share of the variance is half explained. So a few odd training images make nothing familiar.
_NOISE = 0.01
_PENALISED_FROM = 95  # a percentile


class NoveltySpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    axes: int
    images: int  # that it was fitted on
    distances: tuple[float, ...] = ()  # of held-out images, at each percentile from 0 to 100
    usual_lift: float = 0.0  # the most that a training image's score usually gains from outside the axes

    def percentile(self, distances: np.ndarray) -> np.ndarray:
        return np.interp(distances, self.distances, np.linspace(0, 100, len(self.distances)))

    def excess(self, distances: torch.Tensor) -> torch.Tensor:
        """Zero for usual images. The unit is the gap between a typical image and the last usual one."""
        typical, usual = self.distances[50], self.distances[_PENALISED_FROM]
        return (distances - usual).relu() / max(usual - typical, 0.05 * usual, 1e-6)


class Novelty(torch.nn.Module):
    axes: torch.Tensor
    explained: torch.Tensor  # the share of each axis that the training images pin down

    def __init__(self, encoder: EncoderInfo, axes: int) -> None:
        super().__init__()
        self.features = FeatureMap(encoder, SCORE, prompts=False)
        self.register_buffer("axes", torch.zeros(self.features.layout.width, axes))
        self.register_buffer("explained", torch.zeros(axes))

    def forward(self, views: Views) -> torch.Tensor:
        """[n]: each image's distance from what the training images explain."""
        features = self.features(views)[:, 0]
        variance = features.square().sum(1) - (features @ self.axes).square() @ self.explained
        return variance.clamp(min=1e-12).sqrt()

    def remainder(self, views: Views) -> torch.Tensor:
        """[n, width]: the part of the image's features that lies outside the axes, before any scaling."""
        features, scale = self.features(views)[:, 0], self.features.scale
        return (features - features @ self.axes @ self.axes.T) * (scale > 0) / scale.clamp(min=1e-12)


@torch.no_grad()
def fit_novelty(
    encoder: EncoderInfo, views: Views, groups: np.ndarray, pictures: np.ndarray
) -> tuple[Novelty, NoveltySpec]:
    """Fits novelty to the `views` of distinct images, which have a number [n] for their group and for their picture.

    The percentiles come from folds that hold out whole groups if there are many, or else whole pictures. An image
    whose other versions were fitted on would seem familiar, and every new picture then novel.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    if len(sizes) >= 2 * _FOLDS and sizes.max() <= len(groups) / _FOLDS:
        units = groups
    elif len(np.unique(pictures)) > 1:
        units = pictures
    else:
        units = np.arange(len(groups))
    axes = min(len(groups) // _IMAGES_FOR_EACH_AXIS, _MOST_AXES)
    # A fit to fewer images finds all else farther away, which matters most where there are few.
    count = min(_FOLDS_OF_FEW if len(groups) < _FEW_IMAGES else _FOLDS, len(np.unique(units)))
    folds = assign_folds(units, count, 0)

    def part(kept: np.ndarray) -> Views:
        return {name: view[torch.from_numpy(kept)] for name, view in views.items()}

    held_out = torch.cat([_fit(encoder, part(folds != fold), axes)(part(folds == fold)) for fold in np.unique(folds)])
    novelty, distances = _fit(encoder, views, axes), np.quantile(held_out.numpy(), np.linspace(0, 1, 101))
    return novelty, NoveltySpec(axes=len(novelty.explained), images=len(groups), distances=distances.tolist())


def _fit(encoder: EncoderInfo, views: Views, count: int) -> Novelty:
    novelty = Novelty(encoder, 0)
    novelty.features.fit(views)
    features = novelty.features(views)[:, 0]
    axes = principal_axes(features, count)
    variance = (features @ axes).square().mean(0)
    novelty.axes, novelty.explained = axes, variance / (variance + _NOISE)
    return novelty
