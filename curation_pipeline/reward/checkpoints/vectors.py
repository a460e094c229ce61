"""The cached vectors that a checkpoint's heads read: the project's own, or those of its own encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from curation_pipeline.core.errors import InputError
from curation_pipeline.core.store.layout import TUNED_USE_PREFIX, TUNED_WEIGHTS_FILE
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE
from curation_pipeline.encoders.caching_embedder import CachingEmbedder, want_image_views
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task


@dataclass(frozen=True)
class CheckpointVectors:
    """In each call, `folder` holds the checkpoint's files, and `use` names the record that spares its vectors."""

    project_embeddings: Embeddings | None  # the project's own
    has_prompts: bool
    embedder: CachingEmbedder
    images: RawImages

    def reads_project_vectors(self, checkpoint: Checkpoint) -> bool:
        """Whether the project's vectors are all that the checkpoint reads.

        They are not if it has a fine-tuned or another encoder, or reads prompts that the project does not embed.
        """
        if not self.has_prompts and any(head.spec.prompts for head in checkpoint.heads):
            return False
        return self.project_embeddings is not None and checkpoint.encoder.same_as(self.project_embeddings.info)

    def has_same_patch_grid(self, checkpoint: Checkpoint) -> bool:
        """Whether its patches lie where the project's encoder has them, for which the masks are pooled."""
        own, projects = (
            checkpoint.encoder,
            self.project_embeddings.info if self.project_embeddings else checkpoint.encoder,
        )
        return own.grid == projects.grid and own.preprocessing.with_detail(0) == projects.preprocessing.with_detail(0)

    def embedder_for(self, checkpoint: Checkpoint, folder: Path) -> CachingEmbedder:
        if self.project_embeddings is None or not checkpoint.is_based_on(self.project_embeddings.info):
            return replace(self.embedder, spec=EncoderSpec.of_checkpoint(folder), expected_info=checkpoint.encoder)
        tuned = folder / TUNED_WEIGHTS_FILE if checkpoint.base else None
        return replace(self.embedder, spec=replace(self.embedder.spec, tuned=tuned))

    def for_rows(
        self, checkpoint: Checkpoint, folder: Path, use: str, rows: Iterable[tuple[Task, np.ndarray]]
    ) -> Embeddings:
        parts = ((task.items.take(task.items_of(own)), task.head == REGIONS) for task, own in rows)
        return self.for_items(checkpoint, folder, use, [] if self.reads_project_vectors(checkpoint) else list(parts))

    def for_items(
        self, checkpoint: Checkpoint, folder: Path, use: str, parts: Sequence[tuple[Items, bool]]
    ) -> Embeddings:
        """Each part is some items, and whether they need patch tokens. Another encoder embeds what is missing."""
        if self.project_embeddings and self.reads_project_vectors(checkpoint):
            return self.project_embeddings
        embedder = self.embedder_for(checkpoint, folder)
        ids, masked = _ids_of(items for items, _ in parts), _ids_of(items for items, patches in parts if patches)
        filled = embedder.embed_images(TUNED_USE_PREFIX + use, self.images.usable, want_image_views(ids, masked))
        checkpoint.require_encoder(filled.embeddings.info)
        for image, problem in filled.failures.items():
            raise InputError(f"The image {image} cannot be embedded with {checkpoint.encoder.label}: {problem}")
        if any(head.spec.prompts for head in checkpoint.heads):
            prompts = {items.prompts[index] for items, _ in parts for index in np.unique(items.prompt) if index >= 0}
            embedder.embed_prompts(f"{TUNED_USE_PREFIX}{use}-prompts", sorted(prompts))
        return filled.embeddings


def _ids_of(parts: Iterable[Items]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, PACKED_ID_DTYPE), *(items.image_ids for items in parts)]))
