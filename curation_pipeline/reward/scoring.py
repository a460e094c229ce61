"""Scoring items from cached vectors, here or on Ray."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from curation_pipeline.compute.accelerator import Accelerator
from curation_pipeline.compute.workers import spread
from curation_pipeline.encoders.views import Embeddings
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.features import CachedViews
from curation_pipeline.reward.tasks import Items

Scores = dict[str, tuple[np.ndarray, np.ndarray]]  # by aspect: each item's score, and its likeliest class or None
_MOST_IN_JOB = 1 << 18


def score_items(checkpoint: Checkpoint, embeddings: Embeddings, items: Items, accelerator: Accelerator) -> Scores:
    """For every aspect but those of masks alone, whose heads read patch tokens that are not cached."""
    if accelerator.settings.engine != "ray" or not len(items):
        return _score(checkpoint, embeddings, items)

    def job(part: slice) -> tuple[int, Items]:
        used, prompt = np.unique(np.append(items.prompt[part], -1), return_inverse=True)
        return part.start, Items(items.image_ids[part], prompt[:-1] - 1, [items.prompts[index] for index in used[1:]])

    setup = _Setup(checkpoint, Embeddings(embeddings.cache, embeddings.info, embeddings.variant))
    parts = dict(spread(accelerator, setup, job, len(items), most=_MOST_IN_JOB, gpu=False))
    ordered = [parts[start] for start in sorted(parts)]
    return {
        aspect: (
            np.concatenate([part[aspect][0] for part in ordered]),
            np.concatenate([part[aspect][1] for part in ordered]),
        )
        for aspect in ordered[0]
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
    aspects = [aspect for aspect in checkpoint.aspects if checkpoint.scoring_head(aspect).spec.head != REGIONS]
    scores = {aspect: (np.zeros(len(items)), np.full(len(items), None, object)) for aspect in aspects}
    if not scores:
        return scores
    layout = max((checkpoint.scoring_head(aspect).features.layout for aspect in scores), key=lambda own: len(own.views))
    cached = CachedViews(embeddings, items, layout)
    for block in cached.blocks(np.arange(len(items))):
        views = cached.read(block)
        for aspect, (score, name) in scores.items():
            head = checkpoint.scoring_head(aspect)
            score[block] = head.scores(head(views)).numpy()
            if classes := checkpoint.head(aspect, CLASSES):
                name[block] = np.array(classes.spec.classes, object)[classes(views)[:, 0].argmax(-1).numpy()]
    return scores
