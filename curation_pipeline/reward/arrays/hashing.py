"""Digests of arrays, and 64-bit keys that stay the same from one run to the next."""

import hashlib
from collections.abc import Iterable

import numpy as np


def array_digest(*parts: object) -> str:
    """A digest of arrays by their type, shape and content, and of other values by their `repr`."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(repr((part.dtype.str, part.shape)).encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(repr((part,)).encode())
    return hashed.hexdigest()[:32]


def hash_columns(*columns: np.ndarray) -> np.ndarray:
    """uint64 [n]: a key that looks random for each row of these columns of whole numbers."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys += column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64's finaliser
            keys ^= keys >> np.uint64(shift)
            keys *= np.uint64(factor)
    return keys


def hash_ids(packed_ids: np.ndarray) -> np.ndarray:
    """uint64 [n]: a key for each packed id."""
    return hash_columns(*np.ascontiguousarray(packed_ids).view("<u8").reshape(-1, 4).T)


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """uint64 [n]: a key for each text."""
    return np.frombuffer(b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "<u8")


def random_keys(rng: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
    """A random 64-bit key for each number, so that a sum of keys stands for a set of numbers."""
    return rng.integers(0, 2**64, numbers.max() + 1, np.uint64)[numbers]
