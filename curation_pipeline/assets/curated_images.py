"""The asset `curated_images`."""

from curation_pipeline.assets.learning import Vectors
from curation_pipeline.engine.context import Context
from curation_pipeline.engine.declaration import asset
from curation_pipeline.scores.curation import curate
from curation_pipeline.store.schemas import CURATED_IMAGES
from curation_pipeline.store.values import Tables
from curation_pipeline.store.workdir import Output


@asset(settings=["curate", "review.duplicate_cosine"], overrides="curate")
def curated_images(context: Context, image_scores: Output, image_embeddings: Vectors) -> Tables:
    """The images worth keeping: by score, percentile, top k or best per prompt, optionally without near-duplicates."""
    if not image_scores.metadata["rows"]:
        return Tables.empty(CURATED_IMAGES, image_scores.metadata.get("note", "No image is scored."))
    return curate(image_scores, image_embeddings, context.config.curate, context.config.review.duplicate_cosine)
