"""The asset `image_embeddings`: puts each image's vectors in the cache, and lists the images that have them."""

from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.departed_images import keep_vectors_of_departed, set_aside_unusable_departed
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.schemas import DEPARTED_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.project_vectors import embed_all_images, skip_image_embedding
from curation_pipeline.feedback.judgements import DROPPED, OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.raw_images_output import RawImages

_NOT_NEEDED_NOTE = "Nothing here needs embeddings: the losses come from the score file, and there is no feedback."


# It runs after `judgements`, so that a wrong column name stops a run before the slow part, and so that the images
# with masks are known, which need more vectors.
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
        "losses.checkpoint",
        "train.mode",
        "feedback",
        "checkpoint",
    ],
    files=[files.ENCODER],
    plugins=[plugins.back_end],
    uses_device=True,
    always_runs=True,
)
def image_embeddings(
    context: Context,
    raw_images: RawImages,
    judgements: Annotated[Output | None, Only((TABLE_FILE, f"{DEPARTED_TABLE}.parquet"))],
) -> EmbeddingsResult:
    """The encoders' features for each image. Computes only what the cache lacks."""
    config = context.config
    if not needs_embeddings(config):
        return skip_image_embedding(raw_images, _NOT_NEEDED_NOTE)
    embedded_during_scan = context.pop_early_work("image_embeddings")
    masked_ids = _ids_of_masked_images(judgements)
    if judgements:  # first, so that a run which is stopped while it embeds leaves them safe from cleaning
        keep_vectors_of_departed(context, judgements)
    result = embed_all_images(context.embedder, raw_images, masked_ids, embedded_during_scan, flip=config.flip)
    if judgements:
        set_aside_unusable_departed(context, judgements, result)
    return result


def needs_embeddings(config: ProjectConfig) -> bool:
    """Whether the project uses embeddings at all. One that only selects by the user's own loss function does not."""
    return bool(config.feedback or config.checkpoint or not config.losses.uses_score_function)


def _ids_of_masked_images(judgements: Output | None) -> pa.Array | pa.ChunkedArray:
    """Returns the ids, which may repeat, of the images whose label is a mask. Those need a vector for each patch."""
    no_ids = pa.array([], pa.string())
    if judgements is None:  # images can be embedded before any feedback is read
        return no_ids
    kinds_in_use = pc.unique(judgements.table(columns=["kind"])["kind"]).to_pylist()
    mask_kinds = [name for name in kinds_in_use if name in KINDS and KINDS[name].head == REGIONS]
    if not mask_kinds:
        return no_ids
    table = judgements.table(columns=["kind", "status", "reason", "image_ids"])
    is_mask = pc.field("kind").isin(mask_kinds)
    is_read_later = (pc.field("status") == OK) | pc.field("reason").isin([DROPPED])  # review reads dropped masks too
    return pc.list_flatten(table.filter(is_mask & is_read_later)["image_ids"])
