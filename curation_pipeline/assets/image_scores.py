"""The asset `image_scores`."""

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
from curation_pipeline.feedback.prompts import files_and_prompts


@asset(files=[files.UNDECODABLE], uses_device=True)
def image_scores(
    context: Context,
    reward_checkpoint: Output,
    raw_images: Images,
    judgements: Judgements,
    image_embeddings: Vectors,
    prompt_embeddings: Vectors,
) -> Tables:
    """A score and a percentile for every file, prompt and aspect, labelled or not."""
    if reward_checkpoint.is_empty:
        return Tables.empty(IMAGE_SCORES, reward_checkpoint.metadata["note"])
    from curation_pipeline.scores.images import score_table

    vectors = vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
    earlier = context.earlier if context.earlier_has_this_code else None
    return score_table(files_and_prompts(raw_images, judgements), reward_checkpoint, vectors, earlier)
