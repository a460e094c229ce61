"""The directions in which a head learns from a few answers: those in which the project's own images differ.

A *head* is a small model on an encoder's vectors, whose sorts, such as "pooled", are its *views*. A few labelled images
say little about how images vary, and the unlabelled ones say much. So a head that is taught in the app takes its
*axes*, one for each of its *columns*, from a sample of the whole project:

principal axes   of each *block* of the image's standardised features. The weak ones are shrunk
qualities        how sharp, good or well lit an encoder with a text tower finds the image
the user's words how much nearer the image is to what they like than to what they dislike

All are linear in the features, so the result is an ordinary linear head. No label plays a part in them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.encoders.info import POOLED, TEXT
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.words import QUALITIES, Words
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.arrays.pca import PrincipalComponents
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import IMAGE, FeatureMap, Views
from curation_pipeline.reward.tasks.items import Items

EncodeTexts = Callable[[Sequence[str]], np.ndarray]  # to vectors of length one, [texts, dimensions]

MAX_SAMPLED_IMAGES = 2048
_MAX_AXES = 512  # over all blocks
# A few labels say most about the strong axes, so each axis is scaled by its variance to this power.
_VARIANCE_EXPONENT = 0.3
# Standard deviations of the columns that come from texts, where that of a block's principal axes together is 1.
_SPREAD_OF_EACH_QUALITY = 0.2
_SPREAD_OF_SUM_OF_QUALITIES = 0.4
_SPREAD_OF_WORDS = 0.4
_STARTING_SCORE_OF_WORDS = 0.3  # its standard deviation, until the answers say otherwise
_MIN_SPREAD = 1e-6  # below it, a column holds only rounding errors


@dataclass(frozen=True, eq=False)
class ProjectBasis:
    """A linear map from an image's views to a few hundred columns.

    Attributes:
        features: Standardises the views as for the sampled images.
        axes: For each block of those features, [its width, its columns]. The first block's columns start with those
            that come from texts, the user's words before the qualities.
        column_variance: [columns] each column's mean square over the sampled images.
        prior_weights: float32 [columns] the weights before any answer: zero, but for the user's words.
        principal_axis_count: How many of the columns, which are the last ones, are principal axes.
        sampled_pooled: [sampled images, dimensions] their pooled vectors, of length one.
    """

    features: FeatureMap
    axes: dict[str, torch.Tensor]
    column_variance: torch.Tensor
    prior_weights: np.ndarray
    principal_axis_count: int
    sampled_pooled: torch.Tensor

    @classmethod
    def find(cls, embeddings: Embeddings, image_ids: np.ndarray, encode_texts: EncodeTexts) -> Self:
        """Finds the basis of some images, without the user's words.

        Args:
            embeddings: The cache, which must have every image.
            image_ids: [images] packed and sorted. They are hashes, so the first ones are a fair sample.
            encode_texts: The encoder's text tower. It is not called if there is none.
        """
        sampled_ids = image_ids[:MAX_SAMPLED_IMAGES]
        features = FeatureMap(embeddings.info, SCORE, prompts=False)
        items = Items(sampled_ids, np.full(len(sampled_ids), -1))
        views = CachedViews(embeddings, items, features.layout).read(np.arange(len(items)))
        standardised = features.fit(views)[:, 0]

        axes = {}
        variances = []
        for name, block in features.layout.blocks.items():
            components = PrincipalComponents.of(standardised[:, block], _MAX_AXES // len(features.layout.blocks))
            factors = components.variances() ** _VARIANCE_EXPONENT
            factors /= (factors.square() * components.variances()).sum().sqrt()
            axes[name] = components.axes() * factors
            variances.append(factors.square() * components.variances())
        column_variance = torch.cat(variances)
        pooled = F.normalize(views[POOLED].float(), dim=1)
        axis_count = len(column_variance)
        basis = cls(features, axes, column_variance, np.zeros(axis_count, np.float32), axis_count, pooled)
        if not embeddings.info.has_text:
            return basis

        qualities = basis._standardised(torch.stack([_direction(words, encode_texts) for words in QUALITIES], dim=1))
        overall = basis._standardised(qualities.sum(1, keepdim=True))
        directions = torch.cat([_SPREAD_OF_EACH_QUALITY * qualities, _SPREAD_OF_SUM_OF_QUALITIES * overall], dim=1)
        return basis._with_text_columns(directions, prior_weight=0.0)

    def with_words(self, words: Words, encode_texts: EncodeTexts) -> Self:
        """Returns the basis with a first column for the user's words, or itself if there are none to read."""
        if not words.texts or not self.features.encoder.has_text:
            return self
        direction = _SPREAD_OF_WORDS * self._standardised(_direction(words, encode_texts)[:, None])
        return self._with_text_columns(direction, _STARTING_SCORE_OF_WORDS / _SPREAD_OF_WORDS)

    def project(self, views: Views) -> torch.Tensor:
        """Returns the columns [n, columns] of some images."""
        standardised = self.features(views)[:, 0]
        blocks = self.features.layout.blocks
        return torch.cat([standardised[:, blocks[name]] @ axes for name, axes in self.axes.items()], dim=1)

    def first_column(self, pooled: np.ndarray) -> np.ndarray:
        """Returns [n]: the first column, which must come from a text, given only pooled vectors [n, dimensions]."""
        width = pooled.shape[1]
        direction = (self.features.scale[:width] * self.axes[IMAGE][:width, 0]).numpy()
        return pooled @ direction - self.features.mean[:width].numpy() @ direction

    @cached_property
    def digest(self) -> str:
        """Stands for the whole map."""
        tensors = (*self.features.fitted().values(), *self.axes.values())
        return array_digest(self.prior_weights, *(tensor.numpy() for tensor in tensors))

    def _standardised(self, directions: torch.Tensor) -> torch.Tensor:
        """Scales directions [dimensions, n] so that the sampled images have a standard deviation of 1 along each."""
        spreads = (self.sampled_pooled @ directions).std(0, correction=0)
        return torch.where(spreads > _MIN_SPREAD, directions / spreads, 0)

    def _with_text_columns(self, directions: torch.Tensor, prior_weight: float) -> Self:
        """Returns the basis with new first columns: the centred pooled vector along `directions` [dimensions, n]."""
        width, count = directions.shape
        scale = self.features.scale[:width, None]
        new_axes = torch.zeros(len(self.axes[IMAGE]), count)
        new_axes[:width] = torch.where(scale > 0, directions / scale, 0)  # the pooled vector's features come first
        return replace(
            self,
            axes=self.axes | {IMAGE: torch.cat([new_axes, self.axes[IMAGE]], dim=1)},
            column_variance=torch.cat([(self.sampled_pooled @ directions).var(0, correction=0), self.column_variance]),
            prior_weights=np.append(np.full(count, prior_weight, np.float32), self.prior_weights),
        )


def cached_image_ids(embeddings: Embeddings, image_ids: np.ndarray) -> np.ndarray:
    """Returns those of the packed ids, sorted and distinct, for which the cache has every view of the image."""
    image_ids = np.unique(image_ids)
    is_cached = [embeddings.space(View(name)).locate(image_ids) >= 0 for name in embeddings.info.image_views]
    return image_ids[np.all(is_cached, axis=0)]


def read_cached_texts(embeddings: Embeddings, texts: Sequence[str]) -> np.ndarray:
    """Returns the first encoder's cached vectors [texts, dimensions], of length one. Raises StoreError if one lacks."""
    space = embeddings.space(View(TEXT))
    stored = space.read(space.require(pack_ids(map(prompt_id, texts))))
    vectors = stored[:, :-1].astype(np.float32)  # the last value only says whether the text was cut short
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _direction(words: Words, encode_texts: EncodeTexts) -> torch.Tensor:
    """Returns [dimensions]: the vector of the text for what is liked, less that for what is disliked."""
    signs = np.array([sign for sign, text in zip((1, -1), words, strict=True) if text], np.float32)
    return torch.from_numpy(signs @ encode_texts(words.texts))
