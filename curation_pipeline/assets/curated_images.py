"""The asset `curated_images`."""

from typing import Annotated
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.engine.context import Context
from curation_pipeline.engine.declaration import Only, asset
from curation_pipeline.store.values import Html, Tables
from curation_pipeline.store.workdir import Output
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.stored import Images
from curation_pipeline.encoders.stored import Embedded, StoredEmbeddings
from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.learning import LEARNING_FILES, LEARNING_SETTINGS, TABLE, ImageFiles, Vectors, learners_for, nothing_to_learn, vectors_for
from curation_pipeline.store.schemas import CURATED_IMAGES, DETAILS, DUPLICATES_TABLE, EVALUATION, HARD_SUBSET, IMAGE_SCORES, LABEL_NEXT, OPEN_TABLE, REVIEW_QUEUE, ROWS, SAMPLE_LOSSES, STANDINGS
from curation_pipeline.store.layout import FITS_FILE, MASK_LIST, PARSED_FEEDBACK, SCAN_FILE, SCORED, JOBS_FOLDER, ENCODER_COPIES, SUBSET_SETTINGS
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.engine.run import Run
from curation_pipeline.scores.curation import curate


@asset(settings=["curate", "review.duplicate_cosine"], overrides="curate")
def curated_images(context: Context, image_scores: Output, image_embeddings: Vectors) -> Tables:
    """The images worth keeping: by score, percentile, top k or best per prompt, optionally without near-duplicates."""
    if not image_scores.metadata["rows"]:
        return Tables.empty(CURATED_IMAGES, image_scores.metadata.get("note", "No image is scored."))
    return curate(image_scores, image_embeddings, context.config.curate, context.config.review.duplicate_cosine)
