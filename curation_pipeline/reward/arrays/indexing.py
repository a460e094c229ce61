"""What `np.unique` gives, in linear time, for arrays of indices: whole numbers from zero that are not far apart."""

import numpy as np


def mask_of(indices: np.ndarray, size: int) -> np.ndarray:
    """Returns bool [size]: True at the indices."""
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def distinct(indices: np.ndarray) -> np.ndarray:
    """Returns each index once, in rising order."""
    return np.flatnonzero(mask_of(indices, _size_for(indices)))


def positions_of(indices: np.ndarray, size: int) -> np.ndarray:
    """Returns [size]: for each number below `size`, its position among these distinct indices, or -1."""
    positions = np.full(size, -1)
    positions[indices] = np.arange(len(indices))
    return positions


def renumber(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct indices in rising order, and for each given index its position among those."""
    present = distinct(indices)
    return present, positions_of(present, _size_for(indices))[indices]


def first_occurrences(indices: np.ndarray) -> np.ndarray:
    """Returns for each distinct index, in rising order, the position at which it first occurs."""
    absent = len(indices)
    first = np.full(_size_for(indices), absent)
    np.minimum.at(first, indices, np.arange(len(indices)))
    return first[first != absent]


def _size_for(indices: np.ndarray) -> int:
    """Returns the length of the shortest array that these indices fit."""
    return indices.max(initial=-1) + 1
