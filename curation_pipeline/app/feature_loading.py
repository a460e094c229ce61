"""Reading the images' *features* from the cache: their embeddings, reduced to a few hundred numbers."""

import numpy as np

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.features import ImageFeatures
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import View
from curation_pipeline.reward.fitting.project_basis import cached_image_ids

_MIN_GROWTH_TO_READ_AGAIN = 1.2  # in the number of embedded images, while a run goes on embedding


class FeatureLoader:
    """Reads the features again when more images are embedded, or by another encoder."""

    def __init__(self, answers: AnswerFolder) -> None:
        self._cache_keys: object = None  # of the vectors that the last features were made from
        self._answers = answers

    def features_for(
        self, results: PipelineResults, models: CpuModels, in_use: ImageFeatures | None, *, is_running: bool
    ) -> ImageFeatures | None:
        """Returns the features of all present or answered images that the cache has vectors for.

        Those `in_use` stay if the cache is empty, or if they are from the same encoder and lack no image. While a run
        `is_running`, they may lack a few.
        """
        embeddings = models.cached_embeddings()
        if embeddings is None:
            return in_use
        wanted_ids = np.union1d(results.image_ids, self._answered_ids())
        embedded_ids = cached_image_ids(embeddings, wanted_ids)
        cache_keys = [embeddings.cache_key(View(name)) for name in embeddings.info.image_views]
        is_still_embedding = len(embedded_ids) < len(wanted_ids) and is_running
        if in_use and cache_keys == self._cache_keys:
            has_grown_little = len(in_use.ids) <= len(embedded_ids) < _MIN_GROWTH_TO_READ_AGAIN * len(in_use.ids)
            if np.array_equal(embedded_ids, in_use.ids) or (is_still_embedding and has_grown_little):
                return in_use
        features = None
        if len(embedded_ids) > 1:
            features = ImageFeatures.read(embeddings, embedded_ids, models.encode_texts)
        self._cache_keys = cache_keys
        return features

    def _answered_ids(self) -> np.ndarray:
        """Returns the packed ids of the images that any answer is about, which teach even if their files are gone."""
        answers = [answer for file in self._answers.files() for answer in self._answers.read(file).answers]
        return pack_ids([image_id for answer in answers for image_id in answer.images])
