"""One shard of the embedding cache: an HDF5 file of float16 vectors that never changes, and its manifest.

An id is the SHA-256 of an image or a prompt. A *packed* id is its 32 bytes, as one element of a NumPy array.

<shard>.h5      the datasets `vectors` [n, *shape] and `ids` [n, 32]
<shard>.json    the manifest: the ids, the file's checksum, and where in it the vectors start. It is written last, so a
                shard counts once this exists
"""

import io
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import file_stamp, is_remote, remote_stamp
from curation_pipeline.core.store.records import write_record

CACHE_FORMAT = 1
SHARD_BYTES = 64 << 20  # the size at which writers start a new shard
SHARD_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{8}\.(h5|json)")  # the time or a job's id, then random digits
STORED_DTYPE = "<f2"


@dataclass(frozen=True)
class Shard:
    """One file of vectors.

    Attributes:
        path: The HDF5 file, which may be remote.
        ids: [n] The packed id of each row.
        offset: The byte of the file at which the rows start. They lie end to end.
    """

    path: Path
    ids: np.ndarray
    offset: int

    def read_into(self, offsets: list[int], targets: list[memoryview]) -> bool:
        """Fills each target with the bytes at its offset from the first row. Returns False if the file is cut off.

        These are plain reads, since HDF5's selection of scattered rows is slow and a mapped file counts as memory.
        """
        starts = [self.offset + offset for offset in offsets]
        if is_remote(self.path):
            return _read_remote_ranges(self.path, starts, targets)
        with io.FileIO(str(self.path)) as file:
            for start, target in zip(starts, targets, strict=True):
                file.seek(start)
                if file.readinto(target) != len(target):
                    return False
        return True


def write_shard(path: Path, ids: np.ndarray, vectors: np.ndarray) -> Shard:
    """Writes packed ids [n] and their float16 vectors [n, *shape] to an HDF5 file, and then its manifest beside it."""
    content, offset = _encode_hdf5(ids, vectors)
    write_atomically(path, content)
    manifest = {
        "sha256": bytes_digest(content),
        "stamp": shard_stamp(path),
        "written": time.time(),
        "shape": vectors.shape[1:],
        "offset": offset,
        "ids": ids.tobytes().hex(),
    }
    manifest["seal"] = _manifest_checksum(manifest)
    write_record(path.with_suffix(".json"), manifest, CACHE_FORMAT)
    return Shard(path, ids.copy(), offset)


def is_manifest_intact(manifest: Mapping[str, Any]) -> bool:
    """Returns whether a manifest agrees with its own checksum, under `seal`. A manifest with no `seal` passes.

    A damaged id or offset would give one image the vector of another.
    """
    return "seal" not in manifest or manifest["seal"] == _manifest_checksum(manifest)


def shard_stamp(path: Any) -> str:
    """Returns a text that changes whenever the file does, local or remote, without reading it."""
    return remote_stamp(path.fs.info(path.path)) if is_remote(path) else file_stamp(path.stat())


def _manifest_checksum(manifest: Mapping[str, Any]) -> str:
    """Returns a hash of the manifest's fields that say where each vector is, and of the shard's checksum."""
    fields = [manifest.get("sha256"), *manifest.get("shape", ()), manifest.get("offset"), manifest.get("ids")]
    return bytes_digest(" ".join(map(str, fields)).encode())


def _encode_hdf5(ids: np.ndarray, vectors: np.ndarray) -> tuple[memoryview, int]:
    """Returns the bytes of a shard's file, and the offset at which the vectors start.

    HDF5 only lays the file out, with a gap for the vectors. NumPy copies them in, since HDF5's own copying would hold
    up every other thread.
    """
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)  # gives the gap its place although nothing is written to it
    layout = io.BytesIO()
    with h5py.File(layout, "w") as file:
        file.attrs["format_version"] = CACHE_FORMAT
        file.create_dataset("ids", data=np.frombuffer(ids.tobytes(), np.uint8).reshape(len(ids), -1))
        gap = file.create_dataset("vectors", vectors.shape, STORED_DTYPE, dcpl=options, fill_time="never")
        offset = gap.id.get_offset()
    layout_bytes = np.frombuffer(layout.getbuffer(), np.uint8)
    end_of_vectors = offset + vectors.nbytes
    content = np.zeros(max(len(layout_bytes), end_of_vectors), np.uint8)
    content[: len(layout_bytes)] = layout_bytes
    content[offset:end_of_vectors] = vectors.reshape(-1).view(np.uint8)
    return content.data, offset


def _read_remote_ranges(path: Any, starts: list[int], targets: list[memoryview]) -> bool:
    """Fetches all the ranges of a `UPath` at once. Returns whether every target was filled."""
    ends = [start + len(target) for start, target in zip(starts, targets, strict=True)]
    parts = path.fs.cat_ranges([path.path] * len(starts), starts, ends, on_error="raise")
    return all(io.BytesIO(part).readinto(target) == len(target) for part, target in zip(parts, targets, strict=True))
