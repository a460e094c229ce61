"""Approximate nearest neighbours, from an inverted-file index of faiss."""

import sys
from collections.abc import Callable

import numpy as np

_NEIGHBOURS = 8
_VECTORS_IN_CELL = 320
_CELLS_SEARCHED = 5
_MOST_COMPARED = 4096  # for each vector, or very many copies of one would cost the square of their number
_TRAINING_VECTORS_FOR_CELL, _TRAINING_ROUNDS = 24, 4
_BATCHES = 128


def earlier_neighbours(read: Callable[[np.ndarray], np.ndarray], count: int, least_cosine: float) -> np.ndarray:
    """int32 [count, 8]: the indices of each vector's nearest ones, the nearest first, and -1 where there are no more.

    `read` gives float32 unit vectors [n, width] for indices. Each is sought only among those up to its own batch. That
    halves the work, and ties every late member of a large cluster to an early one, so that the cluster stays whole.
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
