"""The asset `evaluation`: how good the checkpoint in use is, on judgements that it was not trained on.

The *checkpoint* is the trained reward model, and its *lineage* records how it was trained. A *judgement* is one answer
by one rater, and a *figure* is a measured metric. A *head* is the small model that turns embeddings into a score, and a
*learner* holds one head's training data and fits it. A *shortcut* is a fact beside the picture, such as its generator,
that predicts the labels.
"""

from typing import Annotated

import numpy as np

from curation_pipeline.assets import plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.learning import (
    LEARNING_FILES,
    LEARNING_SETTINGS,
    EmbeddingsInput,
    checkpoint_vectors_for,
    load_learners,
    why_nothing_to_learn,
)
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.store.layout import TRAINED_VERSION_SEARCH_FOLDER
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE, EVALUATION_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages


@asset(
    settings=[*LEARNING_SETTINGS, "evaluation", "review.threshold", "review.duplicate_cosine", "checkpoint"],
    files=LEARNING_FILES,
    plugins=[plugins.kinds, plugins.strategy, plugins.rival_strategies],
    uses_device=True,
)
def evaluation(
    context: Context,
    reward_checkpoint: Output,
    sample_losses: Output,
    review_queue: Output,
    hard_subset: Output,
    raw_images: Annotated[RawImages, Only((f"{CONTAINER_ROWS_TABLE}.parquet",))],  # columns that may be a shortcut
    judgements: Judgements,
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """Held-out figures with intervals: the checkpoint against chance and the raters, and the subset against others."""
    is_trained_elsewhere = bool(reward_checkpoint.metadata.get("given"))
    if reason := why_nothing_to_learn(context, judgements, image_embeddings):
        if is_trained_elsewhere and not len(judgements):
            reason = "This project has no feedback to test it on."
        return Tables.empty(EVALUATION_SCHEMA, reason)
    if reward_checkpoint.is_empty:
        raise StoreError("'reward_checkpoint' was made before there was feedback. Use 'curation run' first.")
    from curation_pipeline.evaluation.evaluator import Evaluator
    from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
    from curation_pipeline.evaluation.tables import evaluation_tables
    from curation_pipeline.mining.hard_subset import build_arms
    from curation_pipeline.mining.image_issues.trained_versions import seen_with_versions
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
    from curation_pipeline.reward.checkpoints.training_keys import training_keys_of

    config = context.config
    checkpoint = Checkpoint.load(reward_checkpoint.folder)
    if is_trained_elsewhere:
        train_settings = TrainSettings()
    else:
        train_settings = TrainSettings.from_stored(checkpoint.lineage.get("train", {}))

    outputs_with_fits = [sample_losses, review_queue, hard_subset]
    if reward_checkpoint.metadata.get("promoted"):  # an earlier checkpoint may hold the fits of other code
        outputs_with_fits.append(reward_checkpoint)
    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings, *outputs_with_fits)
    # Arms are the rival heads, trained on all the data, on the subset, on a random draw, and so on.
    arms = build_arms(
        judgements,
        learners,
        sample_losses,
        review_queue,
        hard_subset,
        train_settings,
        config.evaluation,
        config.review.threshold,
    )
    vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
    evaluator = Evaluator(judgements, learners, arms, vectors, config.evaluation)
    shortcuts = ShortcutFinder(judgements, raw_images, config.feedback)

    # A checkpoint that learned from other judgements than today's may have seen today's held-out images, or copies.
    trained_on = None
    if is_trained_elsewhere or not evaluator.has_todays_judgements(checkpoint):
        trained_on = seen_with_versions(
            training_keys_of(reward_checkpoint.folder),
            context.given_checkpoint or reward_checkpoint.folder,
            np.concatenate([task.items.image_ids for task in evaluator.tasks]),
            context.cache,
            config.review.duplicate_cosine,
            context.memo_path(TRAINED_VERSION_SEARCH_FOLDER),
        )
    return evaluation_tables(evaluator, shortcuts, arms, checkpoint, reward_checkpoint, config.evaluation, trained_on)
