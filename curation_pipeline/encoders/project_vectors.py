"""Embedding all of a project's images, or all of its prompts."""

from collections.abc import Sequence, Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.undecodable import with_decoding_failures
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.caching_embedder import CachingEmbedder, want_image_views
from curation_pipeline.encoders.embeddings import View, prompt_id
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.images.catalog import FileChanged, usable_images
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.images.raw_images_output import RawImages

PROMPTS = pa.schema({"prompt_id": pa.string(), "prompt": pa.string(), "truncated": pa.bool_()})
_READ_TOGETHER = 8192


def embed_all_images(
    embedder: CachingEmbedder, images: RawImages, masked: pa.ChunkedArray, begun: Set[str], *, flip: bool
) -> EmbeddingsResult:
    """Only the `masked` image ids get patch tokens. Those `begun` earlier in this run count as computed."""
    present = _scanned_ids(images)
    failures = lasting_failures(images, present)
    ids = _without(present, failures["image_id"])
    masked = ids.filter(pc.is_in(ids, masked))
    wanted = want_image_views(pack_ids(ids), pack_ids(masked), flip=flip)
    embeddings, computed, failed = embedder.embed_images(
        "image_embeddings", lambda: usable_images(images.output.table()), wanted
    )
    if begun:
        computed |= set(ids.filter(pc.is_in(ids, pa.array(begun, pa.string()))).to_pylist())
    for changed, decoder in ((True, None), (False, DECODER_VERSION)):
        reasons = {
            image: str(problem) for image, problem in failed.items() if isinstance(problem, FileChanged) == changed
        }
        failures = with_decoding_failures(failures, reasons, decoder).sort_by("image_id")
    preview = _with_paths(failures, images) if len(failures) else None
    metadata = {
        "computed": len(computed - failed.keys()),
        "reused": len(ids) - len(computed),
        "rejected": len(failures),
        "rows": len(present),
        "first_rejection": f"{preview['path'][0]}: {preview['reason'][0]}" if preview else "",
        "encoder": embeddings.info.label,
        "untrained": embeddings.info.untrained,
        "features": sum(embeddings.info.image_views.values()),
        "with_patch_tokens": len(masked),
    }
    table = pa.table({"image_id": _without(ids, failures["image_id"])})
    return EmbeddingsResult(table, embeddings, flip, metadata=metadata, undecodable=failures, preview=preview)


def skip_image_embedding(images: RawImages, note: str) -> EmbeddingsResult:
    nothing = pa.table({"image_id": pa.array([], pa.string())})
    return EmbeddingsResult(
        nothing, metadata={"note": note}, undecodable=lasting_failures(images, _scanned_ids(images))
    )


def lasting_failures(images: RawImages, present: pa.Array) -> pa.Table:
    """The same bytes fail the same way, so they are not decoded again."""
    known = images.undecodable.filter(pc.field("decoder") == DECODER_VERSION)
    return known.filter(pc.is_in(known["image_id"], present)) if len(known) else known


def embed_all_prompts(embedder: CachingEmbedder, prompts: Sequence[str]) -> EmbeddingsResult:
    if (known := embedder.known_info) and not known.text_views:
        return skip_prompt_embedding(embedder, _without_text(known))
    embeddings, new, _ = embedder.embed_prompts("prompt_embeddings", prompts)
    if not embeddings.info.text_views:
        return skip_prompt_embedding(embedder, _without_text(embeddings.info))
    ids, cut = list(map(prompt_id, prompts)), np.zeros(len(prompts), bool)
    for space in (embeddings.space(View(name)) for name in embeddings.info.text_views):
        positions = space.require(pack_ids(ids))
        for block in np.array_split(np.argsort(positions), len(ids) // _READ_TOGETHER + 1):
            cut[block] |= space.read(positions[block])[:, -1] > 0
    metadata = {
        "computed": len(new),
        "reused": len(prompts) - len(new),
        "truncated": int(cut.sum()),
        "encoder": embeddings.info.label,
    }
    if cut.any():
        metadata["note"] = (
            f"{cut.sum():,} of {len(prompts):,} prompts are longer than the encoder takes, and were cut short."
        ) + " Set 'phrases: true' to read more of them." * (not embeddings.info.reads_phrases)
    return EmbeddingsResult(pa.table([ids, prompts, cut], schema=PROMPTS), embeddings, metadata=metadata)


def skip_prompt_embedding(embedder: CachingEmbedder, why: str) -> EmbeddingsResult:
    embedder.cache.record_use(embedder.workdir, "prompt_embeddings", [])
    return EmbeddingsResult(
        PROMPTS.empty_table(), metadata={"note": f"{why}, so images are scored alone.", "truncated": 0}
    )


def _without_text(encoder: EncoderInfo) -> str:
    return "None of the encoders has a text tower" if encoder.beside else f"{encoder.name} has no text tower"


def _scanned_ids(images: RawImages) -> pa.Array:
    return pc.unique(usable_images(images.output.table(columns=["image_id", "status"]))["image_id"]).sort()


def _without(ids: pa.Array, others: pa.ChunkedArray) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, others))) if len(others) else ids


def _with_paths(failures: pa.Table, images: RawImages) -> pa.Table:
    files = images.output.table(columns=["image_id", "path"])
    paths = files["path"].take(pc.index_in(failures["image_id"], files["image_id"]))
    return pa.table({"path": paths, "reason": failures["reason"]})
