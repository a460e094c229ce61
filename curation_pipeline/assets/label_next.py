"""The asset `label_next`: which questions to ask raters next.

A *question* is an image or a pair to show a rater. An *aspect* is what is judged, such as quality. A *task* is the
labels of one aspect that one scoring model learns from, and a *learner* holds a task with its embeddings.
"""

from typing import Annotated

from curation_pipeline.assets import plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.learning import LEARNING_FILES, LEARNING_SETTINGS, EmbeddingsInput, load_learners
from curation_pipeline.core.store.schemas import LABEL_NEXT_SCHEMA, OPEN_QUESTIONS_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.prompts import files_and_prompts
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages


@asset(settings=[*LEARNING_SETTINGS, "label_next"], files=LEARNING_FILES, plugins=[plugins.kinds])
def label_next(
    context: Context,
    reward_checkpoint: Output,
    review_queue: Annotated[Output, Only((f"{OPEN_QUESTIONS_TABLE}.parquet",))],
    raw_images: RawImages,
    judgements: Judgements,
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """The new images or pairs that would teach the model most, and the questions that need another vote."""
    config = context.config
    embeddings = image_embeddings.open(prompt_embeddings)
    if not config.label_next.budget:
        return Tables.empty(LABEL_NEXT_SCHEMA, "The budget is 0.")
    candidates = files_and_prompts(raw_images, judgements)
    if embeddings is None or not len(candidates):
        return Tables.empty(LABEL_NEXT_SCHEMA, "No image is embedded.")
    from curation_pipeline.mining.label_next.chooser import QuestionChooser
    from curation_pipeline.mining.label_next.table import (
        aspect_without_labels,
        checkpoint_if_same_encoder,
        label_next_table,
        task_to_ask_about,
    )
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

    checkpoint = None if reward_checkpoint.is_empty else Checkpoint.load(reward_checkpoint.folder)
    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings)
    task = task_to_ask_about(learners, config, checkpoint)
    if task:
        aspect = task.aspect
        guiding_checkpoint = checkpoint_if_same_encoder(checkpoint, embeddings.info)
    else:  # the aspect has no labels yet, so questions are chosen by the embeddings alone
        aspect = aspect_without_labels(config, checkpoint)
        guiding_checkpoint = None
    has_prompts = prompt_embeddings.encoder is not None
    chooser = QuestionChooser(embeddings, task, guiding_checkpoint, prompts=has_prompts, seed=config.seed)
    return label_next_table(chooser, aspect, candidates, judgements, review_queue, config)
