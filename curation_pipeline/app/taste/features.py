"""Every embedded image as a few hundred numbers, held in memory, for the app's quick model to learn from.

They are made from the image's *views*: the sorts of vector that the encoder gives, such as its usual pooled one and its
mid-layer features. A *packed* id is an image's SHA-256 as 32 bytes, in a NumPy array.
"""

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

EncodeTexts = Callable[[Sequence[str]], np.ndarray]  # to vectors of length one, [texts, dimensions]

_MAX_AXES = 512
_MAX_IMAGES_FOR_AXES = 2048
_IMAGES_PER_READ = 1024
# A few labels say most about the strong axes, so each axis is scaled by its variance to this power.
_VARIANCE_EXPONENT = 0.3

# Most tastes follow some of these qualities, and a few answers show which. Each starts with no weight.
_QUALITIES = (
    ("a sharp photo", "a blurry photo"),
    ("a good photo", "a bad photo"),
    ("a beautiful image", "an ugly image"),
    ("a high quality image", "a low quality image"),
    ("a well lit photo", "a dark photo"),
)
# Standard deviations of those columns, where that of all the axes together is 1.
_SPREAD_OF_EACH_QUALITY = 0.2
_SPREAD_OF_SUM_OF_QUALITIES = 0.4

_AXES_FOR_DISTANCES = 48
_MAX_NEIGHBOURS = 2048
_IMAGES_PER_DISTANCE_BLOCK = 4096


@dataclass(frozen=True)
class ImageFeatures:
    """The features of the embedded images. All arrays have a row for each image, in the order of `ids`.

    Attributes:
        ids: [images] their packed ids, sorted.
        columns: float32 [images, width] what the model learns from: first the coordinates along the principal axes of
            the encoder's vectors, and then, if the encoder reads text, how far each image has some common qualities.
        pooled: float32 [images, dimensions] the encoder's own vector, scaled to length one, for searches.
        axis_count: How many of the columns are principal axes.
    """

    ids: np.ndarray
    columns: np.ndarray
    pooled: np.ndarray
    axis_count: int

    @classmethod
    def read(cls, embeddings: Embeddings, ids: np.ndarray, encode_texts: EncodeTexts | None) -> Self:
        """Reads images' vectors from the cache, a block at a time, and reduces them to features.

        Args:
            embeddings: The cache, which must have every image.
            ids: [images] packed and sorted. They are hashes, so the first ones are a fair sample to find the axes from.
            encode_texts: The encoder's text tower, or None if it has none.
        """
        spaces = {view: embeddings.space(View(view)) for view in embeddings.info.image_views}
        cache_positions = {view: space.require(ids) for view, space in spaces.items()}

        def read_vectors(rows: np.ndarray) -> dict[str, torch.Tensor]:
            return {view: torch.from_numpy(space.read(cache_positions[view][rows])) for view, space in spaces.items()}

        sample = read_vectors(np.arange(min(len(ids), _MAX_IMAGES_FOR_AXES)))
        standardise = FeatureMap(embeddings.info, SCORE, prompts=False)
        axes = _weighted_principal_axes(standardise.fit(sample)[:, 0])
        axis_count = axes.shape[1]

        quality_count = len(_QUALITIES) + 1 if encode_texts else 0
        columns = np.empty((len(ids), axis_count + quality_count), np.float32)
        pooled = np.empty((len(ids), embeddings.info.pooled_dim), np.float32)
        rows_in_stored_order = np.argsort(cache_positions[MID])
        for rows in np.array_split(rows_in_stored_order, len(ids) // _IMAGES_PER_READ + 1):
            vectors = read_vectors(rows)
            coordinates = standardise(vectors)[:, 0] @ axes
            # All get one length, so that an odd image neither sways the fit nor gets an extreme score.
            columns[rows, :axis_count] = F.normalize(coordinates, dim=1).numpy()
            pooled[rows] = F.normalize(vectors[POOLED].float(), dim=1).numpy()
        if encode_texts:
            columns[:, axis_count:] = _quality_columns(pooled, encode_texts)
        return cls(ids, columns, pooled, axis_count)

    def distance_percentiles(self, labelled_rows: np.ndarray) -> np.ndarray:
        """Returns [images], from 0 to 100: the percentile of each image's distance to the nearest labelled one.

        `labelled_rows` are indices into `ids`, and there must be at least one. Only the first 2,048 serve as
        neighbours, but all of them are at a distance of 0. Distances are measured along the first 48 principal axes.
        """
        neighbours = self._leading_coordinates[labelled_rows[:_MAX_NEIGHBOURS]]
        neighbour_squares = neighbours.square().sum(1)
        nearest_by_block = []
        for block in self._leading_coordinates.split(_IMAGES_PER_DISTANCE_BLOCK):
            # |x - y|² = |y|² - 2 x·y + |x|², whose last term is the same for every neighbour y.
            nearest = torch.addmm(neighbour_squares, block, neighbours.T, alpha=-2).amin(1)
            nearest_by_block.append(nearest + block.square().sum(1))
        squared_distances = torch.cat(nearest_by_block)
        squared_distances[labelled_rows] = 0
        return rank_percentiles(squared_distances.numpy(), tie_share=0)

    @cached_property
    def _leading_coordinates(self) -> torch.Tensor:
        return torch.from_numpy(self.columns[:, : min(self.axis_count, _AXES_FOR_DISTANCES)].copy())


def standardised(values: np.ndarray) -> np.ndarray:
    """Returns the values with mean 0 and standard deviation 1 along the first axis. A NaN becomes the mean."""
    deviations = values - np.nanmean(values, 0)
    return np.nan_to_num(deviations / np.nanstd(values, 0).clip(1e-6))


def positions_in(sorted_ids: np.ndarray, wanted_ids: np.ndarray) -> np.ndarray:
    """Returns the position of each wanted id among the sorted ones, or -1 if it is not there. All ids are packed."""
    if not len(sorted_ids):
        return np.full(len(wanted_ids), -1)
    nearest = np.searchsorted(sorted_ids, wanted_ids).clip(max=len(sorted_ids) - 1)
    return np.where(sorted_ids[nearest] == wanted_ids, nearest, -1)


def _weighted_principal_axes(vectors: torch.Tensor) -> torch.Tensor:
    """Returns the principal axes [dimensions, axes] of standardised vectors [n, dimensions], the weak ones shrunk."""
    axes = principal_axes(vectors, _MAX_AXES)
    variances = (vectors @ axes).square().mean(0)
    axes *= variances**_VARIANCE_EXPONENT
    return axes


def _quality_columns(pooled: np.ndarray, encode_texts: EncodeTexts) -> np.ndarray:
    """Returns [images, qualities + 1]: how far each image has each of `_QUALITIES`, and then their sum.

    That is the cosine of its `pooled` vector [images, dimensions] with the good text, less that with the bad one. Each
    column is standardised, and then scaled down.
    """
    good_texts = encode_texts([good for good, _ in _QUALITIES])
    bad_texts = encode_texts([bad for _, bad in _QUALITIES])
    qualities = standardised(pooled @ (good_texts - bad_texts).T)
    overall = standardised(qualities.sum(1))
    return np.column_stack([_SPREAD_OF_EACH_QUALITY * qualities, _SPREAD_OF_SUM_OF_QUALITIES * overall])
