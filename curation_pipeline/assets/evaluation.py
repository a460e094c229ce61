"""The asset `evaluation`."""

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
from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.layout import TRAINED_VERSION_SEARCH_FOLDER
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE, EVALUATION_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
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
    raw_images: Annotated[
        RawImages, Only((f"{CONTAINER_ROWS_TABLE}.parquet",))
    ],  # of the files, only the containers' columns count
    judgements: Judgements,
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """Held-out figures with intervals: the checkpoint against chance and the raters, and the subset against others."""
    given = bool(reward_checkpoint.metadata.get("given"))
    if why := why_nothing_to_learn(context, judgements, image_embeddings):
        untested = given and not len(judgements)
        return Tables.empty(EVALUATION_SCHEMA, "This project has no feedback to test it on." if untested else why)
    if reward_checkpoint.is_empty:
        raise StoreError("'reward_checkpoint' was made before there was feedback. Materialize it again first.")
    from curation_pipeline.evaluation.evaluator import Evaluator
    from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
    from curation_pipeline.evaluation.tables import evaluation_tables
    from curation_pipeline.mining.hard_subset import build_arms
    from curation_pipeline.mining.image_issues.trained_versions import seen_with_versions
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
    from curation_pipeline.reward.checkpoints.training_keys import training_keys_of

    config, checkpoint = context.config, Checkpoint.load(reward_checkpoint.folder)
    mined, train = (
        (sample_losses, review_queue, hard_subset),
        TrainSettings.from_stored(checkpoint.lineage.get("train", {})),
    )
    if given:
        train = TrainSettings()
    # An earlier checkpoint that stays in use may hold the fits of other code.
    fitted = (*mined, reward_checkpoint) if reward_checkpoint.metadata.get("promoted") else mined
    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings, *fitted)
    arms = build_arms(judgements, learners, *mined, train, config.evaluation, config.review.threshold)
    vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
    evaluator = Evaluator(judgements, learners, arms, vectors, config.evaluation)
    shortcuts = ShortcutFinder(judgements, raw_images, config.feedback)
    seen = None
    if given or not evaluator.has_todays_judgements(checkpoint):
        seen = seen_with_versions(
            training_keys_of(reward_checkpoint.folder),
            context.given_checkpoint or reward_checkpoint.folder,
            np.concatenate([task.items.image_ids for task in evaluator.tasks]),
            context.cache,
            config.review.duplicate_cosine,
            context.memo_path(TRAINED_VERSION_SEARCH_FOLDER),
        )
    return evaluation_tables(evaluator, shortcuts, arms, checkpoint, reward_checkpoint, config.evaluation, seen)
