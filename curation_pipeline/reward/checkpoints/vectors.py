"""The cached vectors that a checkpoint's heads read: the project's, or those of the checkpoint's own encoder.

A *head* is a small model on an encoder's vectors, and a *task* holds the judgements, or *rows*, that it learns from. An
*item* is an image, under a prompt or none.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from curation_pipeline.core.store.layout import TUNED_USE_PREFIX, TUNED_WEIGHTS_FILE
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE
from curation_pipeline.encoders.caching_embedder import CachingEmbedder, want_image_views
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task


@dataclass(frozen=True)
class CheckpointVectors:
    """Gives any checkpoint the vectors of a project's images, and embeds them first if it has another encoder.

    Attributes:
        project_embeddings: The vectors of the project's own, frozen encoder, if it has embedded anything.
        has_prompts: Whether the project embeds its prompts.
        embedder: Embeds with the project's encoder. Its copies embed with others.
        images: The project's images.
    """

    project_embeddings: Embeddings | None
    has_prompts: bool
    embedder: CachingEmbedder
    images: RawImages

    def reads_project_vectors(self, checkpoint: Checkpoint) -> bool:
        """Whether the project's vectors are all that the checkpoint reads.

        They are not if it has a fine-tuned or another encoder, or reads prompts that the project does not embed.
        """
        if _reads_prompts(checkpoint) and not self.has_prompts:
            return False
        return self.project_embeddings is not None and checkpoint.encoder.same_as(self.project_embeddings.info)

    def has_same_patch_grid(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint's encoder has the crop and patches of the project's, to which masks are pooled."""
        if self.project_embeddings is None:
            return True
        project_encoder = self.project_embeddings.info
        crops_alike = checkpoint.encoder.preprocessing.with_detail(0) == project_encoder.preprocessing.with_detail(0)
        return crops_alike and checkpoint.encoder.grid == project_encoder.grid

    def embedder_for(self, checkpoint: Checkpoint, folder: Path) -> CachingEmbedder:
        """Returns an embedder with the encoder of the checkpoint, whose files are in `folder`."""
        if self.project_embeddings is None or not checkpoint.is_based_on(self.project_embeddings.info):
            return replace(self.embedder, spec=EncoderSpec.of_checkpoint(folder), expected_info=checkpoint.encoder)
        tuned_weights = folder / TUNED_WEIGHTS_FILE if checkpoint.base else None
        return replace(self.embedder, spec=replace(self.embedder.spec, tuned=tuned_weights))

    def for_rows(
        self, checkpoint: Checkpoint, folder: Path, use: str, rows: Iterable[tuple[Task, np.ndarray]]
    ) -> Embeddings:
        """As `for_items`, for the images and prompts of some judgements. `rows` pairs tasks with row numbers."""
        if self.project_embeddings and self.reads_project_vectors(checkpoint):
            return self.project_embeddings
        parts = [(task.items.take(task.items_of(task_rows)), task.head == REGIONS) for task, task_rows in rows]
        return self.for_items(checkpoint, folder, use, parts)

    def for_items(
        self, checkpoint: Checkpoint, folder: Path, use: str, parts: Sequence[tuple[Items, bool]]
    ) -> Embeddings:
        """Returns the project's vectors if the checkpoint reads those. Otherwise its encoder embeds what is missing.

        It raises InputError if an image cannot be embedded, and EncoderError if the encoder is not the checkpoint's.

        Args:
            folder: Holds the checkpoint's files.
            use: A name for the purpose, such as "novelty". The vectors are recorded under it, so that cleaning the
                cache spares them.
            parts: Each is some images under their prompts, and whether those need their patch tokens too.
        """
        if self.project_embeddings and self.reads_project_vectors(checkpoint):
            return self.project_embeddings
        embedder = self.embedder_for(checkpoint, folder)
        image_ids = _distinct_image_ids(items for items, _ in parts)
        ids_with_patches = _distinct_image_ids(items for items, needs_patches in parts if needs_patches)
        wanted_views = want_image_views(image_ids, ids_with_patches)
        embedded = embedder.embed_images(TUNED_USE_PREFIX + use, self.images.usable, wanted_views)
        checkpoint.require_encoder(embedded.embeddings.info)
        if embedded.failures:
            image, problem = next(iter(embedded.failures.items()))
            raise InputError(f"The image {image} cannot be embedded with {checkpoint.encoder.label}: {problem}")

        if _reads_prompts(checkpoint):
            prompts: set[str] = set()
            for items, _ in parts:
                prompts.update(items.prompts[index] for index in np.unique(items.prompt) if index >= 0)
            embedder.embed_prompts(f"{TUNED_USE_PREFIX}{use}-prompts", sorted(prompts))
        return embedded.embeddings


def _reads_prompts(checkpoint: Checkpoint) -> bool:
    return any(head.spec.prompts for head in checkpoint.heads)


def _distinct_image_ids(parts: Iterable[Items]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, PACKED_ID_DTYPE), *(items.image_ids for items in parts)]))
