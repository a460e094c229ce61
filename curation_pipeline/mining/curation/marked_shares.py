"""Scoring an *aspect* (what is judged, such as artefacts) whose only labels are masks of the affected regions.

The score is the *marked share*: the mean of the image's heat map, which has each patch's probability of being marked. A
heat map needs the encoder's patch tokens, which are too large to cache for every image. So the encoder runs again for
each image whose share is not known yet.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.torch

from curation_pipeline.core.hashing.digests import bytes_digest, json_digest
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.progress import progress
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.images.catalog import read_images
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.model import load_reward

_IMAGES_PER_BATCH = 64


def head_version(checkpoint: Checkpoint, aspect: str) -> str:
    """Returns a hash of one aspect's head and its encoder. It stays the same when only other aspects are retrained."""
    tensors = {name: tensor.contiguous() for name, tensor in checkpoint.scoring_head(aspect).state_dict().items()}
    weights = bytes_digest(safetensors.torch.save(tensors))
    encoder = checkpoint.encoder.model_dump(mode="json", exclude={"name", "revision"})
    return json_digest(weights, encoder)[:16]


def marked_shares(
    embedder: CachingEmbedder, checkpoint_folder: Path, raw_images: pa.Table, image_ids: Sequence[str]
) -> dict[str, np.ndarray]:
    """Reads the images, and scores them for every aspect in one pass through the encoder.

    Raises InputError if an image cannot be read.

    Args:
        embedder: It gives the device, and the sources that the images are read from.
        checkpoint_folder: The checkpoint to score with.
        raw_images: The usable rows of that table, which say where each image lies.
        image_ids: The images to score. One may occur several times.

    Returns:
        By aspect, float [image_ids]. For an aspect that has only masks, these are the marked shares.
    """
    reward = load_reward(checkpoint_folder, device=embedder.accelerator.device)
    distinct_ids = set(image_ids)
    scores_by_image: dict[str, np.ndarray] = {}  # each is [aspects]
    with progress("Heat maps", len(distinct_ids), "images") as advance:
        for batch in batched(read_images(embedder.sources, raw_images, distinct_ids), _IMAGES_PER_BATCH):
            try:
                by_aspect = reward.score_aspects([image.read() for image in batch])
            except Rejected as problem:
                raise InputError(f"An image cannot be read for its heat map: {problem}.") from None
            for image, image_scores in zip(batch, np.stack(list(by_aspect.values()), axis=1), strict=True):
                scores_by_image[image.image_id] = image_scores
            advance(len(batch))
    scores = np.array([scores_by_image[image_id] for image_id in image_ids])
    return dict(zip(reward.aspects, scores.T, strict=True))
