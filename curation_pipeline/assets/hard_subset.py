"""The asset `hard_subset`: the part of the training judgements that a selection strategy chooses.

A *judgement* is one answer by one rater. The *pool* is the judgements to choose from, with their losses and how likely
each is to be wrong. A *learner* holds the training data of one *head*, the small model that gives a score.
"""

from typing import Annotated

from curation_pipeline.assets import plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.learning import LEARNING_FILES, LEARNING_SETTINGS, EmbeddingsInput, load_learners
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.schemas import HARD_SUBSET_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.strategies.dispatch import strategy_name


@asset(
    settings=[*LEARNING_SETTINGS, "select", "losses.uses_score_function", "losses.loss_field"],
    files=LEARNING_FILES,
    plugins=[plugins.kinds, plugins.strategy],
    overrides="select",
)
def hard_subset(
    context: Context,
    sample_losses: Output,
    review_queue: Annotated[Output, Only((TABLE_FILE,))],
    judgements: Annotated[Judgements, Only((TABLE_FILE,))],
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """The judgements most worth training on, each with the reason why it was chosen."""
    config = context.config
    strategy = strategy_name(config.select, users_loss=config.losses.uses_score_function)
    settings = config.select.override({"strategy": strategy})  # so that the output records a default strategy too
    if not sample_losses.metadata["rows"]:
        note = sample_losses.metadata.get("note", "There are no losses to select by.")
        return Tables.empty(HARD_SUBSET_SCHEMA, note, settings=settings.model_dump())
    from curation_pipeline.mining.hard_subset import build_pool, subset_table

    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings, sample_losses, review_queue)
    pool = build_pool(judgements, learners, sample_losses, review_queue, settings)
    return subset_table(judgements, pool, settings, config.seed, config.losses.loss_field)
