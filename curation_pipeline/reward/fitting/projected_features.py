"""Where the projected features of a task's items are held: in memory, or in a file.

The file has a stamp of its format, axes and shape, then float32 [mirrors, items, slots, columns], then each item's key.
"""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch

from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.reward.arrays.hashing import array_digest

MEMORY_BYTES = 5 << 28
_FORMAT = 1
_HEADER_BYTES = 4096
_VALUES_IN_BLOCK = 1 << 23

Shape = tuple[int, int, int, int]  # mirrors, items, slots, columns
Project = Callable[[np.ndarray, bool], Iterator[tuple[np.ndarray, torch.Tensor]]]
"""Takes items and whether they are mirrored, and gives some of them at a time with their [n, slots, columns]."""


class Projected:
    """Features that do not fit in memory are mapped anew for each read, so that none of them stays resident."""

    def __init__(self, shape: Shape, source: torch.Tensor | IO[bytes]) -> None:
        self.shape, self._source = shape, source
        if not isinstance(source, torch.Tensor):
            weakref.finalize(self, source.close)
            if _fits_in_memory(shape):
                self._source = self._values()

    @classmethod
    def of(cls, values: torch.Tensor) -> "Projected":
        mirrors, items, slots, columns = values.shape
        return cls((mirrors, items, slots, columns), values)

    def rows(self, items: np.ndarray, mirror: int) -> torch.Tensor:
        """[n, slots, columns]: a copy of these items' features."""
        return torch.from_numpy(self._values()[mirror].numpy().take(items, 0))

    def part(self, items: np.ndarray) -> "Projected":
        """A copy of these items' features, in memory."""
        return Projected.of(torch.from_numpy(self._values().numpy().take(items, 1)))

    def times(self, weights: torch.Tensor) -> torch.Tensor:
        """[mirrors, items, slots, outputs], for weights [columns, outputs]."""
        outputs = np.concatenate([block @ weights.numpy() for block in self._blocks()])
        return torch.from_numpy(outputs).view(*self.shape[:3], -1)

    def transposed_times(self, slopes: torch.Tensor) -> torch.Tensor:
        """[columns, outputs]: the gradient in the weights, from that in the result of `times`."""
        flat, total, start = slopes.flatten(0, 2).numpy(), np.zeros((slopes.shape[-1], self.shape[3])), 0
        for block in self._blocks():
            total += flat[start : start + len(block)].T @ block
            start += len(block)
        return torch.from_numpy(total.T).float()

    def _blocks(self) -> Iterator[np.ndarray]:
        """All the features in their order, as matrices of `columns` columns."""
        vectors, step = math.prod(self.shape[:3]), max(_VALUES_IN_BLOCK // self.shape[3], 1)
        return (self._values().flatten(0, 2)[start : start + step].numpy() for start in range(0, vectors, step))

    def _values(self) -> torch.Tensor:
        if isinstance(self._source, torch.Tensor):
            return self._source
        mapped = np.memmap(self._source, np.float32, "c", _HEADER_BYTES, self.shape)
        return torch.from_numpy(mapped)


def project_all(shape: Shape, project: Project) -> Projected:
    """Projects every item into memory, or where that is too small, into a temporary file."""
    if not _fits_in_memory(shape):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        _write_new(file, shape, np.arange(shape[1]), project)
        return Projected(shape, file)
    values = torch.empty(shape)
    for mirror in range(shape[0]):
        for items, rows in project(np.arange(shape[1]), bool(mirror)):
            values[mirror, items] = rows
    return Projected(shape, values)


def project_and_keep(shape: Shape, project: Project, path: Path, axes: str, keys: np.ndarray) -> Projected:
    """Projects only the items whose `keys` the file lacks, and replaces it. `axes` is a digest of the projection."""
    kept, kept_keys = _open(path, axes, shape)
    if kept and np.array_equal(kept_keys, keys):
        return kept
    _, known, places = np.intersect1d(keys, kept_keys, return_indices=True)
    place = np.full(len(keys), -1)
    place[known] = places
    with suppress(OSError):  # a full or read-only folder only costs time
        with atomic_path(path) as temporary:
            with temporary.open("wb") as file:
                file.write(len(keys).to_bytes(8, "little") + _stamp(axes, shape))
                if kept and len(known):
                    _write_known(file, kept, place)
                _write_new(file, shape, np.flatnonzero(place < 0), project)
                file.seek(_end_of_values(shape))
                file.write(keys.tobytes())
                file.flush()
                os.fsync(file.fileno())
            projected = Projected(shape, temporary.open("rb"))
        return projected
    return project_all(shape, project)


def _open(path: Path, axes: str, like: Shape) -> tuple[Projected | None, np.ndarray]:
    """The file's features and its items' keys, if it is whole and was projected on these axes."""
    with suppress(OSError):
        file = path.open("rb")
        shape = (like[0], int.from_bytes(file.read(8), "little"), like[2], like[3])
        stamp, size = _stamp(axes, shape), os.fstat(file.fileno()).st_size
        if file.read(len(stamp)) == stamp and size == _end_of_values(shape) + 8 * shape[1]:
            file.seek(_end_of_values(shape))
            keys = np.frombuffer(file.read(), np.uint64)
            return Projected(shape, file), keys
        file.close()
    return None, np.zeros(0, np.uint64)


def _write_known(file: IO[bytes], kept: Projected, place: np.ndarray) -> None:
    """Copies each item from its `place` in the earlier file. A new one gets the first item's values for now."""
    step = max(_VALUES_IN_BLOCK // math.prod(kept.shape[2:]), 1)
    file.seek(_HEADER_BYTES)
    for mirror in range(kept.shape[0]):
        for start in range(0, len(place), step):
            file.write(kept.rows(place[start : start + step].clip(0), mirror).numpy().data)


def _write_new(file: IO[bytes], shape: Shape, items: np.ndarray, project: Project) -> None:
    for mirror in range(shape[0] if len(items) else 0):
        for own, rows in project(items, bool(mirror)):
            for item, row in zip(own.tolist(), rows.numpy(), strict=True):
                file.seek(_HEADER_BYTES + (mirror * shape[1] + item) * row.nbytes)
                file.write(row.data)
    file.flush()


def _fits_in_memory(shape: Shape) -> bool:
    # The axes are counted to fill the budget, and a few more columns and items may come on top.
    return 4 * math.prod(shape) <= 1.1 * MEMORY_BYTES


def _end_of_values(shape: Shape) -> int:
    return _HEADER_BYTES + 4 * math.prod(shape)


def _stamp(axes: str, shape: Shape) -> bytes:
    return array_digest(_FORMAT, axes, shape).encode()
