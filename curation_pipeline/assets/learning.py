"""What the assets that fit heads have in common: parts of their declarations, and loading their training data.

An *asset* is one step of the pipeline. A *judgement* is one answer by one rater. A *head* is the small model that turns
embeddings into a score for one *aspect*, such as quality. A *checkpoint* is a folder of trained heads.
"""

from typing import TYPE_CHECKING, Annotated

from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only
from curation_pipeline.assets.files import STARTING_HEAD, UNDECODABLE
from curation_pipeline.core.store.layout import ENCODER_FILE, FEATURES_FOLDER, FITS_FILE, TABLE_FILE
from curation_pipeline.core.store.schemas import VERSIONS_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.words import WORDS_TABLE
from curation_pipeline.images.raw_images_output import RawImages

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
    from curation_pipeline.reward.fitting.learner import Learner

# The settings and the outside files that fitting any head depends on.
LEARNING_SETTINGS = ("feedback", "losses.folds", "start_from", "seed")
LEARNING_FILES = (UNDECODABLE, STARTING_HEAD)
# The files of the asset `judgements` that training data is built from.
JUDGEMENT_FILES = [TABLE_FILE, f"{VERSIONS_TABLE}.parquet"]

# An input of embeddings that counts as changed only if the encoder has, so that new unlabelled images train nothing.
# The user's words, which are stored with the prompts' embeddings, count too.
EmbeddingsInput = Annotated[StoredEmbeddings, Only((ENCODER_FILE, f"{WORDS_TABLE}.parquet"))]
# An input of `raw_images` that never counts as changed. It only says where to read an image, whose id is its content.
ImageContents = Annotated[RawImages, Only()]


def why_nothing_to_learn(context: Context, judgements: Judgements, image_embeddings: StoredEmbeddings) -> str | None:
    """Returns a message for the user if no head can be trained, and None if one can."""
    if not context.config.feedback or not len(judgements):
        return (
            "There is no feedback to learn from. Add a 'feedback' entry to the project file, or label some images in "
            "the app ('curation ui'), and run again."
        )
    if image_embeddings.encoder is None:
        return "No image is embedded. Materialize image_embeddings again."
    if not len(judgements.train_rows):
        return (
            f"None of the {len(judgements):,} judgements is usable and in the training split. See the 'judgements' "
            "table. Judgements with one prompt or group share one split."
        )
    return None


def load_learners(
    context: Context,
    judgements: Judgements,
    image_embeddings: StoredEmbeddings,
    prompt_embeddings: StoredEmbeddings,
    *outputs_with_fits: Output,
) -> list["Learner"]:
    """Returns a learner for each head of the project. A learner holds one head's judgements and features, and fits it.

    Heads that the earlier assets in `outputs_with_fits` have fitted are not fitted again. The weights from the calling
    asset's own previous run may serve as the solver's starting points.
    """
    from curation_pipeline.reward.fitting.fit_files import restore_fits, warm_start
    from curation_pipeline.reward.project_learners import build_learners

    features_folder = context.memo_path(FEATURES_FOLDER)
    learners = build_learners(context.config, judgements, image_embeddings, prompt_embeddings, features_folder)
    fit_files = [output.file(FITS_FILE) for output in outputs_with_fits]
    restore_fits(learners, *(file for file in fit_files if file))
    previous = context.reusable_previous_output
    if previous and (previous_fits := previous.file(FITS_FILE)):
        warm_start(learners, previous_fits)
    return learners


def checkpoint_vectors_for(
    context: Context, raw_images: RawImages, image_embeddings: StoredEmbeddings, prompt_embeddings: StoredEmbeddings
) -> "CheckpointVectors":
    """Returns an object that gives any checkpoint the embeddings that its heads read.

    Those are the project's own, unless the checkpoint has another encoder, with which the object then embeds anew.
    """
    from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors

    has_prompts = prompt_embeddings.encoder is not None
    return CheckpointVectors(image_embeddings.open(prompt_embeddings), has_prompts, context.embedder, raw_images)
