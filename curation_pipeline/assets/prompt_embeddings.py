"""The asset `prompt_embeddings`."""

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
    used = judgements.table(columns=["prompt", "status"]).filter(pc.field("status").isin([OK, SET_ASIDE]))
    captions = raw_images.table(columns=["prompt"])
    prompts = sorted({*pc.unique(used["prompt"]).to_pylist(), *pc.unique(captions["prompt"]).to_pylist()} - {None})
    for why, holds in (
        ("There are no prompts", not prompts),
        ("There is no feedback", not (context.config.feedback or context.config.checkpoint)),
        ("Prompts are turned off", not context.config.prompts),
    ):
        if holds:
            return skip_prompt_embedding(context.embedder, why)
    return embed_all_prompts(context.embedder, prompts)
