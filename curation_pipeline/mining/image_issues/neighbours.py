"""Nearest neighbours by cosine: exact in small sets, and from an inverted-file index in large ones.

The exact search remembers what it found, and searches again only for the vectors whose neighbours may have changed. The
index is written in torch, since faiss brings a second OpenMP runtime, which aborts the process on macOS.
"""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F

from curation_pipeline.feedback.memo import Memo

ReadVectors = Callable[[np.ndarray], np.ndarray]
"""Returns float32 vectors [n, width] of length 1 for indices [n]. It is asked for a block at a time."""

COSINE_ROUNDING = 1e-4
"""More than two ways of computing the same cosine in float32 can differ by."""

_NO_NEIGHBOUR = -1
_UNKNOWN = -2  # in place of a neighbour: the vector is new, or that neighbour is gone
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


def nearest_pairs(
    read: ReadVectors, keys: np.ndarray, neighbour_count: int, min_cosine: float, memo: Memo
) -> np.ndarray:
    """Pairs each vector with its nearest neighbours by cosine.

    Up to 20,000 vectors, the search is exact. Each is paired with its nearest among those of lower index, and again
    among those of higher index. That ties all members of a large cluster together, where the nearest alone would leave
    it in pieces.

    Above 20,000, the search is approximate, and each is paired only with its nearest among those of lower index. The
    index is fitted to the first vectors, so their order must be as good as random, as that of sorted hashes is.

    Args:
        read: Returns the vectors at some indices.
        keys: uint64 [n], one for each vector. From call to call, a key must stand for the same vector, and the keys
            that stay must keep their order.
        neighbour_count: How many neighbours to take on a side.
        min_cosine: A pair with a lower cosine is left out.
        memo: Where the exact search is remembered, so that a later call does only new work.

    Returns:
        Indices [pairs, 2] of vectors. A pair may occur in both orders.
    """
    count = len(keys)
    if count < 2:
        return np.zeros((0, 2), int)
    vectors = _read_all(read, count)
    if count > _MAX_VECTORS_FOR_EXACT_SEARCH:
        neighbours = _indexed_neighbours(vectors, neighbour_count, min_cosine)
    else:
        earlier = _exact_neighbours(vectors, keys, neighbour_count, min_cosine, memo, "earlier")
        # The later neighbours are the earlier ones in the reversed order.
        backwards = _exact_neighbours(vectors.flip(0), keys[::-1], neighbour_count, min_cosine, memo, "later")
        later = np.where(backwards == _NO_NEIGHBOUR, _NO_NEIGHBOUR, count - 1 - backwards)[::-1]
        neighbours = np.hstack([earlier, later])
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


def _exact_neighbours(
    vectors: torch.Tensor, keys: np.ndarray, neighbour_count: int, min_cosine: float, memo: Memo, subject: str
) -> np.ndarray:
    """Returns [n, neighbour_count]: the rows of each vector's nearest earlier ones, the nearest first.

    `vectors` are [n, width], of length 1. A neighbour under `min_cosine` is given as -1. A vector keeps the neighbours
    that the memo has under `subject`, unless one of them is gone or a new vector is as near as the last of them.
    """
    settings = [neighbour_count, min_cosine]
    neighbours = np.full((len(keys), neighbour_count), _UNKNOWN)
    is_new = np.ones(len(keys), bool)
    if remembered := memo.get(subject, settings):
        known_rows, known_neighbours = _recall_neighbours(remembered.table, keys, neighbour_count)
        neighbours[known_rows] = known_neighbours
        is_new[known_rows] = False

    must_search = (neighbours == _UNKNOWN).any(axis=1)
    known = np.flatnonzero(~must_search)
    last_neighbours = neighbours[known, -1]
    last_cosines = torch.linalg.vecdot(vectors[known], vectors[last_neighbours]).numpy()
    cosines_to_beat = np.where(last_neighbours == _NO_NEIGHBOUR, min_cosine, last_cosines)
    _, cosines_of_new = _search_earlier(vectors, known, np.flatnonzero(is_new), 1)
    must_search[known] = cosines_of_new[:, 0] >= cosines_to_beat - COSINE_ROUNDING

    seekers = np.flatnonzero(must_search)
    nearest, cosines = _search_earlier(vectors, seekers, np.arange(len(keys)), neighbour_count)
    neighbours[seekers] = np.where(cosines >= min_cosine, nearest, _NO_NEIGHBOUR)
    neighbour_lists = pa.FixedSizeListArray.from_arrays(neighbours.ravel(), neighbour_count)
    memo.put(subject, settings, pa.table({"key": keys, "neighbours": neighbour_lists}), {})
    return neighbours


def _recall_neighbours(remembered: pa.Table, keys: np.ndarray, neighbour_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows [m] of the `keys` that an earlier search had, and their neighbours then [m, neighbour_count].

    `remembered` has each vector's `key`, and its `neighbours` as rows of that table. They are returned as rows of
    `keys`, or as `_UNKNOWN` where they are gone.
    """
    _, rows, old_rows = np.intersect1d(keys, remembered["key"].to_numpy(), assume_unique=True, return_indices=True)
    row_of_old_row = np.full(len(remembered), _UNKNOWN)
    row_of_old_row[old_rows] = rows
    old_neighbours = pc.list_flatten(remembered["neighbours"]).to_numpy().reshape(-1, neighbour_count)[old_rows]
    return rows, np.where(old_neighbours == _NO_NEIGHBOUR, _NO_NEIGHBOUR, row_of_old_row[old_neighbours])


def _search_earlier(
    vectors: torch.Tensor, seekers: np.ndarray, members: np.ndarray, neighbour_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compares each seeker with all members of lower index, and returns the nearest as `_nearest_earlier` does.

    `seekers` and `members` are ascending rows of `vectors` [n, width].
    """
    nearest = np.full((len(seekers), neighbour_count), _NO_NEIGHBOUR)
    cosines = np.full(nearest.shape, -np.inf, np.float32)
    member_vectors = vectors[members]
    for start in range(0, len(seekers), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        end = np.searchsorted(members, seekers[block][-1])
        if end > 0:
            block_cosines = vectors[seekers[block]] @ member_vectors[:end].T
            nearest[block], cosines[block] = _nearest_earlier(
                block_cosines.numpy(), seekers[block], members[:end], neighbour_count
            )
    return nearest, cosines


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

    nearest = np.full((probed_cells.size, neighbour_count), _NO_NEIGHBOUR, np.int32)
    cosines = np.full(nearest.shape, -np.inf, np.float32)
    for members, probes in zip(members_by_cell, probes_by_cell, strict=True):
        member_vectors = vectors.index_select(0, torch.from_numpy(members))
        for start in range(0, len(probes), _PROBES_PER_BLOCK):
            block = probes[start : start + _PROBES_PER_BLOCK]
            seekers = block // probes_per_vector
            first_later, end = np.searchsorted(members, seekers[[0, -1]])
            compared = slice(max(first_later - _MAX_EARLIER_MEMBERS, 0), end)
            if end > 0:
                block_cosines = vectors.index_select(0, torch.from_numpy(seekers)) @ member_vectors[compared].T
                nearest[block], cosines[block] = _nearest_earlier(
                    block_cosines.numpy(), seekers, members[compared], neighbour_count
                )

    nearest[cosines < min_cosine] = _NO_NEIGHBOUR
    best = np.argsort(-cosines.reshape(len(vectors), -1), axis=1, kind="stable")[:, :neighbour_count]
    return np.take_along_axis(nearest.reshape(len(vectors), -1), best, axis=1)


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
