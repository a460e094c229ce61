"""Scoring many images with a checkpoint from their cached vectors, in this process or on Ray.

An *item* is an image, under a prompt or none. An *aspect* is what is judged, such as quality, and a *head* is the small
model that predicts it. *Novelty* is how unlike the training images an image is, from 0 to 100.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.tasks.items import Items

ColumnsByAspect = dict[str, dict[str, np.ndarray]]
_MAX_ITEMS_PER_JOB = 1 << 18


def score_items(
    checkpoint: Checkpoint, embeddings: Embeddings, items: Items, accelerator: Accelerator
) -> ColumnsByAspect:
    """Returns for each aspect the columns `score`, `class` and `novelty`, each with a value for every item.

    What an aspect does not have is NaN, or None for `class`. An aspect of masks alone has NaN for `score`, since its
    head reads patch tokens, which are not cached for every image.
    """
    if accelerator.settings.engine != "ray" or not len(items):
        return _score_here(checkpoint, embeddings, items)

    # A new object, so that nothing that this process has opened is sent along.
    unopened = Embeddings(embeddings.cache, embeddings.info, embeddings.variant, codes=embeddings.codes)
    results = map_on_workers(
        accelerator,
        _WorkerSetup(checkpoint, unopened),
        lambda part: _Job(part.start, _slice_with_own_prompts(items, part)),
        len(items),
        max_job_size=_MAX_ITEMS_PER_JOB,
        gpu=False,
    )
    by_start = dict(results)
    parts = [by_start[start] for start in sorted(by_start)]
    joined: ColumnsByAspect = {}
    for aspect, columns in parts[0].items():
        joined[aspect] = {name: np.concatenate([part[aspect][name] for part in parts]) for name in columns}
    return joined


class _Job(NamedTuple):
    start: int  # the position of its first item among all
    items: Items


@dataclass(frozen=True)
class _WorkerSetup:
    """What each worker is sent once."""

    checkpoint: Checkpoint
    embeddings: Embeddings

    def __call__(self, _: Accelerator) -> Callable[[_Job], tuple[int, ColumnsByAspect]]:
        """Returns the function that does a job, and gives its start with its scores."""
        return lambda job: (job.start, _score_here(self.checkpoint, self.embeddings, job.items))


def _slice_with_own_prompts(items: Items, part: slice) -> Items:
    """Returns some items with only the prompts that they use, so that a job does not carry all of them."""
    # With -1, for no prompt, always among them, it is number 0 and the prompts follow.
    used, renumbered = np.unique(np.append(items.prompt[part], -1), return_inverse=True)
    return Items(items.image_ids[part], renumbered[:-1] - 1, [items.prompts[index] for index in used[1:]])


@torch.no_grad()
def _score_here(checkpoint: Checkpoint, embeddings: Embeddings, items: Items) -> ColumnsByAspect:
    """Returns what `score_items` does, computed in this process. Each vector is read once for all heads."""
    count = len(items)
    heads = {aspect: checkpoint.scoring_head(aspect) for aspect in checkpoint.aspects}
    scores = {
        aspect: {
            "score": np.full(count, np.nan),
            "class": np.full(count, None, object),
            "novelty": np.full(count, np.nan),
        }
        for aspect in heads
    }
    # The layout with the most views has the whole image's, and the prompt's too if any head reads that.
    layouts = [FeatureLayout.of_images(checkpoint.encoder), *(head.features.layout for head in heads.values())]
    cached = CachedViews(embeddings, items, max(layouts, key=lambda layout: len(layout.views)))

    for block in cached.blocks(np.arange(count)):
        views = cached.read(block)
        for aspect, head in heads.items():
            columns = scores[aspect]
            if head.spec.head != REGIONS:
                columns["score"][block] = head.scores(head(views)).numpy()
            if class_head := checkpoint.head(aspect, CLASSES):
                likeliest = class_head(views)[:, 0].argmax(-1).numpy()
                columns["class"][block] = np.array(class_head.spec.classes, object)[likeliest]
            if head.spec.novelty:
                columns["novelty"][block] = head.spec.novelty.percentile(head.distances(views).numpy())
    return scores
