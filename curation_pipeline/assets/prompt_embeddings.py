"""The asset `prompt_embeddings`: puts each prompt's vector in the cache, and lists the prompts that have one.

The *text tower* is the half of the encoder that embeds text. The prompts are those of the feedback and the captions.
A head that is taught in the app also needs the vectors of a few *words*, such as those for what the user likes.
"""

import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.project_vectors import embed_all_prompts, skip_prompt_embedding
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.words import QUALITIES, WORDS_TABLE, read_words, words_table


@asset(
    settings=[
        "encoder",
        "detail",
        "phrases",
        "compute.is_int8",
        "prompts",
        "cache",
        "feedback",
        "checkpoint",
        "answers",
    ],
    files=[files.ENCODER, files.WORDS],
    plugins=[plugins.back_end],
    uses_device=True,
    always_runs=True,
)
def prompt_embeddings(context: Context, raw_images: Output, judgements: Output) -> EmbeddingsResult:
    """The text tower's vector for each prompt and caption. Computes only what the cache lacks."""
    result = _embed_prompts(context, raw_images, judgements)
    if any(map(is_from_app, context.config.feedback)):
        words_by_aspect = read_words(context.config)
        texts = [text for words in (*QUALITIES, *words_by_aspect.values()) for text in words.texts]
        context.embedder.embed_prompts("words", texts)
        if words_by_aspect:
            result.beside[WORDS_TABLE] = words_table(words_by_aspect)
    return result


def _embed_prompts(context: Context, raw_images: Output, judgements: Output) -> EmbeddingsResult:
    """Embeds the prompts of the feedback and the captions, unless there are none or nothing would read them."""
    config = context.config
    judged = judgements.table(columns=["prompt", "status"]).filter(pc.field("status").isin([OK, SET_ASIDE]))
    judged_prompts = pc.unique(judged["prompt"]).to_pylist()
    caption_prompts = pc.unique(raw_images.table(columns=["prompt"])["prompt"]).to_pylist()
    prompts = sorted({*judged_prompts, *caption_prompts} - {None})
    if not prompts:
        return skip_prompt_embedding(context.embedder, "There are no prompts")
    if not (config.feedback or config.checkpoint):
        return skip_prompt_embedding(context.embedder, "There is no feedback")
    if not config.prompts:
        return skip_prompt_embedding(context.embedder, "Prompts are turned off")
    return embed_all_prompts(context.embedder, prompts)
