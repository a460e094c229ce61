"""The work of the pipeline's steps `image_embeddings` and `prompt_embeddings`: embedding all that a project has.

`raw_images` is the earlier step, whose *scan* reads and checks the image files without decoding them. A table of
*failures* has the `image_id`, the `reason` and the `decoder`'s version for each image that then failed to decode.
"""

from collections.abc import Mapping, Sequence, Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.undecodable import with_decoding_failures
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.caching_embedder import CachingEmbedder, want_image_views
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import Rejected
from curation_pipeline.images.catalog import FileChanged, usable_images
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.images.raw_images_output import RawImages

_PROMPTS_SCHEMA = pa.schema({"prompt_id": pa.string(), "prompt": pa.string(), "truncated": pa.bool_()})
_MAX_VECTORS_PER_READ = 8192


def embed_all_images(
    embedder: CachingEmbedder, images: RawImages, masked: pa.ChunkedArray, begun: Set[str], *, flip: bool
) -> EmbeddingsResult:
    """Embeds each usable image that the cache lacks, and returns the result of `image_embeddings`.

    Its table has the `image_id` of every image that has vectors, new or old.

    Args:
        embedder: The project's encoders and cache.
        images: The stored `raw_images`.
        masked: The ids of the images that have a mask. Only they get patch tokens.
        begun: The ids of the images that were embedded during this run's scan. They count as computed, not reused.
        flip: Whether the mirror images are embedded too.
    """
    scanned_ids = _scanned_ids(images)
    failures = _earlier_failures(images, scanned_ids)
    ids = _without(scanned_ids, failures["image_id"])
    masked_ids = ids.filter(pc.is_in(ids, masked))
    wanted = want_image_views(pack_ids(ids), pack_ids(masked_ids), flip=flip)
    embeddings, computed, new_failures = embedder.embed_images(
        "image_embeddings", lambda: usable_images(images.output.table()), wanted
    )
    if begun:
        is_begun = pc.is_in(ids, pa.array(begun, pa.string()))
        computed |= set(ids.filter(is_begun).to_pylist())

    failures = _add_failures(failures, new_failures)
    preview = _paths_and_reasons(failures, images) if len(failures) else None
    metadata = {
        "computed": len(computed - new_failures.keys()),
        "reused": len(ids) - len(computed),
        "rejected": len(failures),
        "rows": len(scanned_ids),
        "first_rejection": f"{preview['path'][0]}: {preview['reason'][0]}" if preview else "",
        "encoder": embeddings.info.label,
        "untrained": embeddings.info.untrained,
        "features": sum(embeddings.info.image_views.values()),
        "with_patch_tokens": len(masked_ids),
    }
    table = pa.table({"image_id": _without(ids, failures["image_id"])})
    return EmbeddingsResult(table, embeddings, flip, metadata=metadata, undecodable=failures, preview=preview)


def skip_image_embedding(images: RawImages, note: str) -> EmbeddingsResult:
    """Returns an empty result of `image_embeddings`, with a `note` that tells the user why it is empty."""
    no_images = pa.table({"image_id": pa.array([], pa.string())})
    failures = _earlier_failures(images, _scanned_ids(images))
    return EmbeddingsResult(no_images, metadata={"note": note}, undecodable=failures)


def embed_all_prompts(embedder: CachingEmbedder, prompts: Sequence[str]) -> EmbeddingsResult:
    """Embeds each of the distinct prompts that the cache lacks, and returns the result of `prompt_embeddings`.

    Its table has each prompt's `prompt_id`, its text, and whether it was `truncated`. It is empty if no encoder has a
    text tower.
    """
    known_info = embedder.known_info
    if known_info and not known_info.text_views:
        return skip_prompt_embedding(embedder, _no_text_tower_reason(known_info))
    embeddings, computed, _ = embedder.embed_prompts("prompt_embeddings", prompts)
    if not embeddings.info.text_views:
        return skip_prompt_embedding(embedder, _no_text_tower_reason(embeddings.info))

    ids = [prompt_id(prompt) for prompt in prompts]
    is_truncated = _read_truncation_flags(embeddings, ids)
    truncated_count = int(is_truncated.sum())
    metadata = {
        "computed": len(computed),
        "reused": len(prompts) - len(computed),
        "truncated": truncated_count,
        "encoder": embeddings.info.label,
    }
    if truncated_count:
        note = f"{truncated_count:,} of {len(prompts):,} prompts are longer than the encoder takes, and were cut short."
        if not embeddings.info.reads_phrases:
            note += " Set 'phrases: true' to read more of them."
        metadata["note"] = note
    table = pa.table([ids, prompts, is_truncated], schema=_PROMPTS_SCHEMA)
    return EmbeddingsResult(table, embeddings, metadata=metadata)


def skip_prompt_embedding(embedder: CachingEmbedder, why: str) -> EmbeddingsResult:
    """Returns an empty result of `prompt_embeddings`, and tells the cache that no prompt's vector is needed.

    `why` starts the sentence that tells the user so.
    """
    embedder.cache.record_use(embedder.workdir, "prompt_embeddings", [])
    metadata = {"note": f"{why}, so images are scored alone.", "truncated": 0}
    return EmbeddingsResult(_PROMPTS_SCHEMA.empty_table(), metadata=metadata)


def _scanned_ids(images: RawImages) -> pa.Array:
    """Returns the sorted, distinct ids of the images that passed the scan's checks."""
    table = images.output.table(columns=["image_id", "status"])
    return pc.unique(usable_images(table)["image_id"]).sort()


def _earlier_failures(images: RawImages, ids: pa.Array) -> pa.Table:
    """Returns the recorded failures of this decoder on these images. The same bytes would only fail again."""
    failures = images.undecodable.filter(pc.field("decoder") == DECODER_VERSION)
    return failures.filter(pc.is_in(failures["image_id"], ids)) if len(failures) else failures


def _add_failures(failures: pa.Table, new_failures: Mapping[str, Rejected]) -> pa.Table:
    """Returns the table of undecodable images with the new failures added, sorted by id.

    A file that changed since the scan is recorded without a decoder's version, so that it is tried again.
    """
    changed_files = {}
    undecodable = {}
    for image_id, problem in new_failures.items():
        if isinstance(problem, FileChanged):
            changed_files[image_id] = str(problem)
        else:
            undecodable[image_id] = str(problem)
    failures = with_decoding_failures(failures, changed_files, None)
    return with_decoding_failures(failures, undecodable, DECODER_VERSION).sort_by("image_id")


def _paths_and_reasons(failures: pa.Table, images: RawImages) -> pa.Table:
    """Returns the failures as the user is shown them: by path, and not by id."""
    files = images.output.table(columns=["image_id", "path"])
    paths = files["path"].take(pc.index_in(failures["image_id"], files["image_id"]))
    return pa.table({"path": paths, "reason": failures["reason"]})


def _without(ids: pa.Array, excluded: pa.ChunkedArray) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, excluded))) if len(excluded) else ids


def _read_truncation_flags(embeddings: Embeddings, prompt_ids: Sequence[str]) -> np.ndarray:
    """Returns bool [n]: whether any encoder cut each prompt short. The last value of a cached vector says so."""
    is_truncated = np.zeros(len(prompt_ids), bool)
    read_count = len(prompt_ids) // _MAX_VECTORS_PER_READ + 1
    for name in embeddings.info.text_views:
        space = embeddings.space(View(name))
        positions = space.require(pack_ids(prompt_ids))
        for rows in np.array_split(np.argsort(positions), read_count):
            is_truncated[rows] |= space.read(positions[rows])[:, -1] > 0
    return is_truncated


def _no_text_tower_reason(encoder: EncoderInfo) -> str:
    return "None of the encoders has a text tower" if encoder.beside else f"{encoder.name} has no text tower"
