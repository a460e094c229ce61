"""The asset `image_scores`: what the checkpoint in use thinks of every image.

The *checkpoint* is the trained reward model. An *aspect* is what is judged, such as quality, and each has a score of
its own.
"""

from curation_pipeline.assets import files
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.assets.learning import EmbeddingsInput, checkpoint_vectors_for
from curation_pipeline.core.store.schemas import IMAGE_SCORES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.answers_read import ANSWERS_TABLE, answers_read
from curation_pipeline.feedback.prompts import files_and_prompts
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.words import WORDS_TABLE, stored_words, words_table
from curation_pipeline.images.raw_images_output import RawImages


@asset(settings=["feedback"], files=[files.UNDECODABLE], uses_device=True)
def image_scores(
    context: Context,
    reward_checkpoint: Output,
    raw_images: RawImages,
    judgements: Judgements,
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> Tables:
    """A score and a percentile for every file, prompt and aspect, labelled or not."""
    if reward_checkpoint.is_empty:
        return Tables.empty(IMAGE_SCORES_SCHEMA, reward_checkpoint.metadata["note"])
    from curation_pipeline.mining.curation.image_scores import score_project_images

    vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
    to_score = files_and_prompts(raw_images, judgements)
    scores = score_project_images(to_score, reward_checkpoint, vectors, context.reusable_previous_output)
    answers = answers_read(judgements, context.config.feedback)
    if len(answers):  # so that the app can tell which of its answers and words these scores do not know
        scores.beside |= {ANSWERS_TABLE: answers, WORDS_TABLE: words_table(stored_words(prompt_embeddings.output))}
    return scores
