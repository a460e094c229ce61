"""The asset `prompt_embeddings`: puts each prompt's vector in the cache, and lists the prompts that have one.

The *text tower* is the half of the encoder that embeds text. The prompts are those of the feedback and the captions.
"""

import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.project_vectors import embed_all_prompts, skip_prompt_embedding
from curation_pipeline.feedback.judgements import OK, SET_ASIDE


@asset(
    settings=["encoder", "detail", "phrases", "compute.is_int8", "prompts", "cache", "feedback", "checkpoint"],
    files=[files.ENCODER],
    plugins=[plugins.back_end],
    uses_device=True,
    always_runs=True,
)
def prompt_embeddings(context: Context, raw_images: Output, judgements: Output) -> EmbeddingsResult:
    """The text tower's vector for each prompt and caption. Computes only what the cache lacks."""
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
