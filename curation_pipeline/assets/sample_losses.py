"""The asset `sample_losses`."""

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
from curation_pipeline.core.store.layout import SCORED
from curation_pipeline.core.store.schemas import DETAILS, SAMPLE_LOSSES
from curation_pipeline.core.store.values import Tables
from curation_pipeline.feedback.stored import Judgements


def _read_of_judgements(config: ProjectConfig) -> list[str]:
    """The user's own function also sees the other columns of their rows."""
    return [*JUDGEMENT_FILES, f"{DETAILS}.parquet"] if config.losses.is_users_own else JUDGEMENT_FILES


@asset(
    settings=[*LEARNING_SETTINGS, "losses"],
    files=[*LEARNING_FILES, files.SCORER],
    plugins=[plugins.kinds],
    uses_device=True,
)
def sample_losses(
    context: Context,
    raw_images: ImageContents,
    judgements: Annotated[Judgements, Only(_read_of_judgements)],
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """Each training judgement's loss under a head that never saw its group, or under your own function."""
    config = context.config
    if config.losses.is_users_own:
        from curation_pipeline.mining.losses.score_file import RowScorer, losses_from_user_function

        scorer = RowScorer(config.losses, config.root, context.inputs.sources)
        return losses_from_user_function(scorer, judgements, raw_images, context.accelerator, context.memo_path(SCORED))
    if why := why_nothing_to_learn(context, judgements, image_embeddings):
        return Tables.empty(SAMPLE_LOSSES, why)
    from curation_pipeline.mining.losses.table import losses_out_of_fold, losses_under_checkpoint

    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings)
    if config.losses.checkpoint:
        vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
        return losses_under_checkpoint(judgements, learners, config.resolve(config.losses.checkpoint), vectors)
    return losses_out_of_fold(judgements, learners)
