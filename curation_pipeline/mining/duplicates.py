"""Near-duplicate images, by the cosine of their pooled vectors once the mean vector is taken off."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.encoders.info import POOLED
from curation_pipeline.encoders.views import Embeddings, View

_MOST_EXACT = 20_000
_BLOCK = 2048
_SKETCH_WIDTH = 96
_TABLES, _BUCKET = 16, 128
_SKETCH_SLACK = 0.06


def duplicate_clusters(embeddings: Embeddings, ids: np.ndarray, cosine: float) -> np.ndarray:
    """A cluster number for each distinct packed id. Large sets are searched by hashing, which may miss a few pairs."""
    if len(ids) < 2:
        return np.arange(len(ids))
    space = embeddings.space(View(POOLED))
    positions = space.require(ids)

    def unit(rows: np.ndarray) -> torch.Tensor:
        return F.normalize(torch.from_numpy(space.read(positions[rows])).float(), dim=1)

    # All images share a direction, which with some encoders makes any two look alike.
    mean = unit(np.arange(len(ids))[:: len(ids) // 4096 + 1]).mean(0)

    def centred(rows: np.ndarray) -> torch.Tensor:
        return F.normalize(unit(rows) - mean, dim=1)

    if len(ids) <= _MOST_EXACT:
        pairs = np.concatenate(list(_exact_pairs(centred(np.arange(len(ids))), cosine)))
    else:
        generator = torch.Generator().manual_seed(0)
        projection = torch.randn(len(mean), _SKETCH_WIDTH, generator=generator)
        sketch = torch.empty(len(ids), _SKETCH_WIDTH)
        for rows in _blocks(np.argsort(positions)):
            sketch[rows] = F.normalize(centred(rows) @ projection, dim=1)
        likely = np.unique(np.concatenate(list(_hashed_pairs(sketch, cosine - _SKETCH_SLACK, generator))), axis=0)
        sure = [
            block[((centred(block[:, 0]) * centred(block[:, 1])).sum(1) >= cosine).numpy()] for block in _blocks(likely)
        ]
        pairs = np.concatenate([likely[:0], *sure])
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(ids),) * 2)
    return connected_components(graph, directed=False)[1]


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))


def _exact_pairs(vectors: torch.Tensor, cosine: float) -> Iterator[np.ndarray]:
    """Each image with its nearest earlier one, and its nearest later one."""
    for rows in _blocks(np.arange(len(vectors))):
        similarity = vectors[rows] @ vectors.T
        for side in (similarity.tril(int(rows[0]) - 1), similarity.triu(int(rows[0]) + 1)):
            best, nearest = side.max(1)
            yield np.column_stack([rows, nearest.numpy()])[(best >= cosine).numpy()]


def _hashed_pairs(sketch: torch.Tensor, cosine: float, generator: torch.Generator) -> Iterator[np.ndarray]:
    """Sorted by the sides of random planes that they lie on, near images tend to share a bucket."""
    bits = 2 ** torch.arange(24, dtype=torch.float32)
    for _ in range(_TABLES):
        order = ((sketch @ torch.randn(_SKETCH_WIDTH, len(bits), generator=generator) > 0).float() @ bits).argsort(
            stable=True
        )
        order = torch.cat([order, order[: -len(order) % _BUCKET]]).view(-1, _BUCKET)
        for buckets in order.split(256):
            best, nearest = (sketch[buckets] @ sketch[buckets].mT).tril(-1).max(2)
            yield torch.stack([buckets, buckets.gather(1, nearest)], dim=-1)[best >= cosine].sort(1).values.numpy()
