"""Images that are unlike all the others: in content, by the pooled vectors, or in texture, by the mid-layer ones."""

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.core.store.vectors import VectorSpace
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED

MOST_COMPARED_WITH, FEWEST_IMAGES = 2048, 30
_NEIGHBOURS, _BLOCK, _MOST_COLUMNS = 15, 2048, 768


def isolation_scores(embeddings: Embeddings, ids: np.ndarray) -> np.ndarray:
    """[n]: how far each image is from its nearest others, in robust standard deviations above the usual.

    The packed `ids` are sorted hashes, so their first ones are a sample that new images hardly change.
    """
    if len(ids) < FEWEST_IMAGES:
        return np.full(len(ids), np.nan)
    return np.maximum(*(_isolation(embeddings.space(View(name)), ids) for name in (POOLED, MID)))


def _isolation(space: VectorSpace, ids: np.ndarray) -> np.ndarray:
    positions, distance = space.require(ids), np.empty(len(ids))
    stride = -(-space.shape[0] // _MOST_COLUMNS)

    def read(images: np.ndarray) -> torch.Tensor:
        return F.normalize(torch.from_numpy(space.read(positions[images])[:, ::stride]).float(), dim=1)

    sample = read(np.arange(min(len(ids), MOST_COMPARED_WITH)))
    for images in np.array_split(np.argsort(positions), len(ids) // _BLOCK + 1):
        cosines, sampled = read(images) @ sample.T, np.flatnonzero(images < len(sample))
        cosines[sampled, images[sampled]] = -1
        distance[images] = (1 - cosines.topk(_NEIGHBOURS).values.mean(1)).clamp(min=0).sqrt().numpy()
    excess = distance - np.median(distance)
    return excess / max(1.4826 * float(np.median(np.abs(excess))), 1e-3)
