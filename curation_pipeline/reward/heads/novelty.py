"""Novelty: how unlike the training images an image is.

It is the posterior deviation of a Gaussian process with a linear kernel, in the training images' strongest axes. It
shows when a score rests on nothing that was labelled. It is no error bar for ordinary images.

*Views* are an encoder's vectors [n, ...] for some images, by name. *The axes* are the principal axes of the training
images' standardised features.
"""

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import assign_folds
from curation_pipeline.reward.arrays.pca import PrincipalComponents
from curation_pipeline.reward.arrays.percentiles import percentiles_against, quantiles_of
from curation_pipeline.reward.heads.features import FeatureMap, Views

MIN_NOVELTY_IMAGES = 10
WHY_NO_NOVELTY = (
    "A checkpoint must be retrained to offer novelty and cautious scores if it is from an earlier release, "
    f"is an imported head, or had under {MIN_NOVELTY_IMAGES} training images. The `last` folder of a fine-tuned "
    "checkpoint never has them."
)
_MAX_AXES = 64
_IMAGES_PER_AXIS = 4
_FOLDS = 5
# A fit to fewer images finds all else farther away, which matters most where there are few. Those get more folds.
_FEW_IMAGES = 200
_FOLDS_OF_FEW_IMAGES = 15
# An axis with this share of the variance is half explained. So a few odd training images make nothing familiar.
_NOISE_VARIANCE = 0.01
_LAST_USUAL_PERCENTILE = 95
_MIN_EXCESS_UNIT = 0.05  # as a share of the distance at that percentile


class NoveltySpec(BaseModel):
    """What gives novelty's distances a scale. It is stored in the checkpoint's manifest.

    Attributes:
        axes: How many principal axes are kept.
        images: How many training images they were found from.
        distances: The distances of held-out training images, at each percentile from 0 to 100.
        usual_lift: The most that a training image's score usually gains from the part of its features outside the axes.
    """

    model_config = ConfigDict(frozen=True)

    axes: int
    images: int
    distances: tuple[float, ...] = ()
    usual_lift: float = 0.0

    def percentile(self, distances: np.ndarray) -> np.ndarray:
        """Returns where each distance falls among those of held-out training images, from 0 to 100."""
        return percentiles_against(distances, self.distances)

    def excess(self, distances: torch.Tensor) -> torch.Tensor:
        """Returns how far each distance is beyond the 95th percentile, or 0 if it is not.

        The unit is the gap between the median and that percentile, with a floor.
        """
        median = self.distances[50]
        last_usual = self.distances[_LAST_USUAL_PERCENTILE]
        unit = max(last_usual - median, _MIN_EXCESS_UNIT * last_usual, 1e-6)
        return (distances - last_usual).relu() / unit


class Novelty(torch.nn.Module):
    """Measures an image's distance from the training images, from the encoder's vectors for the image alone.

    Attributes:
        features: Standardises those vectors as for the training images.
        axes: [width, axes] the training images' principal axes.
        explained: [axes] the share of each axis that the training images pin down.
    """

    axes: torch.Tensor
    explained: torch.Tensor

    def __init__(self, encoder: EncoderInfo, axis_count: int) -> None:
        super().__init__()
        self.features = FeatureMap(encoder, SCORE, prompts=False)
        self.register_buffer("axes", torch.zeros(self.features.layout.width, axis_count))
        self.register_buffer("explained", torch.zeros(axis_count))

    def forward(self, views: Views) -> torch.Tensor:
        """Returns [n]: the length of what the training images leave unexplained of each image's features."""
        features = self.features(views)[:, 0]
        variance = features.square().sum(1) - (features @ self.axes).square() @ self.explained
        return variance.clamp(min=1e-12).sqrt()

    def remainder(self, views: Views) -> torch.Tensor:
        """Returns [n, width]: the part of each image's features that lies outside the axes, with the scaling undone."""
        features = self.features(views)[:, 0]
        outside_axes = features - features @ self.axes @ self.axes.T
        scale = self.features.scale
        return outside_axes.masked_fill(scale <= 0, 0) / scale.clamp(min=1e-12)


@torch.no_grad()
def fit_novelty(
    encoder: EncoderInfo, views: Views, groups: np.ndarray, pictures: np.ndarray
) -> tuple[Novelty, NoveltySpec]:
    """Fits novelty to some distinct training images, and finds by cross-validation which distances are usual.

    Args:
        views: The encoder's vectors [n, ...] for the images, by name.
        groups: [n] a number for each image's group, such as its prompt.
        pictures: [n] a number that an image shares with its copies and crops.
    """
    image_count = len(groups)
    axis_count = min(image_count // _IMAGES_PER_AXIS, _MAX_AXES)
    units = _units_to_hold_out(groups, pictures)
    fold_count = _FOLDS_OF_FEW_IMAGES if image_count < _FEW_IMAGES else _FOLDS
    folds = assign_folds(units, min(fold_count, len(np.unique(units))), 0)

    def views_where(kept: np.ndarray) -> Views:
        return {name: vectors[torch.from_numpy(kept)] for name, vectors in views.items()}

    held_out_distances = []
    for fold in np.unique(folds):
        without_fold = _fit_axes(encoder, views_where(folds != fold), axis_count)
        held_out_distances.append(without_fold(views_where(folds == fold)))
    distances = quantiles_of(torch.cat(held_out_distances).numpy())
    novelty = _fit_axes(encoder, views, axis_count)
    return novelty, NoveltySpec(axes=len(novelty.explained), images=image_count, distances=distances)


def _units_to_hold_out(groups: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """Returns [n]: a number for each image, which those that must share a fold have in common.

    It is the group's if there are many and none is large, or else the picture's, or else the image's own. An image
    whose copies or crops were fitted on would seem familiar, and every new picture then novel.
    """
    group_sizes = np.unique(groups, return_counts=True)[1]
    if len(group_sizes) >= 2 * _FOLDS and group_sizes.max() <= len(groups) / _FOLDS:
        return groups
    if len(np.unique(pictures)) > 1:
        return pictures
    return np.arange(len(groups))


def _fit_axes(encoder: EncoderInfo, views: Views, max_axes: int) -> Novelty:
    """Returns novelty with its scaling and its axes fitted to these images."""
    novelty = Novelty(encoder, 0)
    features = novelty.features.fit(views)[:, 0]
    components = PrincipalComponents.of(features, max_axes)
    novelty.axes = components.axes()
    variance = components.variances()
    novelty.explained = variance / (variance + _NOISE_VARIANCE)
    return novelty
