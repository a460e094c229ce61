"""The asset `image_embeddings`."""

from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.project_vectors import embed_all_images, skip_image_embedding
from curation_pipeline.feedback.judgements import DROPPED, OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.raw_images_output import RawImages

_NOT_NEEDED = "Nothing here needs embeddings: the losses come from the score file, and there is no feedback."


# After the judgements, so that a wrong column stops a run early and masked images get patch tokens in one pass.
@asset(
    settings=[
        "encoder",
        "detail",
        "phrases",
        "flip",
        "cache",
        "compute.cache_variant",
        "compute.is_int8",
        "losses.uses_score_function",
        "feedback",
        "checkpoint",
    ],
    files=[files.ENCODER],
    plugins=[plugins.back_end],
    uses_device=True,
    always_runs=True,
)
def image_embeddings(
    context: Context, raw_images: RawImages, judgements: Annotated[Output | None, Only((TABLE_FILE,))]
) -> EmbeddingsResult:
    """The encoders' features for each image. Computes only what the cache lacks."""
    config = context.config
    if not needs_embeddings(config):
        return skip_image_embedding(raw_images, _NOT_NEEDED)
    begun = context.pop_early_work("image_embeddings")
    return embed_all_images(context.embedder, raw_images, _masked_images(judgements), begun, flip=config.flip)


def needs_embeddings(config: ProjectConfig) -> bool:
    return bool(config.feedback or config.checkpoint or not config.losses.uses_score_function)


def _masked_images(judgements: Output | None) -> pa.Array | pa.ChunkedArray:
    """Images can be embedded before there are judgements."""
    present = pc.unique(judgements.table(columns=["kind"])["kind"]).to_pylist() if judgements else []
    kinds = [name for name in present if name in KINDS and KINDS[name].head == REGIONS]
    if not (judgements and kinds):
        return pa.array([], pa.string())
    table = judgements.table(columns=["kind", "status", "reason", "image_ids"])
    is_reviewed = (pc.field("status") == OK) | pc.field("reason").isin([DROPPED])  # review reads dropped masks too
    return pc.list_flatten(table.filter(pc.field("kind").isin(kinds) & is_reviewed)["image_ids"])
