"""Digests of arrays, and 64-bit keys that stay the same from one run to the next."""

import hashlib
from collections.abc import Iterable

import numpy as np

# SplitMix64's constants. Checkpoints store keys that are made with them, so they must never change.
_INCREMENT = 0x9E3779B97F4A7C15
_SHIFTS_AND_FACTORS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def array_digest(*parts: object) -> str:
    """Returns 32 hexadecimal digits for arrays by their type, shape and content, and for other values by `repr`."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(repr((part.dtype.str, part.shape)).encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(repr((part,)).encode())
    return hashed.hexdigest()[:32]


def hash_columns(*columns: np.ndarray) -> np.ndarray:
    """Returns uint64 [n]: a key that looks random for each row of these columns [n] of whole numbers."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys += column.astype(np.uint64) + np.uint64(_INCREMENT)
        for shift, factor in _SHIFTS_AND_FACTORS:
            keys ^= keys >> np.uint64(shift)
            keys *= np.uint64(factor)
    return keys


def hash_ids(packed_ids: np.ndarray) -> np.ndarray:
    """Returns uint64 [n]: a key for each id, given as 32 bytes."""
    words = np.ascontiguousarray(packed_ids).view("<u8").reshape(-1, 4)
    return hash_columns(*words.T)


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Returns uint64 [n]: a key for each text."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def random_keys(rng: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
    """Returns uint64 [n]: a random key for each of the `numbers` [n], none negative. Equal ones share a key.

    A sum of such keys stands for a set of numbers, in whatever order.
    """
    key_of_number = rng.integers(0, 2**64, numbers.max() + 1, np.uint64)
    return key_of_number[numbers]
