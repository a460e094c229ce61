"""Near-duplicate images, by the cosine of their pooled vectors once the mean vector is taken off."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.encoders.info import POOLED
from curation_pipeline.encoders.views import Embeddings, View
from curation_pipeline.mining.neighbours import earlier_neighbours

_MOST_EXACT = 20_000
_BLOCK = 2048
_SKETCH_WIDTH = 96
_SKETCH_SLACK = 4.0  # standard errors of a sketch's cosine, by which a candidate may fall short


def duplicate_clusters(embeddings: Embeddings, ids: np.ndarray, cosine: float) -> np.ndarray:
    """[n]: a cluster number for each distinct packed id.

    Large sets are searched with an index, which may miss a few pairs but never joins two images below the `cosine`.
    """
    if len(ids) < 2:
        return np.arange(len(ids))
    vectors = CentredVectors(embeddings, ids)
    if len(ids) > _MOST_EXACT:
        return _indexed_clusters(vectors, cosine)
    pairs = np.concatenate(list(_exact_pairs(vectors.read(np.arange(len(ids))), cosine)))
    return joined_clusters(np.arange(len(ids)), pairs)


class CentredVectors:
    """Pooled vectors of length one, less the direction that all images share: by that, any two could look alike."""

    def __init__(self, embeddings: Embeddings, ids: np.ndarray) -> None:
        self._space = embeddings.space(View(POOLED))
        self._positions = self._space.require(ids)
        self._mean = self._unit(np.arange(0, len(ids), len(ids) // 4096 + 1)).mean(0)
        self.count, self.width = len(ids), len(self._mean)
        random = torch.randn(self.width, _SKETCH_WIDTH, generator=torch.Generator().manual_seed(0))
        self._projection = torch.linalg.qr(random).Q

    def read(self, images: np.ndarray) -> torch.Tensor:
        """[n, width], for indices into the ids."""
        return F.normalize(self._unit(images) - self._mean, dim=1)

    def sketch(self, images: np.ndarray) -> np.ndarray:
        """The same, turned at random and cut short, so that they keep about their cosines."""
        return torch.cat([F.normalize(self.read(own) @ self._projection, dim=1) for own in _blocks(images)]).numpy()

    def _unit(self, images: np.ndarray) -> torch.Tensor:
        return F.normalize(torch.from_numpy(self._space.read(self._positions[images])).float(), dim=1)


def _exact_pairs(vectors: torch.Tensor, cosine: float) -> Iterator[np.ndarray]:
    """Each image with its nearest earlier one, and its nearest later one."""
    for rows in _blocks(np.arange(len(vectors))):
        similarity = vectors[rows] @ vectors.T
        for side in (similarity.tril(int(rows[0]) - 1), similarity.triu(int(rows[0]) + 1)):
            best, nearest = side.max(1)
            yield np.column_stack([rows, nearest.numpy()])[(best >= cosine).numpy()]


def _indexed_clusters(vectors: CentredVectors, cosine: float) -> np.ndarray:
    """Candidates come from short random sketches of the vectors, and the whole vectors then decide."""
    is_rotation = vectors.width <= _SKETCH_WIDTH
    # In Fisher's z, the error of a sketch's cosine is the same for every cosine.
    slack = 0 if is_rotation else _SKETCH_SLACK / _SKETCH_WIDTH**0.5
    least = np.tanh(np.arctanh(min(cosine, 1 - 1e-6)) - slack)
    cluster = np.arange(vectors.count)
    for neighbour in earlier_neighbours(vectors.sketch, vectors.count, float(least)).T:
        apart = np.flatnonzero((neighbour >= 0) & (cluster != cluster[neighbour]))
        pairs = np.column_stack([apart, neighbour[apart]])
        cluster = joined_clusters(cluster, pairs if is_rotation else _confirmed(vectors, pairs, cosine))
    return cluster


def _confirmed(vectors: CentredVectors, pairs: np.ndarray, cosine: float) -> np.ndarray:
    alike = [
        own[((vectors.read(own[:, 0]) * vectors.read(own[:, 1])).sum(1) >= cosine).numpy()] for own in _blocks(pairs)
    ]
    return np.concatenate([pairs[:0], *alike])


def joined_clusters(cluster: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The images' cluster numbers, once the clusters of each of the pairs [n, 2] are one."""
    graph = coo_array((np.ones(len(pairs)), tuple(cluster[pairs].T)), shape=(cluster.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][cluster]


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))
