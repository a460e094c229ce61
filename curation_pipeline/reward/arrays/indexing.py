"""What `np.unique` gives, in linear time, for arrays of indices: whole numbers from zero that are not far apart."""

import numpy as np


def mask_of(indices: np.ndarray, size: int) -> np.ndarray:
    """[size]: True at the indices."""
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def distinct(indices: np.ndarray) -> np.ndarray:
    """Each index once, in rising order."""
    return np.flatnonzero(mask_of(indices, indices.max(initial=-1) + 1))


def positions_of(indices: np.ndarray, size: int) -> np.ndarray:
    """[size]: where each index stands among these distinct ones, or -1."""
    place = np.full(size, -1)
    place[indices] = np.arange(len(indices))
    return place


def renumber(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices in rising order, and for each given one its place among those."""
    present = distinct(indices)
    return present, positions_of(present, indices.max(initial=-1) + 1)[indices]


def first_occurrences(indices: np.ndarray) -> np.ndarray:
    """For each distinct index in rising order, where it first occurs."""
    first = np.full(indices.max(initial=-1) + 1, len(indices))
    np.minimum.at(first, indices, np.arange(len(indices)))
    return first[first < len(indices)]
