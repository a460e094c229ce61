"""The cached vectors that a checkpoint's heads read: the project's own, or those of its fine-tuned encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from curation_pipeline.encoders.info import MID, PATCHES, POOLED
from curation_pipeline.encoders.views import Embeddings, View
from curation_pipeline.errors import InputError, StoreError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.catalog import usable
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.tasks import Items, Task
from curation_pipeline.stages.embeddings import open_embeddings
from curation_pipeline.stages.filling import fill_images, fill_prompts
from curation_pipeline.stages.learning import Learning
from curation_pipeline.store.layout import TUNED_USE, TUNED_WEIGHTS
from curation_pipeline.store.vectors import unpack_ids


def vectors_for_rows(
    learning: Learning, checkpoint: Checkpoint, folder: Path, use: str, rows: Iterable[tuple[Task, np.ndarray]]
) -> Embeddings:
    parts = [(task.items.take(np.unique(task.item[task.entries_of(own)])), task.head == REGIONS) for task, own in rows]
    return vectors_for(learning, checkpoint, folder, use, parts)


def vectors_for(
    learning: Learning, checkpoint: Checkpoint, folder: Path, use: str, parts: Sequence[tuple[Items, bool]]
) -> Embeddings:
    """Each part is some items, and whether they need patch tokens. A fine-tuned encoder embeds what is missing."""
    run = learning.run
    own = open_embeddings(run.cache, learning.image_embeddings, learning.prompt_embeddings)
    if own is None:
        raise StoreError(
            "The checkpoint needs embeddings that the project no longer has. Materialize everything again."
        )
    checkpoint.require_base(own.info)
    if checkpoint.base is None:
        return own
    spec, use = replace(run.encoder_spec, tuned=folder / TUNED_WEIGHTS), TUNED_USE + use
    ids = sorted({image for items, _ in parts for image in unpack_ids(items.image_ids)})
    masked = sorted({image for items, patches in parts if patches for image in unpack_ids(items.image_ids)})
    wanted = {View(POOLED): ids, View(MID): ids, View(PATCHES): masked}
    filled = fill_images(run, spec, use, usable(run.work.require("raw_images").table()), wanted)
    for image, problem in filled.failures.items():
        raise InputError(f"The image {image} cannot be embedded with the fine-tuned encoder: {problem}")
    if any(head.spec.prompts for head in checkpoint.heads):
        prompts = {items.prompts[index] for items, _ in parts for index in np.unique(items.prompt) if index >= 0}
        fill_prompts(run, spec, f"{use}-prompts", sorted(prompts))
    return filled.embeddings
