"""What every asset that fits heads declares, and how it gets its learners."""

from typing import TYPE_CHECKING, Annotated

from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only
from curation_pipeline.assets.files import STARTING_HEAD, UNDECODABLE
from curation_pipeline.core.store.layout import ENCODER_FILE, FEATURES_FOLDER, FITS_FILE, TABLE_FILE
from curation_pipeline.core.store.schemas import VERSIONS_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
    from curation_pipeline.reward.fitting.learner import Learner

LEARNING_SETTINGS = ("feedback", "losses.folds", "start_from", "seed")
JUDGEMENT_FILES = [TABLE_FILE, f"{VERSIONS_TABLE}.parquet"]  # what tasks are built from
LEARNING_FILES = (UNDECODABLE, STARTING_HEAD)
# Which other images are embedded plays no part, so new images without labels train nothing.
EmbeddingsInput = Annotated[StoredEmbeddings, Only((ENCODER_FILE,))]
# Images are named by their content, so where they lie plays no part.
ImageContents = Annotated[RawImages, Only()]


def why_nothing_to_learn(context: Context, judgements: Judgements, images: StoredEmbeddings) -> str | None:
    """The reason, if there is nothing."""
    if not context.config.feedback or not len(judgements):
        return "There is no feedback to learn from. Add a 'feedback' entry to the project file."
    if images.encoder is None:
        return "No image is embedded. Materialize image_embeddings again."
    if not len(judgements.train_rows):
        return (
            f"None of the {len(judgements):,} judgements is usable and in the training split. See the 'judgements' "
            "table. Judgements with one prompt or group share one split."
        )
    return None


def load_learners(
    context: Context, judgements: Judgements, images: StoredEmbeddings, prompts: StoredEmbeddings, *upstream: Output
) -> list["Learner"]:
    """One for each task, with what the `upstream` assets have fitted, and with this asset's last fits to start from."""
    from curation_pipeline.reward.fitting.fit_files import restore_fits, warm_start
    from curation_pipeline.reward.project_learners import build_learners

    learners = build_learners(context.config, judgements, images, prompts, context.memo_path(FEATURES_FOLDER))
    restore_fits(learners, *filter(None, (output.file(FITS_FILE) for output in upstream)))
    if context.previous_output and context.previous_has_same_code and (file := context.previous_output.file(FITS_FILE)):
        warm_start(learners, file)
    return learners


def checkpoint_vectors_for(
    context: Context, files: RawImages, images: StoredEmbeddings, prompts: StoredEmbeddings
) -> "CheckpointVectors":
    from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors

    return CheckpointVectors(images.open(prompts), prompts.encoder is not None, context.embedder, files)
