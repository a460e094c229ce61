"""Nearest neighbours by cosine: exact in small sets, and from an inverted-file index of faiss in large ones."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

ReadVectors = Callable[[np.ndarray], np.ndarray]
"""Returns float32 vectors [n, width] of length 1 for indices [n], so that a large set is never held whole."""

_NO_NEIGHBOUR = -1
_MAX_VECTORS_FOR_EXACT_SEARCH = 20_000
_ROWS_PER_EXACT_BLOCK = 512

# The index sorts vectors into cells by k-means, and compares a vector only with those in its nearest cells.
_NEIGHBOURS_FROM_INDEX = 8
_VECTORS_PER_CELL = 320
_CELLS_SEARCHED = 5
_MAX_COMPARISONS_PER_VECTOR = 4096  # or very many copies of one would cost the square of their number
_TRAINING_VECTORS_PER_CELL = 24
_TRAINING_ROUNDS = 4
_INDEX_BATCHES = 128


def nearest_pairs(read: ReadVectors, count: int, neighbour_count: int, min_cosine: float) -> np.ndarray:
    """Pairs each vector with its nearest neighbours by cosine.

    Up to 20,000 vectors, the search is exact. Each is paired with its nearest among those of lower index, and again
    among those of higher index. That ties all members of a large cluster together, where the nearest alone would leave
    it in pieces.

    Above 20,000, the search is approximate, and goes through the vectors in 128 batches. Each is paired with its
    nearest in its own and earlier batches: up to `neighbour_count + 1` of them, and never more than eight.

    Args:
        read: Returns the vectors at some indices.
        count: The number of vectors.
        neighbour_count: How many neighbours to take on a side.
        min_cosine: A pair with a lower cosine is left out. It must be above 0.

    Returns:
        Indices [pairs, 2] of vectors, each below `count`. A pair may occur in both orders.
    """
    if count < 2:
        return np.zeros((0, 2), int)
    if count > _MAX_VECTORS_FOR_EXACT_SEARCH:
        # One more, since the index may find each vector itself, which it marks as no neighbour.
        neighbours = _indexed_neighbours(read, count, min_cosine)[:, : neighbour_count + 1]
    else:
        vectors = torch.from_numpy(read(np.arange(count)))
        neighbours = _exact_neighbours(vectors, min(neighbour_count, count), min_cosine)
    rows, columns = np.nonzero(neighbours != _NO_NEIGHBOUR)
    return np.column_stack([rows, neighbours[rows, columns]])


def _exact_neighbours(vectors: torch.Tensor, neighbour_count: int, min_cosine: float) -> np.ndarray:
    """Returns [n, 2 * neighbour_count]: the rows of each vector's nearest earlier ones, then of its later ones.

    `vectors` are [n, width], of length 1. A neighbour under `min_cosine` is given as -1. `min_cosine` must be above 0,
    since the vector itself and those on its other side are ruled out by setting their cosines to 0.
    """
    blocks = []
    for start in range(0, len(vectors), _ROWS_PER_EXACT_BLOCK):
        cosines = vectors[start : start + _ROWS_PER_EXACT_BLOCK] @ vectors.T
        earlier = cosines.tril(start - 1).topk(neighbour_count)
        later = cosines.triu(start + 1).topk(neighbour_count)
        sides = [side.indices.masked_fill(side.values < min_cosine, _NO_NEIGHBOUR) for side in (earlier, later)]
        blocks.append(torch.cat(sides, dim=1))
    return torch.cat(blocks).numpy()


def _indexed_neighbours(read: ReadVectors, count: int, min_cosine: float) -> np.ndarray:
    """Returns int32 [count, 8]: the indices of each vector's nearest ones, the nearest first, with -1 for none.

    The vectors are added to the index batch by batch, and each is sought only among those up to its own batch, which
    halves the work.
    """
    # faiss brings an OpenMP runtime of its own, so it is loaded only for sets that need it.
    from faiss.contrib.ivf_tools import add_preassigned, search_preassigned

    index, cell_centres = _trained_index(read, count)
    neighbours = np.empty((count, _NEIGHBOURS_FROM_INDEX), np.int32)
    for batch in np.array_split(np.arange(count), min(_INDEX_BATCHES, count)):
        vectors = read(batch)
        cell_cosines, nearest_cells = cell_centres.search(vectors, index.nprobe)
        add_preassigned(index, vectors, np.ascontiguousarray(nearest_cells[:, 0]))
        cosines, nearest = search_preassigned(index, vectors, _NEIGHBOURS_FROM_INDEX, nearest_cells, cell_cosines)
        is_neighbour = (cosines >= min_cosine) & (nearest != batch[:, None])
        neighbours[batch] = np.where(is_neighbour, nearest, _NO_NEIGHBOUR)
    return neighbours


def _trained_index(read: ReadVectors, count: int) -> tuple[Any, Any]:
    """Returns an empty inverted-file index with cells fitted to a fixed sample, and the index of its cells' centres."""
    import faiss

    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)  # there, its threads and torch's cannot share a process
    cell_count = max(count // _VECTORS_PER_CELL, 1)
    training_rows = np.random.default_rng(0).permutation(count)[: cell_count * _TRAINING_VECTORS_PER_CELL]
    training_vectors = read(np.sort(training_rows))
    width = training_vectors.shape[1]

    cell_centres = faiss.IndexFlatIP(width)
    index = faiss.IndexIVFFlat(cell_centres, width, cell_count, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = _TRAINING_ROUNDS
    index.cp.min_points_per_centroid = 1  # or faiss warns that the sample is small
    index.cp.seed = 0
    index.train(training_vectors)
    index.nprobe = min(_CELLS_SEARCHED, cell_count)
    index.max_codes = _MAX_COMPARISONS_PER_VECTOR
    return index, cell_centres
