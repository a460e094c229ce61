"""The embedding cache: half-precision matrices in immutable HDF5 shards.

vectors/<space>/space.json      what the vectors are: encoder weights, decoder, preprocessing, view
vectors/<space>/<shard>.h5      the datasets `vectors` and `ids`
vectors/<space>/<shard>.json    ids and checksum. Written last: a shard counts once this exists
projects/<hash>.json            which spaces a project uses
"""

import hashlib
import io
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from curation_pipeline.errors import StoreError
from curation_pipeline.progress import log
from curation_pipeline.store.files import digest, file_digest, file_stamp, read_record, write_atomically, write_record

CACHE_FORMAT = 1
_ID = np.dtype("S32")
_SECONDS_BETWEEN_CHECKSUMS = 30 * 24 * 3600  # a failing disk changes no file's stamp
_HALF_MAX = float(np.finfo(np.float16).max)


def pack_ids(ids: Iterable[str]) -> np.ndarray:
    """SHA-256 ids in hexadecimal, as an array that sorts and searches quickly."""
    return np.frombuffer(b"".join(map(bytes.fromhex, ids)), _ID)


@dataclass(frozen=True)
class _Shard:
    path: Path
    ids: np.ndarray
    offset: int  # of the contiguous matrix within the file


class VectorSpace:
    """The vectors of one view under one encoder. Opening reads manifests only."""

    def __init__(self, folder: Path, description: Mapping[str, Any]) -> None:
        self.folder = folder
        self.description = dict(description)
        self.shape: tuple[int, ...] = ()
        self._shards = self._sound_shards()
        self._sorted: tuple[np.ndarray, np.ndarray] | None = None

    def locate(self, ids: np.ndarray) -> np.ndarray:
        """The position of each packed id, or -1 where it is not stored."""
        if not self._shards:
            return np.full(len(ids), -1)
        if self._sorted is None:
            stored = np.concatenate([shard.ids for shard in self._shards])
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
        wanted, inverse = np.unique(positions, return_inverse=True)
        rows = np.empty((len(wanted), *self.shape), "<f2")
        if not len(wanted):
            return rows
        raw, row_bytes = rows.reshape(-1).view(np.uint8).data, rows[0].nbytes
        starts = np.cumsum([0] + [len(shard.ids) for shard in self._shards])
        bounds = np.searchsorted(wanted, starts)
        for index in np.flatnonzero(np.diff(bounds)):
            shard, first = self._shards[index], int(bounds[index])
            local = wanted[first : bounds[index + 1]] - starts[index]
            runs = [0, *(np.flatnonzero(np.diff(local) != 1) + 1).tolist(), len(local)]
            offsets = (shard.offset + local * row_bytes).tolist()
            with shard.path.open("rb", buffering=0) as file:
                for begin, end in zip(runs, runs[1:], strict=False):  # noqa: RUF007
                    file.seek(offsets[begin])
                    target = raw[(first + begin) * row_bytes : (first + end) * row_bytes]
                    if file.readinto(target) != len(target):
                        raise StoreError(f"{shard.path} is cut off. Materialize the embeddings again.")
        return rows if np.array_equal(wanted, positions) else rows[inverse]

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        """Writes one shard. Its name is unique, so writers need no lock."""
        if not len(ids):
            return
        if len(ids) != len(vectors) or not np.isfinite(vectors).all():
            raise ValueError("A shard needs one finite vector for each id")
        if vectors.dtype != np.float16:
            vectors = vectors.clip(-_HALF_MAX, _HALF_MAX)
        buffer = io.BytesIO()
        with h5py.File(buffer, "w") as file:
            file.attrs["format_version"] = CACHE_FORMAT
            file.create_dataset("ids", data=np.frombuffer(ids.tobytes(), np.uint8).reshape(-1, _ID.itemsize))
            offset = file.create_dataset("vectors", data=vectors.astype("<f2", copy=False)).id.get_offset()
        if not (self.folder / "space.json").exists():
            write_record(self.folder / "space.json", self.description, CACHE_FORMAT)
        path = self.folder / f"{time.time_ns():016x}-{uuid.uuid4().hex[:8]}.h5"
        write_atomically(path, buffer.getbuffer())
        manifest = {
            "sha256": hashlib.sha256(buffer.getbuffer()).hexdigest(),
            "stamp": file_stamp(path.stat()),
            "written": time.time(),
            "shape": vectors.shape[1:],
            "offset": offset,
            "ids": ids.tobytes().hex(),
        }
        write_record(path.with_suffix(".json"), manifest, CACHE_FORMAT)
        self._shards.append(_Shard(path, ids.copy(), offset))
        self.shape, self._sorted = vectors.shape[1:], None

    def _sound_shards(self) -> list[_Shard]:
        checks_path = self.folder / "checked.json"
        before = (read_record(checks_path, CACHE_FORMAT) or {}).get("shards", {})
        checks, shards = dict(before), []
        for manifest_path in sorted(self.folder.glob("*-*.json")):
            manifest, path = read_record(manifest_path, CACHE_FORMAT), manifest_path.with_suffix(".h5")
            if manifest is None or not path.exists():
                continue
            stamp = file_stamp(path.stat())
            checked_stamp, checked_at = checks.get(path.name, (manifest["stamp"], manifest["written"]))
            if stamp != checked_stamp or time.time() - checked_at > _SECONDS_BETWEEN_CHECKSUMS:
                if file_digest(path) != manifest["sha256"]:
                    log.warning("%s fails its checksum. It is set aside and its vectors are computed again.", path)
                    with suppress(OSError):
                        path.rename(path.with_suffix(".damaged"))
                    continue
                checks[path.name] = [stamp, time.time()]
            self.shape = tuple(manifest["shape"])
            shards.append(_Shard(path, np.frombuffer(bytes.fromhex(manifest["ids"]), _ID), manifest["offset"]))
        if checks != before:
            with suppress(OSError):  # a read-only cache is still usable
                write_record(checks_path, {"shards": checks}, CACHE_FORMAT)
        return shards


class VectorCache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def space(self, description: Mapping[str, Any]) -> VectorSpace:
        return VectorSpace(self.path / "vectors" / _space_name(description), description)

    def record_use(self, workdir: Path, asset: str, descriptions: Iterable[Mapping[str, Any]]) -> None:
        """Notes which spaces a project needs, so that cleaning a shared cache can spare them."""
        where = str(workdir.resolve())
        path = self.path / "projects" / f"{digest(where)[:16]}.json"
        before = read_record(path, CACHE_FORMAT) or {"workdir": where, "spaces": {}}
        after = before | {"spaces": before["spaces"] | {asset: sorted(map(_space_name, descriptions))}}
        if after != before:
            write_record(path, after, CACHE_FORMAT)


def _space_name(description: Mapping[str, Any]) -> str:
    return f"{description['view']}-{digest(description)[:20]}"
