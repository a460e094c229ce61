"""Holding the rows of a design matrix: in memory, or in a file if they are too many or are to be kept.

A design matrix has a linear model's inputs: features that are *projected* onto their principal axes, which are its
*columns*. An *item* is an image under a prompt or none, and `items` are positions along that axis of the array. An item
has one *slot*, or for a mask one for each patch. With two *mirrors*, the second is of the flipped image.

header   the number of items, and a digest of the format, the projection and the shape
values   float32 [mirrors, items, slots, columns]
keys     uint64 [items], by which a later run finds the items that it need not project again
"""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch

from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.reward.arrays.hashing import array_digest

MEMORY_BYTES = 5 << 28  # 1.25 GiB, for one task's projected features
_MEMORY_SLACK = 1.1  # the axes are counted to fill that budget, and a few more columns and items may come on top
_FILE_FORMAT = 1
_HEADER_BYTES = 4096
_COUNT_BYTES = 8
_KEY_BYTES = 8
_VALUES_IN_BLOCK = 1 << 23


class FeatureShape(NamedTuple):
    """The size of projected features: one or two mirrorings, the items, the patches of each or 1, and the columns."""

    mirrors: int
    items: int
    slots: int
    columns: int

    @property
    def byte_count(self) -> int:
        """How many bytes the features take in float32."""
        return 4 * math.prod(self)

    @property
    def fits_in_memory(self) -> bool:
        """Whether the features may stay in memory."""
        return self.byte_count <= _MEMORY_SLACK * MEMORY_BYTES


ProjectItems = Callable[[np.ndarray, bool], Iterator[tuple[np.ndarray, torch.Tensor]]]
"""Takes items and whether they are mirrored, and yields some of them at a time with their [n, slots, columns]."""


class ProjectedFeatures:
    """An array [mirrors, items, slots, columns], and the two products with it that a linear fit needs.

    A file that does not fit in memory is mapped anew for each read, so that none of it stays resident.
    """

    def __init__(self, shape: FeatureShape, storage: torch.Tensor | IO[bytes]) -> None:
        """`storage` is the array, or an open file that has it after the header. That is closed with this object."""
        self.shape = shape
        self._storage = storage
        if not isinstance(storage, torch.Tensor):
            weakref.finalize(self, storage.close)
            if shape.fits_in_memory:
                self._storage = self._values()

    def rows(self, items: np.ndarray, mirror: int) -> torch.Tensor:
        """Returns [n, slots, columns]: a copy of these items' features. `mirror` is 1 for the mirrored ones."""
        return torch.from_numpy(self._values()[mirror].numpy().take(items, 0))

    def copy_of(self, items: np.ndarray) -> "ProjectedFeatures":
        """Returns a copy of these items' features, in memory."""
        values = torch.from_numpy(self._values().numpy().take(items, 1))
        return ProjectedFeatures(self.shape._replace(items=len(items)), values)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Returns [mirrors * items, slots, outputs]: the features times the weights [columns, outputs]."""
        outputs = np.concatenate([block @ weights for block in self._blocks()])
        return outputs.reshape(-1, self.shape.slots, weights.shape[1])

    def transposed_times(self, output_gradient: np.ndarray) -> np.ndarray:
        """Returns [columns, outputs]: the gradient in the weights, from that in the result of `times`."""
        gradient_rows = output_gradient.reshape(-1, output_gradient.shape[-1])
        total = np.zeros((output_gradient.shape[-1], self.shape.columns))
        start = 0
        for block in self._blocks():
            total += gradient_rows[start : start + len(block)].T @ block
            start += len(block)
        return total.T

    def _blocks(self) -> Iterator[np.ndarray]:
        """Yields all the features in their order, as matrices [some rows, columns]."""
        row_count = self.shape.mirrors * self.shape.items * self.shape.slots
        block_size = max(_VALUES_IN_BLOCK // self.shape.columns, 1)
        for start in range(0, row_count, block_size):
            yield self._values().numpy().reshape(row_count, -1)[start : start + block_size]

    def _values(self) -> torch.Tensor:
        """Returns the whole array [mirrors, items, slots, columns], mapped from its file if it is not in memory."""
        if isinstance(self._storage, torch.Tensor):
            return self._storage
        # Copy-on-write, since torch does not take read-only arrays.
        mapped = np.memmap(self._storage, np.float32, mode="c", offset=_HEADER_BYTES, shape=tuple(self.shape))
        return torch.from_numpy(mapped)


def project_all(shape: FeatureShape, project_items: ProjectItems) -> ProjectedFeatures:
    """Projects every item into memory, or where that is too small, into a temporary file."""
    all_items = np.arange(shape.items)
    if not shape.fits_in_memory:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (the result closes it)
        _write_projected(file, shape, all_items, project_items)
        return ProjectedFeatures(shape, file)
    values = torch.empty(tuple(shape))
    for mirror in range(shape.mirrors):
        for items, rows in project_items(all_items, bool(mirror)):
            values[mirror, items] = rows
    return ProjectedFeatures(shape, values)


def project_and_keep(
    shape: FeatureShape, project_items: ProjectItems, path: Path, projection_digest: str, item_keys: np.ndarray
) -> ProjectedFeatures:
    """Returns all items' features, projecting only those that the file at `path` lacks, and brings it up to date.

    Args:
        projection_digest: Stands for the way from an item to its features. A file made in another way is not used.
        item_keys: uint64 [items], which tell the same items in the file.
    """
    kept, kept_keys = _open_kept(path, projection_digest, shape)
    if kept and np.array_equal(kept_keys, item_keys):
        return kept
    _, known_items, known_positions = np.intersect1d(item_keys, kept_keys, return_indices=True)
    position_in_kept = np.full(len(item_keys), -1)
    position_in_kept[known_items] = known_positions

    with suppress(OSError):  # a full or read-only folder only costs time
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            file.write(len(item_keys).to_bytes(_COUNT_BYTES, "little") + _stamp(projection_digest, shape))
            if kept and len(known_items):
                _write_kept(file, kept, position_in_kept)
            del kept  # which closes the earlier file, since Windows replaces none that is open
            _write_projected(file, shape, np.flatnonzero(position_in_kept < 0), project_items)
            file.seek(_HEADER_BYTES + shape.byte_count)
            file.write(item_keys.tobytes())
            file.flush()
            os.fsync(file.fileno())
        written, written_keys = _open_kept(path, projection_digest, shape)
        if written and np.array_equal(written_keys, item_keys):  # unless another process has replaced it since
            return written
    return project_all(shape, project_items)


def _open_kept(path: Path, projection_digest: str, wanted: FeatureShape) -> tuple[ProjectedFeatures | None, np.ndarray]:
    """Returns a file's features and its items' keys, or None and no keys if it cannot be used.

    It must be whole, have this digest, and differ from the `wanted` shape only in the number of items.
    """
    with suppress(OSError):
        file = path.open("rb")
        shape = wanted._replace(items=int.from_bytes(file.read(_COUNT_BYTES), "little"))
        stamp = _stamp(projection_digest, shape)
        end_of_values = _HEADER_BYTES + shape.byte_count
        is_whole = os.fstat(file.fileno()).st_size == end_of_values + _KEY_BYTES * shape.items
        if is_whole and file.read(len(stamp)) == stamp:
            file.seek(end_of_values)
            keys = np.frombuffer(file.read(), np.uint64)
            return ProjectedFeatures(shape, file), keys
        file.close()
    return None, np.zeros(0, np.uint64)


def _write_kept(file: IO[bytes], kept: ProjectedFeatures, position_in_kept: np.ndarray) -> None:
    """Writes all items' values into `file`, each copied from its `position_in_kept` [items] in the earlier file.

    A new item, at -1, gets a copy of the first as a placeholder, which the caller must overwrite.
    """
    block_size = max(_VALUES_IN_BLOCK // (kept.shape.slots * kept.shape.columns), 1)
    file.seek(_HEADER_BYTES)
    for mirror in range(kept.shape.mirrors):
        for start in range(0, len(position_in_kept), block_size):
            positions = position_in_kept[start : start + block_size].clip(min=0)
            file.write(kept.rows(positions, mirror).numpy().data)


def _write_projected(file: IO[bytes], shape: FeatureShape, items: np.ndarray, project_items: ProjectItems) -> None:
    """Projects these items, and writes each at its own place in the file."""
    if not len(items):
        return
    for mirror in range(shape.mirrors):
        for block_items, rows in project_items(items, bool(mirror)):
            for item, row in zip(block_items.tolist(), rows.numpy(), strict=True):
                file.seek(_HEADER_BYTES + (mirror * shape.items + item) * row.nbytes)
                file.write(row.data)
    file.flush()


def _stamp(projection_digest: str, shape: FeatureShape) -> bytes:
    """Returns the digest in a file's header, of the format, the projection and the shape."""
    return array_digest(_FILE_FORMAT, projection_digest, tuple(shape)).encode()
