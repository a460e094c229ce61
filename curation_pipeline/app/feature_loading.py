"""Reading the images' *features* from the cache: their embeddings, reduced to a few hundred numbers."""

import numpy as np

from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.taste.features import ImageFeatures
from curation_pipeline.encoders.embeddings import View

_MIN_GROWTH_TO_READ_AGAIN = 1.2  # in the number of embedded images, while a run goes on embedding


class FeatureLoader:
    """Reads the features again when more images are embedded, or by another encoder."""

    def __init__(self) -> None:
        self._cache_keys: object = None  # of the vectors that the last features were made from

    def features_for(
        self, results: PipelineResults, models: CpuModels, in_use: ImageFeatures | None, *, is_running: bool
    ) -> ImageFeatures | None:
        """Returns the features of all images that the cache has vectors for.

        Those `in_use` stay if the cache is empty, or if they are from the same encoder and lack no image. While a run
        `is_running`, they may lack a few.
        """
        embeddings = models.cached_embeddings()
        if embeddings is None:
            return in_use
        views = [View(name) for name in embeddings.info.image_views]
        is_cached_by_view = [embeddings.space(view).locate(results.image_ids) >= 0 for view in views]
        embedded_ids = results.image_ids[np.all(is_cached_by_view, axis=0)]
        cache_keys = [embeddings.cache_key(view) for view in views]
        is_still_embedding = len(embedded_ids) < len(results.image_ids) and is_running
        if in_use and cache_keys == self._cache_keys:
            has_grown_little = len(in_use.ids) <= len(embedded_ids) < _MIN_GROWTH_TO_READ_AGAIN * len(in_use.ids)
            if np.array_equal(embedded_ids, in_use.ids) or (is_still_embedding and has_grown_little):
                return in_use
        features = None
        if len(embedded_ids) > 1:
            encode_texts = models.encode_texts if embeddings.info.has_text else None
            features = ImageFeatures.read(embeddings, embedded_ids, encode_texts)
        self._cache_keys = cache_keys
        return features
