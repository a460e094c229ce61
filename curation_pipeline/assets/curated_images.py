"""The asset `curated_images`."""

from typing import Annotated

from curation_pipeline.assets.learning import Vectors
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.engine.context import Context
from curation_pipeline.engine.declaration import Only, asset
from curation_pipeline.errors import StoreError
from curation_pipeline.images.stored import Images
from curation_pipeline.scores.curation import curate, curate_unscored
from curation_pipeline.store.layout import TABLE_FILE
from curation_pipeline.store.schemas import CURATED_IMAGES
from curation_pipeline.store.values import Tables
from curation_pipeline.store.workdir import Output


def _issues_used(config: ProjectConfig) -> list[str]:
    return [TABLE_FILE] if config.curate.drop_issues else []


@asset(settings=["curate", "review.duplicate_cosine"], overrides="curate")
def curated_images(
    context: Context,
    image_scores: Output,
    raw_images: Images,
    image_embeddings: Vectors,
    image_issues: Annotated[Output | None, Only(_issues_used)],
) -> Tables:
    """The images worth keeping: by score, percentile, top k or best per prompt, optionally without faults or copies."""
    settings, issues = context.config.curate, None
    if settings.drop_issues:
        if image_issues is None:
            raise StoreError("curate.drop_issues needs 'image_issues'. Materialize it, or select '*'.")
        issues = image_issues.table()
    if image_scores.metadata["rows"]:
        return curate(image_scores, image_embeddings, settings, context.config.review.duplicate_cosine, issues)
    if issues is not None:
        return curate_unscored(raw_images.usable(), issues, settings.drop_issues)
    return Tables.empty(CURATED_IMAGES, image_scores.metadata.get("note", "No image is scored."))
