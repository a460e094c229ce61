"""Nearest neighbours by cosine: exact in small sets, and from an inverted-file index in large ones.

The index is written in torch, since faiss brings a second OpenMP runtime, which aborts the process on macOS.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

ReadVectors = Callable[[np.ndarray], np.ndarray]
"""Returns float32 vectors [n, width] of length 1 for indices [n]. It is asked for a block at a time."""

_NO_NEIGHBOUR = -1
_MAX_VECTORS_FOR_EXACT_SEARCH = 20_000
_ROWS_PER_BLOCK = 512
_ROWS_PER_READ = 8192

# The index sorts vectors into cells by k-means, and compares a vector only with those in its nearest cells.
_VECTORS_PER_CELL = 320
_CELLS_SEARCHED = 5
_MAX_EARLIER_MEMBERS = 4096  # of one cell; or very many copies of one vector would cost the square of their number
_TRAINING_VECTORS_PER_CELL = 24
_TRAINING_ROUNDS = 4
_PROBES_PER_BLOCK = 256


def nearest_pairs(read: ReadVectors, count: int, neighbour_count: int, min_cosine: float) -> np.ndarray:
    """Pairs each vector with its nearest neighbours by cosine.

    Up to 20,000 vectors, the search is exact. Each is paired with its nearest among those of lower index, and again
    among those of higher index. That ties all members of a large cluster together, where the nearest alone would leave
    it in pieces.

    Above 20,000, the search is approximate, and each is paired only with its nearest among those of lower index. The
    index is fitted to the first vectors, so their order must be as good as random, as that of sorted hashes is.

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
    vectors = _read_all(read, count)
    if count > _MAX_VECTORS_FOR_EXACT_SEARCH:
        neighbours = _indexed_neighbours(vectors, neighbour_count, min_cosine)
    else:
        neighbours = _exact_neighbours(vectors, min(neighbour_count, count), min_cosine)
    rows, columns = np.nonzero(neighbours != _NO_NEIGHBOUR)
    return np.column_stack([rows, neighbours[rows, columns]])


def _read_all(read: ReadVectors, count: int) -> torch.Tensor:
    """Returns all the vectors [count, width]. They are read in blocks, so that no second copy of them is ever held."""
    width = read(np.arange(1)).shape[1]
    vectors = np.empty((count, width), np.float32)
    for start in range(0, count, _ROWS_PER_READ):
        rows = np.arange(start, min(start + _ROWS_PER_READ, count))
        vectors[rows] = read(rows)
    return torch.from_numpy(vectors)


def _exact_neighbours(vectors: torch.Tensor, neighbour_count: int, min_cosine: float) -> np.ndarray:
    """Returns [n, 2 * neighbour_count]: the rows of each vector's nearest earlier ones, then of its later ones.

    `vectors` are [n, width], of length 1. A neighbour under `min_cosine` is given as -1. `min_cosine` must be above 0,
    since the vector itself and those on its other side are ruled out by setting their cosines to 0.
    """
    blocks = []
    for start in range(0, len(vectors), _ROWS_PER_BLOCK):
        cosines = vectors[start : start + _ROWS_PER_BLOCK] @ vectors.T
        earlier = cosines.tril(start - 1).topk(neighbour_count)
        later = cosines.triu(start + 1).topk(neighbour_count)
        sides = [side.indices.masked_fill(side.values < min_cosine, _NO_NEIGHBOUR) for side in (earlier, later)]
        blocks.append(torch.cat(sides, dim=1))
    return torch.cat(blocks).numpy()


def _indexed_neighbours(vectors: torch.Tensor, neighbour_count: int, min_cosine: float) -> np.ndarray:
    """Returns [n, neighbour_count]: the rows of each vector's nearest earlier ones in its nearest cells.

    `vectors` are [n, width], of length 1. A neighbour under `min_cosine` is given as -1. A *probe* is one vector's
    search of one cell, and the probes of a cell are done together, as matrix products.
    """
    centres = _cell_centres(vectors)
    probed_cells = _nearest_cells(vectors, centres, min(_CELLS_SEARCHED, len(centres)))
    probes_per_vector = probed_cells.shape[1]
    members_by_cell = _positions_by_cell(probed_cells[:, 0], len(centres))
    probes_by_cell = _positions_by_cell(probed_cells.ravel(), len(centres))

    found = np.full((probed_cells.size, neighbour_count), _NO_NEIGHBOUR, np.int32)
    cosines = np.full(found.shape, -np.inf, np.float32)
    for members, probes in zip(members_by_cell, probes_by_cell, strict=True):
        member_vectors = vectors.index_select(0, torch.from_numpy(members))
        for start in range(0, len(probes), _PROBES_PER_BLOCK):
            block = probes[start : start + _PROBES_PER_BLOCK]
            seekers = block // probes_per_vector
            first_later, end = np.searchsorted(members, seekers[[0, -1]])
            compared = slice(max(first_later - _MAX_EARLIER_MEMBERS, 0), end)
            if end > 0:
                block_cosines = vectors.index_select(0, torch.from_numpy(seekers)) @ member_vectors[compared].T
                found[block], cosines[block] = _nearest_earlier(
                    block_cosines.numpy(), seekers, members[compared], neighbour_count
                )

    found[cosines < min_cosine] = _NO_NEIGHBOUR
    best = np.argsort(-cosines.reshape(len(vectors), -1), axis=1, kind="stable")[:, :neighbour_count]
    return np.take_along_axis(found.reshape(len(vectors), -1), best, axis=1)


def _nearest_earlier(
    cosines: np.ndarray, seekers: np.ndarray, members: np.ndarray, neighbour_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each seeker's nearest members of lower index, and their cosines, both [seekers, neighbour_count].

    `seekers` and `members` are ascending indices of vectors, and `cosines` [seekers, members] is overwritten. Where a
    seeker has too few such members, the cosine is minus infinity.
    """
    first_later = np.searchsorted(members, seekers[0])
    np.copyto(cosines[:, first_later:], -np.inf, where=members[first_later:] >= seekers[:, None])
    rows = np.arange(len(seekers))
    nearest, nearest_cosines = [], []
    for _ in range(neighbour_count):  # for so few, this is several times as fast as a partial sort
        columns = cosines.argmax(axis=1)
        nearest.append(members[columns])
        nearest_cosines.append(cosines[rows, columns])
        cosines[rows, columns] = -np.inf
    return np.column_stack(nearest), np.column_stack(nearest_cosines)


def _cell_centres(vectors: torch.Tensor) -> torch.Tensor:
    """Returns centres [cells, width] of length 1, from a few rounds of k-means on the first of the vectors [n, width].

    The number of cells is a power of two. So a few more vectors seldom move the cells, and most pairs stay the same.
    """
    cell_count = 2 ** max(round(math.log2(len(vectors) / _VECTORS_PER_CELL)), 0)
    sample = vectors[: cell_count * _TRAINING_VECTORS_PER_CELL]
    centres = sample[:cell_count]
    for _ in range(_TRAINING_ROUNDS):
        cells = torch.from_numpy(_nearest_cells(sample, centres, 1)[:, 0])
        centres = F.normalize(centres.index_add(0, cells, sample), dim=1)  # an empty cell keeps its centre
    return centres


def _nearest_cells(vectors: torch.Tensor, centres: torch.Tensor, count: int) -> np.ndarray:
    """Returns [n, count]: the rows of the `centres` [cells, width] that are nearest each vector, the nearest first."""
    blocks = [(block @ centres.T).topk(count).indices for block in vectors.split(_ROWS_PER_BLOCK)]
    return torch.cat(blocks).numpy()


def _positions_by_cell(cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    """Returns for each cell the ascending positions at which it occurs in `cells` [n]."""
    ends = np.bincount(cells, minlength=cell_count).cumsum()
    return np.split(np.argsort(cells, kind="stable"), ends[:-1])
