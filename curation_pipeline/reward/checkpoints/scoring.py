"""Scoring items from cached vectors, here or on Ray."""

from collections.abc import Callable
from dataclasses import dataclass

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

Scores = dict[str, dict[str, np.ndarray]]  # by aspect, the columns `score`, `class` and `novelty`
_MOST_IN_JOB = 1 << 18


def score_items(checkpoint: Checkpoint, embeddings: Embeddings, items: Items, accelerator: Accelerator) -> Scores:
    """An aspect of masks alone gets no `score`, since its head reads patch tokens that are not cached."""
    if accelerator.settings.engine != "ray" or not len(items):
        return _score(checkpoint, embeddings, items)

    def job(part: slice) -> tuple[int, Items]:
        used, prompt = np.unique(np.append(items.prompt[part], -1), return_inverse=True)
        return part.start, Items(items.image_ids[part], prompt[:-1] - 1, [items.prompts[index] for index in used[1:]])

    setup = _Setup(
        checkpoint, Embeddings(embeddings.cache, embeddings.info, embeddings.variant, codes=embeddings.codes)
    )
    parts = dict(map_on_workers(accelerator, setup, job, len(items), max_job_size=_MOST_IN_JOB, gpu=False))
    ordered = [parts[start] for start in sorted(parts)]
    return {
        aspect: {column: np.concatenate([part[aspect][column] for part in ordered]) for column in columns}
        for aspect, columns in ordered[0].items()
    }


@dataclass(frozen=True)
class _Setup:
    checkpoint: Checkpoint
    embeddings: Embeddings

    def __call__(self, _: Accelerator) -> Callable[[tuple[int, Items]], tuple[int, Scores]]:
        return lambda job: (job[0], _score(self.checkpoint, self.embeddings, job[1]))


@torch.no_grad()
def _score(checkpoint: Checkpoint, embeddings: Embeddings, items: Items) -> Scores:
    """Each vector is read once for all heads."""
    heads, count = [checkpoint.scoring_head(aspect) for aspect in checkpoint.aspects], len(items)
    scores = {
        aspect: {
            "score": np.full(count, np.nan),
            "class": np.full(count, None, object),
            "novelty": np.full(count, np.nan),
        }
        for aspect in checkpoint.aspects
    }
    layouts = [FeatureLayout.of_images(checkpoint.encoder), *(head.features.layout for head in heads)]
    cached = CachedViews(embeddings, items, max(layouts, key=lambda own: len(own.views)))
    for block in cached.blocks(np.arange(count)):
        views = cached.read(block)
        for head, columns in zip(heads, scores.values(), strict=True):
            if head.spec.head != REGIONS:
                columns["score"][block] = head.scores(head(views)).numpy()
            if classes := checkpoint.head(head.spec.aspect, CLASSES):
                columns["class"][block] = np.array(classes.spec.classes, object)[
                    classes(views)[:, 0].argmax(-1).numpy()
                ]
            if head.spec.novelty:
                columns["novelty"][block] = head.spec.novelty.percentile(head.distances(views).numpy())
    return scores
