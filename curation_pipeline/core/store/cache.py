"""The embedding cache, which several projects may share.

A *view* is one sort of embedding of an image, such as the pooled vector or those of its patches. A *packed* id is the
SHA-256 of an image or a prompt, as 32 bytes in a NumPy array. *Cleaning* is `curation gc`, which deletes unneeded
vectors.

vectors/<space>/       a *space*: the vectors of one view of the images, or of the prompts, under one encoder
projects/<project>/    for each *use*, such as a pipeline step, a record of the vectors it needs, which cleaning spares
encoders/              what is known of each encoder name, so that a run with nothing to do loads no model
locks/                 one for each running project; cleaning takes them all
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from curation_pipeline.core.hashing.digests import bytes_digest, json_digest
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import is_remote
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE, VectorSpace

USE_RECORD_FORMAT = 2  # in format 1, the ids stood in the record itself, in hexadecimal
IRREPLACEABLE_USE = "irreplaceable"  # the name of the record of vectors that cannot be computed again


class VectorCache:
    """The embedding cache in the folder `path`, which may be remote. A project is known to it by its work folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def space(self, description: Mapping[str, Any], job: str | None = None) -> VectorSpace:
        """Opens the vectors that fit a description: of the encoder's weights, the preprocessing and the view.

        With `job`, the id of a worker's job in 16 hexadecimal digits, only the vectors that it has written are seen.
        """
        return VectorSpace(self.path / "vectors" / space_name(description), description, job)

    def uses_folder(self, workdir: Path) -> Path:
        """Returns the folder with the records of which vectors a project needs."""
        return self.path / "projects" / json_digest(self.address(workdir))[:16]

    def address(self, workdir: Path) -> str:
        """Returns the path by which the cache knows a project's work folder.

        It is relative to the cache if that lies inside the work folder, so that the two can be moved together.
        """
        cache_is_inside = not is_remote(self.path) and self.path.resolve().is_relative_to(workdir.resolve())
        if cache_is_inside:
            return Path(os.path.relpath(workdir.resolve(), self.path.resolve())).as_posix()
        return str(workdir.resolve())

    def record_use(self, workdir: Path, use: str, needed: Sequence[tuple[Mapping[str, Any], np.ndarray]]) -> None:
        """Records which vectors a project needs for one purpose, in place of its last record for that purpose.

        Each list of ids is a file that is named by its hash, so an unchanged list is not written again.

        Args:
            use: Names the purpose, such as "image_embeddings".
            needed: Pairs of a space's description and the packed ids [n] that are needed of it.
        """
        self._record_needs(workdir, use, [(space_name(description), ids) for description, ids in needed])

    def record_irreplaceable(self, workdir: Path, ids: np.ndarray) -> None:
        """Records the packed ids [n] of images that a project still learns from, and whose files are gone.

        Their vectors are needed in every space, since the project may return to an encoder that it had before.
        """
        if len(ids):
            spaces = sorted(folder.name for folder in (self.path / "vectors").glob("*"))
            self._record_needs(workdir, IRREPLACEABLE_USE, [(space, ids) for space in spaces])
        elif (self.uses_folder(workdir) / f"{IRREPLACEABLE_USE}.json").exists():
            self._record_needs(workdir, IRREPLACEABLE_USE, [])

    def _record_needs(self, workdir: Path, use: str, needed: Sequence[tuple[str, np.ndarray]]) -> None:
        """Writes the record of one use. `needed` pairs the name of a space with the packed ids that are needed."""
        folder = self.uses_folder(workdir)
        spaces_by_ids_file = defaultdict(list)
        for space, ids in needed:
            data = ids.tobytes()
            ids_file = folder / f"{use}.{_ids_checksum(data)}.ids"
            if not ids_file.exists() or ids_file.read_bytes() != data:
                write_atomically(ids_file, data)
            spaces_by_ids_file[ids_file.name].append(space)
        needs = [{"spaces": spaces, "file": name} for name, spaces in spaces_by_ids_file.items()]
        has_changed = self._update_record(workdir, use, {"needs": needs})
        if has_changed:
            for ids_file in folder.glob(f"{use}.*.ids"):
                if ids_file.name not in spaces_by_ids_file:
                    ids_file.unlink()

    def record_project(self, workdir: Path, file: Path, checkpoints: Sequence[Path]) -> None:
        """Records a project's file and the checkpoints that it names, so that cleaning another project spares them.

        It does nothing in a local cache that is read-only.
        """
        if self._can_be_locked or is_remote(self.path):
            named = [str(path.resolve()) for path in checkpoints]
            self._update_record(workdir, "project", {"needs": [], "file": str(file), "checkpoints": named})

    @contextmanager
    def in_use(self, workdir: Path) -> Iterator[None]:
        """Holds this project's lock on the cache, which keeps cleaning away. Other projects' runs need not wait."""
        with ExitStack() as locks:
            if self._can_be_locked:
                project_lock = self.path / "locks" / f"{self.uses_folder(workdir).name}.lock"
                with hold_lock(self._gate_lock, f"cleaning {self.path}"):
                    locks.enter_context(hold_lock(project_lock, str(workdir)))
            yield

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Waits until no project is running on the cache, and lets none start while the block lasts."""
        with ExitStack() as locks:
            if self._can_be_locked:
                locks.enter_context(hold_lock(self._gate_lock, str(self.path)))
                for path in sorted((self.path / "locks").glob("*.lock")):
                    locks.enter_context(hold_lock(path, str(self.path)))
            yield

    def _update_record(self, workdir: Path, use: str, content: dict[str, Any]) -> bool:
        """Writes the record of one use if it differs from the stored one, and returns whether it did."""
        path = self.uses_folder(workdir) / f"{use}.json"
        record = {"workdir": self.address(workdir), **content}
        if read_record(path, USE_RECORD_FORMAT) == record:
            return False
        write_record(path, record, USE_RECORD_FORMAT)
        return True

    @property
    def _gate_lock(self) -> Path:
        """The lock that keeps runs from starting. Cleaning holds it throughout, a run only as it takes its own."""
        return self.path / "locks" / "gate.lock"

    @property
    def _can_be_locked(self) -> bool:
        """Whether the cache is local and writable. A remote one has no locks, and a read-only one needs none."""
        return not is_remote(self.path) and (os.access(self.path, os.W_OK) or not self.path.exists())


def space_name(description: Mapping[str, Any]) -> str:
    """Returns the name of the folder for the vectors with this description. It is their key, and must not change."""
    return f"{description['view']}-{json_digest(description)[:20]}"


def needed_ids(record: Path, need: Mapping[str, Any]) -> np.ndarray | None:
    """Returns the packed ids [n] that a project needs, or None if their file is missing or damaged.

    Args:
        record: The JSON file of one use of the cache.
        need: One item of that file's list `needs`. Its key `file` names the file of ids beside the record.
    """
    if "ids" in need:  # format 1
        return np.frombuffer(bytes.fromhex(need["ids"]), PACKED_ID_DTYPE)
    ids_file = record.parent / need["file"]
    if not ids_file.exists():
        return None
    data = ids_file.read_bytes()
    is_intact = _ids_checksum(data) in need["file"]
    return np.frombuffer(data, PACKED_ID_DTYPE) if is_intact else None


def _ids_checksum(data: bytes) -> str:
    return bytes_digest(data)[:32]
