"""Decides which answers about *departed* images can still be used, and keeps their vectors from being cleaned away.

An image is departed if it was deleted or edited after someone answered about it in the app. Its vectors cannot be
computed again, so its answers teach only while the cache has those that the project's models read.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.assets.engine.context import Context
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.undecodable import with_decoding_failures
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.caching_embedder import want_image_views
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.arrays import any_in_list, rows_equal
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.stored import departed_images


def keep_vectors_of_departed(context: Context, judgements: Output) -> None:
    """Records in the cache that the departed images' vectors are irreplaceable, so that `curation gc` spares them."""
    context.cache.record_irreplaceable(context.work_path, pack_ids(departed_images(judgements)["image_id"]))


def set_aside_unusable_departed(context: Context, judgements: Output, result: EmbeddingsResult) -> None:
    """Adds the departed images that cannot be learned from to the `undecodable` ones of `image_embeddings`' result.

    Their judgements then read as set aside. The metadata gets a sentence for the user under `unused_answers`.
    """
    departed = departed_images(judgements)
    embeddings = result.embeddings
    if embeddings is None or not len(departed):
        return

    wanted = want_image_views(pack_ids(departed["image_id"]), flip=result.flip)(embeddings.info)
    unusable_ids = set[str]().union(*(embeddings.missing(view, ids) for view, ids in wanted.items()))
    cause = "the cache has no embedding of them by this encoder"
    has_cached_images = len(unusable_ids) < len(departed)
    if has_cached_images and (reader := _reader_of_pixels(context, embeddings.info)):
        unusable_ids = set(departed["image_id"].to_pylist())
        cause = f"{reader} needs the pictures themselves"
    if not unusable_ids:
        return

    assert result.undecodable is not None
    reasons = dict.fromkeys(sorted(unusable_ids), f"it is among the deleted or changed images, and {cause}")
    result.undecodable = with_decoding_failures(result.undecodable, reasons, decoder=None)
    unusable = departed.filter(pc.field("image_id").isin(list(unusable_ids)))
    if sentence := _describe_unused_answers(judgements, unusable, cause):
        result.metadata["unused_answers"] = sentence


def _reader_of_pixels(context: Context, encoder: EncoderInfo) -> str | None:
    """Names the part of the run for which the vectors of the project's `encoder` will not do, if there is one."""
    config = context.config
    if config.train.mode == "finetune":
        return "fine-tuning"
    if config.losses.uses_score_function:
        return "your score function"
    for folder in _checkpoints_that_score_labels(context):
        if not EncoderInfo.model_validate(read_manifest(folder)["encoder"]).same_as(encoder):
            return "a checkpoint with another encoder"
    return None


def _checkpoints_that_score_labels(context: Context) -> Iterator[Path]:
    """Yields the folders of the checkpoint in use, and of any that gives the losses."""
    config = context.config
    in_use = WorkFolder(context.work_path).latest(CHECKPOINT_ASSET)
    if context.given_checkpoint:
        yield context.given_checkpoint
    elif in_use and not in_use.is_empty:
        yield in_use.folder
    if config.losses.checkpoint:
        yield config.resolve(config.losses.checkpoint)


def _describe_unused_answers(judgements: Output, unusable: pa.Table, cause: str) -> str:
    """Says how many answers are about the `unusable` images, and why that matters. It is "" if there are none."""
    table = judgements.table(columns=["status", "image_ids"])
    is_unused = rows_equal(table["status"], OK) & any_in_list(table["image_ids"], unusable["image_id"])
    if not is_unused.any():
        return ""
    answers = counted(int(is_unused.sum()), "answer")
    return (
        f"Training leaves out {answers} about deleted or changed pictures, such as {unusable['path'][0]}: {cause}. "
        "Put the pictures back to have them count."
    )
