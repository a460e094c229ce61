"""The cached vectors that a checkpoint's heads read: the project's own, or those of its fine-tuned encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from curation_pipeline.encoders.embedder import Embedder
from curation_pipeline.encoders.info import MID, PATCHES, POOLED
from curation_pipeline.encoders.views import Embeddings, View
from curation_pipeline.errors import InputError, StoreError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.stored import Images
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.tasks import Items, Task
from curation_pipeline.store.layout import TUNED_USE, TUNED_WEIGHTS
from curation_pipeline.store.vectors import ID


@dataclass(frozen=True)
class CheckpointVectors:
    """In each call, `folder` holds the checkpoint's files, and `use` names the record that spares its vectors."""

    frozen: Embeddings | None  # the project's own
    has_prompts: bool
    embedder: Embedder
    images: Images

    def can_serve(self, checkpoint: Checkpoint) -> bool:
        return self.has_prompts or not any(head.spec.prompts for head in checkpoint.heads)

    def for_rows(
        self, checkpoint: Checkpoint, folder: Path, use: str, rows: Iterable[tuple[Task, np.ndarray]]
    ) -> Embeddings:
        parts = ((task.items.take(task.items_of(own)), task.head == REGIONS) for task, own in rows)
        return self.for_items(checkpoint, folder, use, list(parts) if checkpoint.base else [])

    def for_items(
        self, checkpoint: Checkpoint, folder: Path, use: str, parts: Sequence[tuple[Items, bool]]
    ) -> Embeddings:
        """Each part is some items, and whether they need patch tokens. A fine-tuned encoder embeds what is missing."""
        if self.frozen is None:
            raise StoreError(
                "The checkpoint needs embeddings that the project no longer has. Materialize everything again."
            )
        checkpoint.require_base(self.frozen.info)
        if checkpoint.base is None:
            return self.frozen
        tuned = replace(self.embedder, spec=replace(self.embedder.spec, tuned=folder / TUNED_WEIGHTS))
        ids, masked = _ids_of(items for items, _ in parts), _ids_of(items for items, patches in parts if patches)
        wanted = {View(POOLED): ids, View(MID): ids, View(PATCHES): masked}
        filled = tuned.embed_images(TUNED_USE + use, self.images.usable, wanted)
        for image, problem in filled.failures.items():
            raise InputError(f"The image {image} cannot be embedded with the fine-tuned encoder: {problem}")
        if any(head.spec.prompts for head in checkpoint.heads):
            prompts = {items.prompts[index] for items, _ in parts for index in np.unique(items.prompt) if index >= 0}
            tuned.embed_prompts(f"{TUNED_USE}{use}-prompts", sorted(prompts))
        return filled.embeddings


def _ids_of(parts: Iterable[Items]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, ID), *(items.image_ids for items in parts)]))
