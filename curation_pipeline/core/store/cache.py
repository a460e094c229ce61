"""The embedding cache, which several projects may share.

vectors/<space>/          see `vectors`
projects/<project>/       for each use, the spaces and ids that the project needs, so that cleaning can spare them
encoders/                 what is known of each encoder name, so that a run with nothing to do loads no model
locks/                    one for each running project; cleaning takes them all
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import is_remote
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE, VectorSpace

USE_RECORD_FORMAT = 2  # in format 1, the ids stood in the record itself, in hexadecimal


class VectorCache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def space(self, description: Mapping[str, Any], job: str | None = None) -> VectorSpace:
        return VectorSpace(self.path / "vectors" / space_name(description), description, job)

    def uses_folder(self, workdir: Path) -> Path:
        return self.path / "projects" / json_digest(self.address(workdir))[:16]

    def address(self, workdir: Path) -> str:
        """Relative for a cache inside the work folder, so that the two can move together."""
        inside = not is_remote(self.path) and self.path.resolve().is_relative_to(workdir.resolve())
        return os.path.relpath(workdir.resolve(), self.path.resolve()) if inside else str(workdir.resolve())

    def record_use(self, workdir: Path, use: str, needed: Sequence[tuple[Mapping[str, Any], np.ndarray]]) -> None:
        """`needed` holds a description of each space and its packed ids. It replaces the last record of this `use`.

        Each list of ids is a file named by its hash, so an unchanged list is not written again.
        """
        folder, lists = self.uses_folder(workdir), dict[str, list[str]]()
        for description, ids in needed:
            data = ids.tobytes()
            name = f"{use}.{hashlib.sha256(data).hexdigest()[:32]}.ids"
            if not ((folder / name).exists() and (folder / name).read_bytes() == data):
                write_atomically(folder / name, data)
            lists.setdefault(name, []).append(space_name(description))
        if self._record(workdir, use, {"needs": [{"spaces": s, "file": name} for name, s in lists.items()]}):
            for path in folder.glob(f"{use}.*.ids"):
                if path.name not in lists:
                    path.unlink()

    def record_project(self, workdir: Path, file: Path, checkpoints: Sequence[Path]) -> None:
        """So that cleaning another project spares the checkpoints that this one names."""
        if self._lockable or is_remote(self.path):
            named = [str(path.resolve()) for path in checkpoints]
            self._record(workdir, "project", {"needs": [], "file": str(file), "checkpoints": named})

    def _record(self, workdir: Path, use: str, content: dict[str, Any]) -> bool:
        """Returns whether the record changed."""
        path, record = self.uses_folder(workdir) / f"{use}.json", {"workdir": self.address(workdir), **content}
        if changed := read_record(path, USE_RECORD_FORMAT) != record:
            write_record(path, record, USE_RECORD_FORMAT)
        return changed

    @contextmanager
    def in_use(self, workdir: Path) -> Iterator[None]:
        """Keeps cleaning away. Runs of different projects do not wait for each other."""
        with ExitStack() as held:
            if self._lockable:
                with hold_lock(self.path / "locks" / "gate.lock", f"cleaning {self.path}"):
                    held.enter_context(
                        hold_lock(self.path / "locks" / f"{self.uses_folder(workdir).name}.lock", str(workdir))
                    )
            yield

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with ExitStack() as held:
            if self._lockable:
                held.enter_context(hold_lock(self.path / "locks" / "gate.lock", str(self.path)))
                for path in sorted((self.path / "locks").glob("*.lock")):
                    held.enter_context(hold_lock(path, str(self.path)))
            yield

    @property
    def _lockable(self) -> bool:
        return not is_remote(self.path) and (os.access(self.path, os.W_OK) or not self.path.exists())


def space_name(description: Mapping[str, Any]) -> str:
    return f"{description['view']}-{json_digest(description)[:20]}"


def needed_ids(record: Path, need: Mapping[str, Any]) -> np.ndarray | None:
    """The packed ids of one need in a record of use. None if their file is missing or damaged."""
    if "ids" in need:
        return np.frombuffer(bytes.fromhex(need["ids"]), PACKED_ID_DTYPE)
    file = record.parent / need["file"]
    data = file.read_bytes() if file.exists() else b"missing"
    return np.frombuffer(data, PACKED_ID_DTYPE) if hashlib.sha256(data).hexdigest()[:32] in need["file"] else None
