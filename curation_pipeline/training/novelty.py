"""Fitting each aspect's novelty to the images that it was trained on."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.arrays.indexing import renumber
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.heads.novelty import MIN_NOVELTY_IMAGES, Novelty, NoveltySpec, fit_novelty
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_MOST_IMAGES = 1280
_USUAL_LIFT = 0.98  # a quantile


@torch.no_grad()
def add_novelty(checkpoint: Checkpoint, tasks: Mapping[str, Task], folder: Path, vectors: CheckpointVectors) -> None:
    """`tasks` has for each aspect the task of its scoring head."""
    samples = {aspect: own for aspect, task in tasks.items() if len((own := _sample(task))[0]) >= MIN_NOVELTY_IMAGES}
    embeddings = vectors.for_items(checkpoint, folder, "novelty", [(items, False) for items, *_ in samples.values()])
    fitted: dict[str, tuple[Novelty, NoveltySpec]] = {}
    for aspect, (items, groups, pictures) in samples.items():
        head = checkpoint.scoring_head(aspect)
        layout = FeatureLayout.of_images(checkpoint.encoder) if head.spec.head == REGIONS else head.features.layout
        views = CachedViews(embeddings, items, layout).read(np.arange(len(items)))
        if (key := array_digest(items.image_ids, groups, pictures)) not in fitted:
            fitted[key] = fit_novelty(checkpoint.encoder, views, groups, pictures)
        novelty, spec = fitted[key]
        head.novelty = novelty
        lift = 0.0 if head.spec.head == REGIONS else float(head.lift(views).quantile(_USUAL_LIFT))
        head.spec = head.spec.model_copy(update={"novelty": spec.model_copy(update={"usual_lift": max(lift, 0.0)})})


def _sample(task: Task) -> tuple[Items, np.ndarray, np.ndarray]:
    """Returns distinct training images, with a number for each one's group and picture.

    Ids are hashes, so the lowest are a fair sample.
    """
    entries = task.entries_of(task.train)
    first = np.unique(task.image[entries], return_index=True)[1][:_MOST_IMAGES]
    groups = np.repeat(task.group[task.train], task.sizes[task.train])[first]
    pictures = task.picture[entries[first]]
    return task.items.take(task.item[entries[first]]), renumber(groups)[1], renumber(pictures)[1]
