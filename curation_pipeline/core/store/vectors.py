"""One space of the embedding cache: half-precision matrices in immutable HDF5 shards.

space.json      what the vectors are: encoder weights, decoder, preprocessing, view
<shard>.h5      the datasets `vectors` and `ids`
<shard>.json    ids and checksum. Written last: a shard counts once this exists
checked.json    when each shard last passed its checksum
"""

import binascii
import hashlib
import io
import re
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import file_stamp, is_remote, remote_stamp, rename_as_damaged
from curation_pipeline.core.store.records import read_record, write_record

CACHE_FORMAT = 1
SHARD_BYTES = 64 << 20
SHARD_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{8}\.(h5|json)")
PACKED_ID_DTYPE = np.dtype("S32")
_SECONDS_BETWEEN_CHECKSUMS = 30 * 24 * 3600  # a failing disk changes no file's stamp
_HALF_MAX = float(np.finfo(np.float16).max)


def pack_ids(ids: Iterable[str] | pa.Array | pa.ChunkedArray) -> np.ndarray:
    """SHA-256 ids in hexadecimal, as an array that sorts and searches quickly."""
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        digits = ids.cast(pa.binary(2 * PACKED_ID_DTYPE.itemsize))
        parts = (
            binascii.unhexlify(part.buffers()[1].slice(64 * part.offset, 64 * len(part)))
            for part in getattr(digits, "chunks", [digits])
            if len(part)
        )
        return np.frombuffer(b"".join(parts), PACKED_ID_DTYPE)
    return np.frombuffer(b"".join(map(bytes.fromhex, ids)), PACKED_ID_DTYPE)


def unpack_ids(ids: np.ndarray) -> list[str]:
    digits = ids.tobytes().hex()
    return [digits[start : start + 64] for start in range(0, len(digits), 64)]


@dataclass(frozen=True)
class Shard:
    path: Path
    ids: np.ndarray
    offset: int  # of the contiguous matrix within the file


class VectorSpace:
    """The vectors of one view under one encoder. Opening reads manifests only.

    With `job`, 16 hexadecimal digits, it holds that job's shards alone: a worker that takes over sees what is done.
    """

    def __init__(self, folder: Path, description: Mapping[str, Any], job: str | None = None) -> None:
        self.folder = folder
        self.description = dict(description)
        self.shape: tuple[int, ...] = ()
        self._job = job
        self.shards = self._sound_shards()
        self._sorted: tuple[np.ndarray, np.ndarray] | None = None

    def locate(self, ids: np.ndarray) -> np.ndarray:
        """The position of each packed id, or -1 where it is not stored."""
        if not self.shards:
            return np.full(len(ids), -1)
        if self._sorted is None:
            stored = np.concatenate([shard.ids for shard in self.shards])
            order = np.argsort(stored, kind="stable")
            self._sorted = stored[order], order
        stored, order = self._sorted
        nearest = np.searchsorted(stored, ids).clip(max=len(stored) - 1)
        return np.where(stored[nearest] == ids, order[nearest], -1)

    def require(self, ids: np.ndarray) -> np.ndarray:
        positions = self.locate(ids)
        if (absent := np.flatnonzero(positions < 0)).size:
            raise StoreError(
                f"{absent.size} '{self.description['view']}' vectors are not in {self.folder}, "
                f"such as {ids[absent[:1]].tobytes().hex()}. Materialize the embeddings again, or select '*'."
            )
        return positions

    def read(self, positions: np.ndarray) -> np.ndarray:
        """float16 [n, *shape]. Plain reads, since HDF5's point selection is slow and a mapping counts as memory."""
        ordered = bool((positions[1:] > positions[:-1]).all())
        wanted, inverse = (positions, None) if ordered else np.unique(positions, return_inverse=True)
        rows = np.empty((len(wanted), *self.shape), "<f2")
        if not len(wanted):
            return rows
        raw, row_bytes = rows.reshape(-1).view(np.uint8).data, rows[0].nbytes
        starts = np.cumsum([0] + [len(shard.ids) for shard in self.shards])
        owner = np.searchsorted(starts, wanted, side="right") - 1
        # A run is a stretch of neighbouring rows within one shard, which one read fetches.
        runs = np.flatnonzero(np.concatenate([[True], (np.diff(wanted) != 1) | (np.diff(owner) != 0)]))
        offsets = ((wanted - starts[owner])[runs] * row_bytes).tolist()
        targets = [raw[begin:end] for begin, end in pairwise([*(runs * row_bytes).tolist(), len(raw)])]
        indices, firsts = np.unique(owner[runs], return_index=True)
        read_ranges = _read_remote if is_remote(self.folder) else _read_local
        for index, (first, end) in zip(indices.tolist(), pairwise([*firsts.tolist(), len(runs)]), strict=True):
            if not read_ranges(self.shards[index], offsets[first:end], targets[first:end]):
                raise StoreError(f"{self.shards[index].path} is cut off. Materialize the embeddings again.")
        return rows if inverse is None else rows[inverse]

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        """Writes one shard. Its name is unique, so writers need no lock."""
        if not len(ids):
            return
        if vectors.dtype != np.float16 and np.isfinite(vectors).all():
            vectors = vectors.clip(-_HALF_MAX, _HALF_MAX)
        vectors = vectors.astype("<f2", copy=False)
        if len(ids) != len(vectors) or not all_finite(vectors):
            raise ValueError("A shard needs one finite vector for each id")
        content, offset = _encode_shard(ids, vectors)
        if read_record(self.folder / "space.json", CACHE_FORMAT) is None:
            write_record(self.folder / "space.json", self.description, CACHE_FORMAT)
        path = self.folder / f"{self._job or format(time.time_ns(), '016x')}-{uuid.uuid4().hex[:8]}.h5"
        write_atomically(path, content)
        manifest = {
            "sha256": hashlib.sha256(content).hexdigest(),
            "stamp": _stamp(path),
            "written": time.time(),
            "shape": vectors.shape[1:],
            "offset": offset,
            "ids": ids.tobytes().hex(),
        }
        manifest["seal"] = _seal(manifest)
        write_record(path.with_suffix(".json"), manifest, CACHE_FORMAT)
        self.shards.append(Shard(path, ids.copy(), offset))
        self.shape, self._sorted = vectors.shape[1:], None

    def _sound_shards(self) -> list[Shard]:
        if is_remote(self.folder):
            self.folder.fs.invalidate_cache()  # type: ignore[attr-defined]
        checks_path = self.folder / "checked.json"
        before = (read_record(checks_path, CACHE_FORMAT) or {}).get("shards", {})
        checks, shards = {}, []
        for manifest_path in sorted(self.folder.glob(f"{self._job or '*'}-*.json")):
            path = manifest_path.with_suffix(".h5")
            manifest = read_record(manifest_path, CACHE_FORMAT) if SHARD_NAME.fullmatch(path.name) else None
            if manifest is None or not path.exists():
                continue
            stamp, sound = _stamp(path), manifest.get("seal", _seal(manifest)) == _seal(manifest)
            checked = before.get(path.name, [manifest.get("stamp"), manifest.get("written", 0)])
            if sound and (stamp != checked[0] or time.time() - checked[1] > _SECONDS_BETWEEN_CHECKSUMS):
                sound, checks[path.name] = file_digest(path) == manifest["sha256"], [stamp, time.time()]
            elif path.name in before:
                checks[path.name] = checked
            if not sound:
                log.warning("%s fails its checksum. It is set aside and its vectors are computed again.", path)
                checks.pop(path.name, None)
                with suppress(OSError):
                    rename_as_damaged(path)
                continue
            self.shape = tuple(manifest["shape"])
            shards.append(
                Shard(path, np.frombuffer(bytes.fromhex(manifest["ids"]), PACKED_ID_DTYPE), manifest["offset"])
            )
        if checks != before and not self._job:
            with suppress(OSError):  # a read-only cache is still usable
                write_record(checks_path, {"shards": checks}, CACHE_FORMAT)
        return shards


def _encode_shard(ids: np.ndarray, vectors: np.ndarray) -> tuple[memoryview, int]:
    """The file, and where its matrix starts. HDF5 only lays it out: its own copying would hold up every thread."""
    outline, options = io.BytesIO(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(outline, "w") as file:
        file.attrs["format_version"] = CACHE_FORMAT
        file.create_dataset("ids", data=np.frombuffer(ids.tobytes(), np.uint8).reshape(-1, PACKED_ID_DTYPE.itemsize))
        offset = file.create_dataset("vectors", vectors.shape, "<f2", dcpl=options, fill_time="never").id.get_offset()
    written = np.frombuffer(outline.getbuffer(), np.uint8)
    content = np.zeros(max(len(written), offset + vectors.nbytes), np.uint8)
    content[: len(written)] = written
    content[offset : offset + vectors.nbytes] = vectors.reshape(-1).view(np.uint8)
    return content.data, offset


def all_finite(halves: np.ndarray) -> bool:
    """By the exponent's bits, which is many times quicker than numpy's own test on float16."""
    return not halves.size or int((halves.view(np.uint16) & 0x7C00).max()) != 0x7C00


def _seal(manifest: Mapping[str, Any]) -> str:
    """The manifest's own checksum: a damaged id or offset would give one image the vector of another."""
    fields = [manifest.get("sha256"), *manifest.get("shape", ()), manifest.get("offset"), manifest.get("ids")]
    return hashlib.sha256(" ".join(map(str, fields)).encode()).hexdigest()


def _stamp(path: Any) -> str:
    return remote_stamp(path.fs.info(path.path)) if is_remote(path) else file_stamp(path.stat())


def _read_local(shard: Shard, offsets: list[int], targets: list[memoryview]) -> bool:
    """Whether every target was filled."""
    with io.FileIO(str(shard.path)) as file:
        for offset, target in zip(offsets, targets, strict=True):
            file.seek(shard.offset + offset)
            if file.readinto(target) != len(target):
                return False
    return True


def _read_remote(shard: Shard, offsets: list[int], targets: list[memoryview]) -> bool:
    path: Any = shard.path
    starts = [shard.offset + offset for offset in offsets]
    ends = [start + len(target) for start, target in zip(starts, targets, strict=True)]
    parts = path.fs.cat_ranges([path.path] * len(ends), starts, ends, on_error="raise")
    return all(io.BytesIO(part).readinto(target) == len(target) for part, target in zip(parts, targets, strict=True))
