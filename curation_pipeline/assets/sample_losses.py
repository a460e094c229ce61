"""The asset `sample_losses`: how hard each training judgement is to predict.

A *judgement* is one answer by one rater, and its *group* is those that must be held out with it, such as all of one
prompt. A *head* is the small model that turns embeddings into a score, and a *learner* holds one head's training data
and fits it.
"""

from typing import Annotated

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.learning import (
    JUDGEMENT_FILES,
    LEARNING_FILES,
    LEARNING_SETTINGS,
    EmbeddingsInput,
    ImageContents,
    checkpoint_vectors_for,
    load_learners,
    why_nothing_to_learn,
)
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import CACHED_LOSSES_FOLDER
from curation_pipeline.core.store.schemas import DETAILS_TABLE, SAMPLE_LOSSES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.feedback.stored import Judgements


def _judgement_files_read(config: ProjectConfig) -> list[str]:
    """Returns the files of `judgements` that the losses depend on. A user's function sees every column."""
    return [*JUDGEMENT_FILES, f"{DETAILS_TABLE}.parquet"] if config.losses.uses_score_function else JUDGEMENT_FILES


@asset(
    settings=[*LEARNING_SETTINGS, "losses"],
    files=[*LEARNING_FILES, files.SCORER],
    plugins=[plugins.kinds],
    uses_device=True,
)
def sample_losses(
    context: Context,
    raw_images: ImageContents,
    judgements: Annotated[Judgements, Only(_judgement_files_read)],
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """Each training judgement's loss under a head that never saw its group, or under your own function."""
    config = context.config
    if config.losses.uses_score_function:
        from curation_pipeline.mining.losses.score_file import RowScorer, losses_from_user_function

        scorer = RowScorer(config.losses, config.root, context.inputs.sources)
        cache_folder = context.memo_path(CACHED_LOSSES_FOLDER)
        return losses_from_user_function(scorer, judgements, raw_images, context.accelerator, cache_folder)
    if reason := why_nothing_to_learn(context, judgements, image_embeddings):
        return Tables.empty(SAMPLE_LOSSES_SCHEMA, reason)
    from curation_pipeline.mining.losses.table import losses_out_of_fold, losses_under_checkpoint

    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings)
    if config.losses.checkpoint:
        vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
        return losses_under_checkpoint(judgements, learners, config.resolve(config.losses.checkpoint), vectors)
    return losses_out_of_fold(judgements, learners)
