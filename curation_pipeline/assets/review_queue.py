"""The asset `review_queue`."""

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


@asset(
    settings=[*LEARNING_SETTINGS, "review.threshold", "review.duplicate_cosine"],
    files=LEARNING_FILES,
    plugins=[plugins.kinds],
)
def review_queue(
    context: Context,
    sample_losses: Output,
    judgements: Judgements,
    image_embeddings: Vectors,
    prompt_embeddings: Vectors,
) -> Tables:
    """Training judgements by how likely their label is wrong, with a suggested label; also raters and the consensus."""
    if why := nothing_to_learn(context, judgements, image_embeddings):
        return Tables.empty(REVIEW_QUEUE, why)
    from curation_pipeline.mining.review_queue import review_tables

    learners = learners_for(context, judgements, image_embeddings, prompt_embeddings, sample_losses)
    review = context.config.review
    return review_tables(judgements, learners, sample_losses, review.threshold, review.duplicate_cosine)
