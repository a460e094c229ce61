"""The score of an aspect that has only masks: the mean of its heat map.

Patch tokens are too large to cache for every image, so the encoder runs again for those whose share is not known.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.torch

from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.core.hashing.digests import bytes_digest, json_digest
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.progress import progress
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.images.catalog import read_images
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.model import load_reward

_READ_TOGETHER = 64


def head_version(checkpoint: Checkpoint, aspect: str) -> str:
    """Stays the same when only other aspects are trained anew."""
    tensors = {name: tensor.contiguous() for name, tensor in checkpoint.scoring_head(aspect).state_dict().items()}
    weights = bytes_digest(safetensors.torch.save(tensors))
    return json_digest(weights, checkpoint.encoder.model_dump(mode="json", exclude={"name", "revision"}))[:16]


def marked_shares(
    embedder: CachingEmbedder, folder: Path, raw_images: pa.Table, ids: Sequence[str]
) -> dict[str, np.ndarray]:
    """By aspect, the score of each of the images, from one pass through the encoder."""
    reward, found = load_reward(folder, device=embedder.accelerator.device), dict[str, np.ndarray]()
    with progress("Heat maps", len(set(ids)), "images") as advance:
        for batch in batched(read_images(embedder.sources, raw_images, set(ids)), _READ_TOGETHER):
            try:
                scores = reward.score_aspects([image.read() for image in batch])
            except Rejected as problem:
                raise InputError(f"An image cannot be read for its heat map: {problem}.") from None
            found |= zip((image.image_id for image in batch), np.stack(list(scores.values()), 1), strict=True)
            advance(len(batch))
    return dict(zip(reward.aspects, np.array([found[image] for image in ids]).T, strict=True))
