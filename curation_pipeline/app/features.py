"""Every embedded image as a few hundred numbers, held in memory, so that a new head can score them all at once.

They are made from the image's *views*: the sorts of vector that the encoder gives, such as its usual pooled one and its
mid-layer features. A *packed* id is an image's SHA-256 as 32 bytes, in a NumPy array.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import POOLED
from curation_pipeline.feedback.words import Words
from curation_pipeline.reward.arrays.percentiles import rank_percentiles
from curation_pipeline.reward.fitting.project_basis import EncodeTexts, ProjectBasis
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.tasks.items import Items

_AXES_FOR_DISTANCES = 48
_MAX_NEIGHBOURS = 2048
_IMAGES_PER_DISTANCE_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The features of the embedded images. All arrays have a row for each image, in the order of `ids`.

    Attributes:
        ids: [images] their packed ids, sorted. An image that has answers stays among them when its file is deleted.
        embeddings: The cache that they were read from.
        basis: The map from an image's views to the columns that a head learns from.
        columns: float32 [images, width] those columns, but for any that comes from the user's words.
        pooled: float32 [images, dimensions] the encoder's own vector, scaled to length one, for searches.
        words_column: [images] the column that comes from the user's words, if the basis has one.
    """

    ids: np.ndarray
    embeddings: Embeddings
    basis: ProjectBasis
    columns: np.ndarray
    pooled: np.ndarray
    words_column: np.ndarray | None = None

    @classmethod
    def read(cls, embeddings: Embeddings, ids: np.ndarray, encode_texts: EncodeTexts) -> Self:
        """Reads images' vectors from the cache, a block at a time, and reduces them to features.

        Args:
            embeddings: The cache, which must have every image.
            ids: [images] packed and sorted.
            encode_texts: The encoder's text tower. It is not called if there is none.
        """
        basis = ProjectBasis.find(embeddings, ids, encode_texts)
        columns = np.empty((len(ids), len(basis.column_variance)), np.float32)
        pooled = np.empty((len(ids), embeddings.info.pooled_dim), np.float32)
        cached = CachedViews(embeddings, Items(ids, np.full(len(ids), -1)), basis.features.layout)
        for rows in cached.blocks(np.arange(len(ids))):
            views = cached.read(rows)
            columns[rows] = basis.project(views).numpy()
            pooled[rows] = F.normalize(views[POOLED].float(), dim=1).numpy()
        return cls(ids, embeddings, basis, columns, pooled)

    def with_words(self, words: Words, encode_texts: EncodeTexts) -> Self:
        """Returns these features with a first column for the user's words, if there are any that the encoder reads."""
        basis = self.basis.with_words(words, encode_texts)
        if basis is self.basis:
            return self
        return replace(self, basis=basis, words_column=basis.first_column(self.pooled))

    def columns_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns [n, columns of the basis] for the images at these positions."""
        if self.words_column is None:
            return self.columns[rows]
        return np.column_stack([self.words_column[rows], self.columns[rows]])

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Returns [images, outputs]: every image's columns times float32 `weights` [columns of the basis, outputs]."""
        if self.words_column is None:
            return self.columns @ weights
        return self.columns @ weights[1:] + self.words_column[:, None] * weights[0]

    def evened_columns(self, rows: np.ndarray) -> torch.Tensor:
        """Returns `columns` for these images, with each one's principal coordinates scaled to length one.

        An odd image has long ones, and would otherwise always seem the one that there is most to learn from.
        """
        from_texts, coordinates = torch.from_numpy(self.columns[rows]).tensor_split([self._first_axis], dim=1)
        return torch.cat([from_texts, F.normalize(coordinates, dim=1)], dim=1)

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

    @property
    def _first_axis(self) -> int:
        """Where the principal axes start among `columns`."""
        return self.columns.shape[1] - self.basis.principal_axis_count

    @cached_property
    def _leading_coordinates(self) -> torch.Tensor:
        coordinates = torch.from_numpy(self.columns[:, self._first_axis :])
        return coordinates[:, :_AXES_FOR_DISTANCES] / coordinates.norm(dim=1, keepdim=True).clamp(min=1e-12)


def positions_in(sorted_ids: np.ndarray, wanted_ids: np.ndarray) -> np.ndarray:
    """Returns the position of each wanted id among the sorted ones, or -1 if it is not there. All ids are packed."""
    if not len(sorted_ids):
        return np.full(len(wanted_ids), -1)
    nearest = np.searchsorted(sorted_ids, wanted_ids).clip(max=len(sorted_ids) - 1)
    return np.where(sorted_ids[nearest] == wanted_ids, nearest, -1)
