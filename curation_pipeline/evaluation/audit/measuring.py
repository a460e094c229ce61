"""Measuring how a checkpoint's scores move when a few images are changed, or are given a wrong prompt.

An *aspect* is what a score judges, such as quality, and an *item* is an image under its prompt. The *cautious* score is
the plain one with a cap, and with penalties for images that are unlike the training images.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import stdtrit

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.layout import TUNED_USE_PREFIX
from curation_pipeline.core.store.vectors import pack_ids, unpack_ids
from curation_pipeline.encoders.caching_embedder import want_image_views
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.errors import Rejected
from curation_pipeline.evaluation.audit.changes import CHANGES, CHANGES_VERSION, LONGEST_SIDE, UNCHANGED
from curation_pipeline.evaluation.audit.sentences import WRONG_PROMPT
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.images.catalog import StoredImage, read_images
from curation_pipeline.images.thumbnails import image_bytes, thumbnail
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.head import Head
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_MAX_IMAGES = 12  # for each aspect
_MIN_IMAGES = 4


@torch.no_grad()
def run_audit(
    checkpoint: Checkpoint, tasks: Mapping[str, Task], folder: Path, vectors: CheckpointVectors
) -> list[dict[str, Any]]:
    """Returns a row for each change and each aspect whose score says how good an image is.

    Args:
        checkpoint: The model.
        tasks: For each aspect, the judgements that its score was learned from. The images come from those.
        folder: Where the checkpoint's files are.
        vectors: Embeds images with the checkpoint's encoder, through the cache.

    Returns:
        Rows with the `aspect`, the `change`, the mean `shift` in score with its interval (`low`, `high`), the shift
        `in_deviations` of the training images' scores, the `cautious_shift`, and the number of `images`. There are none
        if the images are too few or unreadable.
    """
    readable_ids = pack_ids(vectors.images.usable()["image_id"])
    samples = {aspect: _audited_items(task, readable_ids) for aspect, task in tasks.items() if task.head == SCORE}
    samples = {aspect: items for aspect, items in samples.items() if len(items) >= _MIN_IMAGES}
    if not samples:
        return []
    # A fine-tuned encoder may not have embedded these items' prompts yet.
    vectors.for_items(checkpoint, folder, "audited", [(items, False) for items in samples.values()])
    original_ids = sorted({image_id for items in samples.values() for image_id in unpack_ids(items.image_ids)})
    embeddings = _embed_changed_images(checkpoint, folder, vectors, original_ids)
    if embeddings is None:
        return []
    rows: list[dict[str, Any]] = []
    for aspect, items in samples.items():
        rows += _audit_head(checkpoint.scoring_head(aspect), embeddings, items)
    return rows


def _audited_items(task: Task, readable_ids: np.ndarray) -> Items:
    """Returns the task's few readable images with the lowest ids, a choice that seldom changes as labels are added."""
    _, first_entries = np.unique(task.image, return_index=True)
    items = task.item[first_entries]
    is_readable = np.isin(task.items.image_ids[items], readable_ids)
    return task.items.take(items[is_readable][:_MAX_IMAGES])


def _changed_id(image_id: str, change: str) -> str:
    """Returns the id under which the vectors of a changed image are cached."""
    return json_digest(image_id, change, CHANGES_VERSION)


def _embed_changed_images(
    checkpoint: Checkpoint, folder: Path, vectors: CheckpointVectors, original_ids: Sequence[str]
) -> Embeddings | None:
    """Fills the cache with the vectors of each image under each change. Returns None if any could not be made."""
    changed_ids = pack_ids(_changed_id(image_id, change) for image_id in original_ids for change in CHANGES)
    # The name under which the project claims these vectors, so that cleaning the cache spares them.
    use = "audit" if vectors.reads_project_vectors(checkpoint) else f"{TUNED_USE_PREFIX}audit"
    make_images = partial(_changed_images, vectors, original_ids)
    embedder = vectors.embedder_for(checkpoint, folder)
    wanted = want_image_views(changed_ids)
    embeddings = embedder.embed_generated(use, make_images, wanted, title="Audit: embedding").embeddings
    if any(embeddings.missing(View(name), changed_ids) for name in embeddings.info.image_views):
        return None
    return embeddings


def _changed_images(
    vectors: CheckpointVectors, original_ids: Sequence[str], missing_ids: set[str]
) -> Iterator[StoredImage]:
    """Yields all the changed copies of each image that has any among the `missing_ids`. Stops at an unreadable one."""
    needed_ids = [
        image_id for image_id in original_ids if any(_changed_id(image_id, change) in missing_ids for change in CHANGES)
    ]
    log.info("Auditing the scores: embedding %d changed pictures", len(missing_ids))
    for original in read_images(vectors.embedder.sources, vectors.images.usable(), needed_ids):
        try:
            # Cached vectors depend on the filter: another one needs a new CHANGES_VERSION.
            image = thumbnail(original.read(), LONGEST_SIDE, Image.Resampling.BICUBIC)
        except Rejected as problem:
            log.warning("This checkpoint gets no audit, since an image cannot be read: %s.", problem)
            return
        for change, apply in CHANGES.items():
            data = image_bytes(apply(image), "BMP")
            yield StoredImage(_changed_id(original.image_id, change), partial(bytes, data))


def _audit_head(head: Head, embeddings: Embeddings, items: Items) -> Iterator[dict[str, Any]]:
    """Yields a row for each change to the images, and one for a wrong prompt where that can be tried.

    A head that reads no prompts gets a shift of zero for the wrong prompt.
    """
    unchanged_scores = _scores(head, embeddings, items, UNCHANGED)
    for change in CHANGES:
        if change != UNCHANGED:
            yield _summary_row(head, change, _scores(head, embeddings, items, change) - unchanged_scores)

    if not head.spec.prompts:
        yield _summary_row(head, WRONG_PROMPT, np.zeros_like(unchanged_scores))
        return
    has_prompt = items.prompt >= 0
    prompts = np.unique(items.prompt[has_prompt])
    if len(prompts) > 1 and has_prompt.sum() >= _MIN_IMAGES:
        # Moving on by at least one place, and by less than a full turn, never gives an image its own prompt.
        offsets = np.random.default_rng(0).integers(1, len(prompts), len(items))
        wrong_prompts = prompts[(np.searchsorted(prompts, items.prompt) + offsets) % len(prompts)]
        mismatched = Items(items.image_ids, wrong_prompts, items.prompts)
        shifts = _scores(head, embeddings, mismatched, UNCHANGED) - unchanged_scores
        yield _summary_row(head, WRONG_PROMPT, shifts[:, has_prompt])


def _scores(head: Head, embeddings: Embeddings, items: Items, change: str) -> np.ndarray:
    """Returns [2, items]: the plain and the cautious scores of the items' images under a change."""
    changed_ids = pack_ids(_changed_id(image_id, change) for image_id in unpack_ids(items.image_ids))
    changed_items = Items(changed_ids, items.prompt, items.prompts)
    views = CachedViews(embeddings, changed_items, head.features.layout).read(np.arange(len(items)))
    plain = head.scores(head(views))
    cautious = head.cautious_scores(views) if head.novelty else plain
    return torch.stack([plain, cautious]).double().numpy()


def _summary_row(head: Head, change: str, shifts: np.ndarray) -> dict[str, Any]:
    """Returns the mean of `shifts` [2, images], plain and cautious, with Student's 95% interval for the plain one."""
    plain, cautious = shifts
    image_count = len(plain)
    mean = plain.mean()
    half_width = float(stdtrit(image_count - 1, 0.975)) * plain.std(ddof=1) / image_count**0.5
    return {
        "aspect": head.spec.aspect,
        "change": change,
        "shift": _rounded(mean),
        "low": _rounded(mean - half_width),
        "high": _rounded(mean + half_width),
        "in_deviations": _rounded(mean / head.spec.spread),
        "cautious_shift": _rounded(cautious.mean()) if head.novelty else None,
        "images": image_count,
    }


def _rounded(value: float) -> float:
    return round(float(value), 4) + 0.0  # adding zero turns -0.0 into 0.0
