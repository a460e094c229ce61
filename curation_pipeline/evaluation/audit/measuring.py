"""Measuring how a checkpoint's scores move when a few images are changed, or given a wrong prompt."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import stdtrit

from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.layout import TUNED_USE_PREFIX
from curation_pipeline.core.store.vectors import pack_ids, unpack_ids
from curation_pipeline.encoders.caching_embedder import want_image_views
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.evaluation.audit.changes import CHANGES, CHANGES_VERSION, LONGEST_SIDE, UNCHANGED
from curation_pipeline.evaluation.audit.sentences import WRONG_PROMPT
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.images.catalog import StoredImage, read_images
from curation_pipeline.images.thumbnails import thumbnail
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.head import Head
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

Row = dict[str, Any]
_IMAGES, _FEWEST_IMAGES = 12, 4


@torch.no_grad()
def audit(checkpoint: Checkpoint, tasks: Mapping[str, Task], folder: Path, vectors: CheckpointVectors) -> list[Row]:
    """A row for each change and each aspect whose score says how good an image is. `tasks` are by aspect."""
    samples = {aspect: _sample(task) for aspect, task in tasks.items() if task.head == SCORE}
    if not (samples := {aspect: items for aspect, items in samples.items() if len(items) >= _FEWEST_IMAGES}):
        return []
    vectors.for_items(checkpoint, folder, "audited", [(items, False) for items in samples.values()])
    originals = sorted({image for items in samples.values() for image in unpack_ids(items.image_ids)})
    ids = pack_ids(_changed_id(image, change) for image in originals for change in CHANGES)
    embeddings = (
        vectors.embedder_for(checkpoint, folder)
        .embed_generated(
            "audit" if vectors.reads_project_vectors(checkpoint) else f"{TUNED_USE_PREFIX}audit",
            partial(_changed_pictures, vectors, originals),
            want_image_views(ids),
        )
        .embeddings
    )
    if any(embeddings.missing(View(name), ids) for name in embeddings.info.image_views):
        return []
    return [row for aspect, own in samples.items() for row in _shifts(checkpoint.scoring_head(aspect), embeddings, own)]


def _sample(task: Task) -> Items:
    """The images with the lowest ids, which seldom change as labels are added. Their labels play no part."""
    return task.items.take(task.item[np.unique(task.image, return_index=True)[1][:_IMAGES]])


def _changed_id(image: str, change: str) -> str:
    return json_digest(image, change, CHANGES_VERSION)


def _changed_pictures(vectors: CheckpointVectors, originals: Sequence[str], missing: set[str]) -> Iterator[StoredImage]:
    needed = [image for image in originals if any(_changed_id(image, change) in missing for change in CHANGES)]
    log.info("Auditing the scores: embedding %d changed pictures", len(missing))
    for stored in read_images(vectors.embedder.sources, vectors.images.usable(), needed):
        try:
            image = thumbnail(stored.read(), LONGEST_SIDE, Image.Resampling.BICUBIC)
        except Rejected as problem:
            log.warning("This checkpoint gets no audit, since an image cannot be read: %s.", problem)
            return
        for change, apply in CHANGES.items():
            apply(image).save(file := io.BytesIO(), "BMP")
            yield StoredImage(_changed_id(stored.image_id, change), file.getvalue)


def _shifts(head: Head, embeddings: Embeddings, items: Items) -> Iterator[Row]:
    def scores(change: str, prompt: np.ndarray = items.prompt) -> np.ndarray:
        """[2, n]: plain and cautious."""
        ids = pack_ids(_changed_id(image, change) for image in unpack_ids(items.image_ids))
        views = CachedViews(embeddings, Items(ids, prompt, items.prompts), head.features.layout).read(
            np.arange(len(ids))
        )
        plain = head.scores(head(views))
        return torch.stack([plain, head.cautious_scores(views) if head.novelty else plain]).double().numpy()

    before = scores(UNCHANGED)
    for change in (change for change in CHANGES if change != UNCHANGED):
        yield _row(head, change, scores(change) - before)
    given, prompted = np.unique(items.prompt[items.prompt >= 0]), items.prompt >= 0
    if not head.spec.prompts:
        yield _row(head, WRONG_PROMPT, 0 * before)
    elif len(given) > 1 and prompted.sum() >= _FEWEST_IMAGES:
        others = np.random.default_rng(0).integers(1, len(given), len(items))
        wrong = given[(np.searchsorted(given, items.prompt) + others) % len(given)]
        yield _row(head, WRONG_PROMPT, (scores(UNCHANGED, wrong) - before)[:, prompted])


def _row(head: Head, change: str, shifts: np.ndarray) -> Row:
    plain, cautious = shifts
    half = float(stdtrit(len(plain) - 1, 0.975)) * plain.std(ddof=1) / len(plain) ** 0.5
    figures = {"shift": plain.mean(), "low": plain.mean() - half, "high": plain.mean() + half}
    figures |= {"in_deviations": plain.mean() / head.spec.spread}
    row: Row = {"aspect": head.spec.aspect, "change": change} | {
        k: round(float(v), 4) + 0.0 for k, v in figures.items()
    }
    return row | {
        "cautious_shift": round(float(cautious.mean()), 4) + 0.0 if head.novelty else None,
        "images": len(plain),
    }
