"""The asset `review_queue`: which labels and raters look wrong, and the consensus on each image.

A *judgement* is one answer by one rater. The *consensus* is the best estimate of what many raters would say. A
*learner* holds the training data of one *head*, the small model that turns embeddings into a score.
"""

from curation_pipeline.assets import plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.assets.learning import (
    LEARNING_FILES,
    LEARNING_SETTINGS,
    EmbeddingsInput,
    load_learners,
    why_nothing_to_learn,
)
from curation_pipeline.core.store.schemas import REVIEW_QUEUE_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.stored import Judgements


@asset(
    settings=[*LEARNING_SETTINGS, "review.threshold"],
    files=LEARNING_FILES,
    plugins=[plugins.kinds],
)
def review_queue(
    context: Context,
    sample_losses: Output,
    judgements: Judgements,
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """Training judgements by how likely their label is wrong, with a suggested label; also raters and the consensus."""
    if reason := why_nothing_to_learn(context, judgements, image_embeddings):
        return Tables.empty(REVIEW_QUEUE_SCHEMA, reason)
    from curation_pipeline.mining.review.table import review_tables

    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings, sample_losses)
    config = context.config
    tables = review_tables(judgements, learners, sample_losses, config.feedback, config.review.threshold)
    # By this, curation tells whether the consensus is still that of the current judgements.
    tables.metadata["judgements_version"] = judgements.output.table_version()
    return tables
