"""Fitting each aspect's *novelty*: the measure of how unlike its training images an image is.

An *aspect* is what is judged, such as quality. Its *scoring head* is the small model that gives its score, from
*views*: the encoder's vectors [n, ...] by name. A *task* holds the judgements that a head learned from, and a *group*
is those of them that share a split, such as one prompt's.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.heap import keeping_freed_memory
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.arrays.indexing import renumber
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.heads.head import Head
from curation_pipeline.reward.heads.novelty import MIN_NOVELTY_IMAGES, Novelty, NoveltySpec, fit_novelty
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_MAX_IMAGES = 1280
_USUAL_LIFT_QUANTILE = 0.98


class _TrainingImages(NamedTuple):
    """Distinct training images, with a number from 0 for each one's group and picture, both [images].

    Copies and crops of an image are one *picture*.
    """

    items: Items
    groups: np.ndarray
    pictures: np.ndarray


@torch.no_grad()
def add_novelty(checkpoint: Checkpoint, tasks: Mapping[str, Task], folder: Path, vectors: CheckpointVectors) -> None:
    """Gives each aspect's scoring head a measure of novelty, in place, unless it has too few training images.

    Args:
        checkpoint: The model.
        tasks: For each aspect, the judgements that its score was learned from.
        folder: Holds the encoder's fine-tuned weights, if it has any.
        vectors: Gives the cached vectors of the checkpoint's encoder.
    """
    samples = {aspect: _sample_training_images(task) for aspect, task in tasks.items()}
    samples = {aspect: sample for aspect, sample in samples.items() if len(sample.items) >= MIN_NOVELTY_IMAGES}
    embeddings = vectors.for_items(
        checkpoint, folder, "novelty", [(sample.items, False) for sample in samples.values()]
    )
    fits: dict[str, tuple[Novelty, NoveltySpec]] = {}  # aspects with the same images share one
    for aspect, (items, groups, pictures) in samples.items():
        head = checkpoint.scoring_head(aspect)
        # A head for masks reads patches, but novelty is always that of the whole image.
        layout = FeatureLayout.of_images(checkpoint.encoder) if head.spec.head == REGIONS else head.features.layout
        views = CachedViews(embeddings, items, layout).read(np.arange(len(items)))
        key = array_digest(items.image_ids, groups, pictures)
        with keeping_freed_memory(of_any_size=True):  # each fold makes the features anew, tens of megabytes of them
            if key not in fits:
                fits[key] = fit_novelty(checkpoint.encoder, views, groups, pictures)
            head.novelty, spec = fits[key]
            spec = spec.model_copy(update={"usual_lift": _usual_lift(head, views)})
        head.spec = head.spec.model_copy(update={"novelty": spec})


def _usual_lift(head: Head, views: Mapping[str, torch.Tensor]) -> float:
    """Returns the lift that few training images exceed, above which the cautious score subtracts a penalty.

    An image's *lift* is what its score gains from features outside the training images' strongest axes.
    """
    if head.spec.head == REGIONS:
        return 0.0
    return max(float(head.lift(views).quantile(_USUAL_LIFT_QUANTILE)), 0.0)


def _sample_training_images(task: Task) -> _TrainingImages:
    """Returns up to `_MAX_IMAGES` training images with the lowest ids. Ids are hashes, so it is a fair sample."""
    entries = task.entries_of(task.train)  # an entry is one image of one judgement
    group_of_entry = np.repeat(task.group[task.train], task.sizes[task.train])
    _, first_of_image = np.unique(task.image[entries], return_index=True)
    chosen = first_of_image[:_MAX_IMAGES]
    _, groups = renumber(group_of_entry[chosen])
    _, pictures = renumber(task.picture[entries[chosen]])
    return _TrainingImages(task.items.take(task.item[entries[chosen]]), groups, pictures)
