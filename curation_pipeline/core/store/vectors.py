"""One *space* of the embedding cache: the vectors of one view under one encoder, looked up by id.

A *view* is one sort of embedding, such as an image's pooled vector. An id is the SHA-256 of an image or a prompt. Here
ids are *packed*: a NumPy array with 32 bytes for each. A *shard* is one file of vectors, which never changes.

space.json       what the vectors are: encoder weights, decoder, preprocessing, view
<shard>.h5       some of the vectors, with their manifest in <shard>.json
checked.json     when each shard last passed its checksum
"""

import binascii
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.files import is_remote, rename_as_damaged
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.shards import (
    CACHE_FORMAT,
    SHARD_NAME,
    STORED_DTYPE,
    Shard,
    is_manifest_intact,
    shard_stamp,
    write_shard,
)
from curation_pipeline.errors import StoreError

PACKED_ID_DTYPE = np.dtype("S32")
_HEX_DIGITS_PER_ID = 2 * PACKED_ID_DTYPE.itemsize
_SECONDS_BETWEEN_CHECKSUMS = 30 * 24 * 3600  # even of an untouched file, since a failing disk changes no file's times
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FLOAT16_EXPONENT_BITS = 0x7C00  # all of them are set only in infinity and NaN


def pack_ids(ids: Iterable[str] | pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Returns hexadecimal SHA-256 ids as an array [n] of 32 bytes each, which sorts and searches quickly."""
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        return np.frombuffer(b"".join(map(bytes.fromhex, ids)), PACKED_ID_DTYPE)
    # At a fixed width, the digits lie end to end in each chunk's data buffer, and are converted in one call.
    fixed_width = ids.cast(pa.binary(_HEX_DIGITS_PER_ID))
    parts = []
    for chunk in getattr(fixed_width, "chunks", [fixed_width]):
        if len(chunk):
            _, data = chunk.buffers()
            digits = data.slice(_HEX_DIGITS_PER_ID * chunk.offset, _HEX_DIGITS_PER_ID * len(chunk))
            parts.append(binascii.unhexlify(digits))
    return np.frombuffer(b"".join(parts), PACKED_ID_DTYPE)


def unpack_ids(ids: np.ndarray) -> list[str]:
    """Returns packed ids [n] in hexadecimal."""
    digits = ids.tobytes().hex()  # not id by id, since NumPy would drop an id's trailing zero bytes
    return [digits[start : start + _HEX_DIGITS_PER_ID] for start in range(0, len(digits), _HEX_DIGITS_PER_ID)]


def all_finite(halves: np.ndarray) -> bool:
    """Returns whether a float16 array has no infinity or NaN. Testing bits is far quicker than `np.isfinite`."""
    if not halves.size:
        return True
    exponents = halves.view(np.uint16) & _FLOAT16_EXPONENT_BITS
    return int(exponents.max()) != _FLOAT16_EXPONENT_BITS


class VectorSpace:
    """The cached vectors of one view under one encoder. Opening it reads the shards' manifests, and no vectors.

    A vector's *position* counts the rows of all shards, end to end. Find it with `locate` or `require`, then `read`.

    Args:
        description: What the vectors are. It is stored beside them, and its "view" is named in errors.
        job: The id of a worker's job, in 16 hexadecimal digits. With it, only that job's shards are seen and written,
            so that a worker which takes over the job can tell what is done.

    Attributes:
        shape: The shape of one vector, or () while there is none.
        shards: The intact ones. Any that fails its checksum is renamed on opening, and its vectors count as missing.
    """

    def __init__(self, folder: Path, description: Mapping[str, Any], job: str | None = None) -> None:
        self.folder = folder
        self.description = dict(description)
        self.shape: tuple[int, ...] = ()
        self.shards: list[Shard] = []
        self._job = job
        self._index: tuple[np.ndarray, np.ndarray] | None = None  # all ids in sorted order, and the position of each
        self._open_shards()

    def locate(self, ids: np.ndarray) -> np.ndarray:
        """Returns the position [n] of each packed id, or -1 where it is not stored."""
        if not self.shards:
            return np.full(len(ids), -1)
        if self._index is None:
            stored_ids = np.concatenate([shard.ids for shard in self.shards])
            order = np.argsort(stored_ids, kind="stable")
            self._index = (stored_ids[order], order)
        sorted_ids, positions = self._index
        nearest = np.searchsorted(sorted_ids, ids).clip(max=len(sorted_ids) - 1)
        return np.where(sorted_ids[nearest] == ids, positions[nearest], -1)

    def require(self, ids: np.ndarray) -> np.ndarray:
        """Returns the position [n] of each packed id. Raises StoreError if any is not stored."""
        positions = self.locate(ids)
        absent = np.flatnonzero(positions < 0)
        if absent.size:
            (example,) = unpack_ids(ids[absent[:1]])
            raise StoreError(
                f"{absent.size} '{self.description['view']}' vectors are not in {self.folder}, "
                f"such as {example}. 'curation run' computes them again."
            )
        return positions

    def read(self, positions: np.ndarray) -> np.ndarray:
        """Returns the float16 vectors [n, *shape] at these positions [n], which may repeat and be in any order."""
        is_ascending = (positions[1:] > positions[:-1]).all()
        if is_ascending:
            return self._read_ascending(positions)
        distinct, inverse = np.unique(positions, return_inverse=True)
        return self._read_ascending(distinct)[inverse]

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        """Stores finite vectors [n, *shape] under their packed ids [n], as one new shard in float16.

        Values beyond float16's range are clipped. The shard's name is unique, so writers need no lock.

        Raises:
            ValueError: A vector has an infinity or a NaN, or there is not one for each id.
        """
        if not len(ids):
            return
        if vectors.dtype != np.float16 and np.isfinite(vectors).all():
            vectors = vectors.clip(-_FLOAT16_MAX, _FLOAT16_MAX)
        vectors = vectors.astype(STORED_DTYPE, copy=False)
        if len(ids) != len(vectors) or not all_finite(vectors):
            raise ValueError("A shard needs one finite vector for each id")
        description_file = self.folder / "space.json"
        if read_record(description_file, CACHE_FORMAT) is None:
            write_record(description_file, self.description, CACHE_FORMAT)
        prefix = self._job or f"{time.time_ns():016x}"
        self.shards.append(write_shard(self.folder / f"{prefix}-{uuid.uuid4().hex[:8]}.h5", ids, vectors))
        self.shape = vectors.shape[1:]
        self._index = None

    def _read_ascending(self, positions: np.ndarray) -> np.ndarray:
        """Returns the vectors [n, *shape] at distinct, ascending positions [n]. Raises StoreError for a cut-off shard.

        It makes one read for each *run* of neighbouring rows within a shard.
        """
        vectors = np.empty((len(positions), *self.shape), STORED_DTYPE)
        if not len(positions):
            return vectors
        shard_starts = np.cumsum([0] + [len(shard.ids) for shard in self.shards])
        shard_of_position = np.searchsorted(shard_starts, positions, side="right") - 1
        row_in_shard = positions - shard_starts[shard_of_position]

        breaks_run = (np.diff(positions) != 1) | (np.diff(shard_of_position) != 0)
        run_starts = np.flatnonzero(np.concatenate([[True], breaks_run]))
        # For each run: where it begins in its shard, and the part of the result that it fills, both in bytes.
        row_bytes = vectors[0].nbytes
        result_bytes = vectors.reshape(-1).view(np.uint8).data
        offsets = (row_in_shard[run_starts] * row_bytes).tolist()
        bounds = [*(run_starts * row_bytes).tolist(), len(result_bytes)]
        targets = [result_bytes[start:end] for start, end in pairwise(bounds)]

        shard_numbers, first_runs = np.unique(shard_of_position[run_starts], return_index=True)
        runs_of_each_shard = pairwise([*first_runs.tolist(), len(run_starts)])
        for number, (first, end) in zip(shard_numbers.tolist(), runs_of_each_shard, strict=True):
            shard = self.shards[number]
            if not shard.read_into(offsets[first:end], targets[first:end]):
                raise StoreError(f"{shard.path} is cut off. 'curation run' computes its vectors again.")
        return vectors

    def _open_shards(self) -> None:
        """Fills in `shards` and `shape` from the manifests, and moves each damaged shard out of the way."""
        if is_remote(self.folder):
            self.folder.fs.invalidate_cache()  # type: ignore[attr-defined]
        checksums = _ChecksumLog(self.folder / "checked.json")
        for manifest_file in sorted(self.folder.glob(f"{self._job or '*'}-*.json")):
            if not SHARD_NAME.fullmatch(manifest_file.name):
                continue
            manifest = read_record(manifest_file, CACHE_FORMAT)
            path = manifest_file.with_suffix(".h5")
            if manifest is None or not path.exists():
                continue
            if is_manifest_intact(manifest) and checksums.passes(path, manifest):
                ids = np.frombuffer(bytes.fromhex(manifest["ids"]), PACKED_ID_DTYPE)
                self.shards.append(Shard(path, ids, manifest["offset"]))
                self.shape = tuple(manifest["shape"])
            else:
                log.warning("%s fails its checksum. It is set aside and its vectors are computed again.", path)
                with suppress(OSError):
                    rename_as_damaged(path)
        if not self._job:  # a job sees too few of the shards to replace the log of all
            checksums.save()


class _ChecksumLog:
    """Notes when each shard last passed its checksum, so that it need not be hashed every time.

    With that goes the shard's *stamp* at the time: a text, such as its size and times, that changes when the file does.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored = (read_record(file, CACHE_FORMAT) or {}).get("shards", {})
        self._current: dict[str, list[Any]] = {}  # [stamp, time] by file name, of the shards that have passed now

    def passes(self, path: Path, manifest: Mapping[str, Any]) -> bool:
        """Returns whether a shard is intact. It is hashed only if it has changed, or 30 days after its last check."""
        when_written = [manifest.get("stamp"), manifest.get("written", 0)]
        stamp_then, checked_at = self._stored.get(path.name, when_written)
        stamp = shard_stamp(path)
        if stamp == stamp_then and time.time() - checked_at <= _SECONDS_BETWEEN_CHECKSUMS:
            if path.name in self._stored:
                self._current[path.name] = self._stored[path.name]
            return True
        if file_digest(path) != manifest["sha256"]:
            return False
        self._current[path.name] = [stamp, time.time()]
        return True

    def save(self) -> None:
        """Writes the log if it has changed, without the shards that are gone."""
        if self._current != self._stored:
            with suppress(OSError):  # a read-only cache is still usable
                write_record(self._file, {"shards": self._current}, CACHE_FORMAT)
