"""Nearest neighbours: exact in small sets, and from an inverted-file index of faiss in large ones."""

import sys
from collections.abc import Callable

import numpy as np
import torch

_MAX_VECTORS_FOR_EXACT_SEARCH = 20_000
_BLOCK = 512
_NEIGHBOURS = 8
_VECTORS_IN_CELL = 320
_CELLS_SEARCHED = 5
_MOST_COMPARED = 4096  # for each vector, or very many copies of one would cost the square of their number
_TRAINING_VECTORS_FOR_CELL, _TRAINING_ROUNDS = 24, 4
_BATCHES = 128


def nearest_pairs(read: Callable[[np.ndarray], np.ndarray], count: int, most: int, least_cosine: float) -> np.ndarray:
    """Returns pairs of indices [n, 2]: each vector with its `most` nearest earlier ones, and in a small set later ones.

    `read` gives float32 unit vectors [n, width] for indices. Looking to each side on its own ties all members of a
    large cluster together, where the nearest alone would leave it in pieces.
    """
    if count < 2:
        return np.zeros((0, 2), int)
    if count > _MAX_VECTORS_FOR_EXACT_SEARCH:
        # The index may find each vector itself, which it marks as no neighbour.
        nearest = _earlier_neighbours(read, count, least_cosine)[:, : most + 1]
    else:
        nearest = _exact_neighbours(torch.from_numpy(read(np.arange(count))), min(most, count), least_cosine)
    rows, places = np.nonzero(nearest >= 0)
    return np.column_stack([rows, nearest[rows, places]])


def _exact_neighbours(vectors: torch.Tensor, most: int, least_cosine: float) -> np.ndarray:
    """Returns [count, 2 * most]: the indices of each vector's nearest earlier and later ones, or -1."""
    blocks = []
    for start in range(0, len(vectors), _BLOCK):
        cosines = vectors[start : start + _BLOCK] @ vectors.T
        sides = [cosines.tril(start - 1).topk(most), cosines.triu(start + 1).topk(most)]
        blocks.append(torch.cat([side.indices.masked_fill(side.values < least_cosine, -1) for side in sides], dim=1))
    return torch.cat(blocks).numpy()


def _earlier_neighbours(read: Callable[[np.ndarray], np.ndarray], count: int, least_cosine: float) -> np.ndarray:
    """int32 [count, 8]: the indices of each vector's nearest ones, the nearest first, and -1 where there are no more.

    Each is sought only among those up to its own batch, which halves the work.
    """
    # faiss brings an OpenMP runtime of its own, so it is loaded only for sets that need it.
    import faiss
    from faiss.contrib.ivf_tools import add_preassigned, search_preassigned

    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)  # there, its threads and torch's cannot share a process
    cells = max(count // _VECTORS_IN_CELL, 1)
    sample = read(np.sort(np.random.default_rng(0).permutation(count)[: cells * _TRAINING_VECTORS_FOR_CELL]))
    centres = faiss.IndexFlatIP(sample.shape[1])
    index = faiss.IndexIVFFlat(centres, sample.shape[1], cells, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.min_points_per_centroid, index.cp.seed = _TRAINING_ROUNDS, 1, 0
    index.train(sample)
    index.nprobe, index.max_codes = min(_CELLS_SEARCHED, cells), _MOST_COMPARED
    neighbours = np.empty((count, _NEIGHBOURS), np.int32)
    for batch in np.array_split(np.arange(count), min(_BATCHES, count)):
        vectors = read(batch)
        closeness, nearest_cells = centres.search(vectors, index.nprobe)
        add_preassigned(index, vectors, np.ascontiguousarray(nearest_cells[:, 0]))
        cosines, found = search_preassigned(index, vectors, _NEIGHBOURS, nearest_cells, closeness)
        neighbours[batch] = np.where((cosines >= least_cosine) & (found != batch[:, None]), found, -1)
    return neighbours
