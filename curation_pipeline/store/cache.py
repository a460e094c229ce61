"""The embedding cache, which several projects may share.

vectors/<space>/          see `vectors`
projects/<project>/       for each use, the spaces and ids that the project needs, so that cleaning can spare them
encoders/                 what is known of each encoder name, so that a run with nothing to do loads no model
locks/                    one for each running project; cleaning takes them all
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from curation_pipeline.store.files import digest, is_remote, read_record, write_record
from curation_pipeline.store.locks import hold
from curation_pipeline.store.vectors import CACHE_FORMAT, VectorSpace


class VectorCache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def space(self, description: Mapping[str, Any], job: str | None = None) -> VectorSpace:
        return VectorSpace(self.path / "vectors" / space_name(description), description, job)

    def uses_folder(self, workdir: Path) -> Path:
        return self.path / "projects" / digest(self.address(workdir))[:16]

    def address(self, workdir: Path) -> str:
        """Relative for a cache inside the work folder, so that the two can move together."""
        inside = not is_remote(self.path) and self.path.resolve().is_relative_to(workdir.resolve())
        return os.path.relpath(workdir.resolve(), self.path.resolve()) if inside else str(workdir.resolve())

    def record_use(self, workdir: Path, use: str, needed: Sequence[tuple[Mapping[str, Any], np.ndarray]]) -> None:
        """`needed` holds a description of each space and its packed ids. It replaces the last record of this `use`."""
        lists: dict[str, list[str]] = {}
        for description, ids in needed:
            lists.setdefault(ids.tobytes().hex(), []).append(space_name(description))
        record = {"workdir": self.address(workdir), "needs": [{"spaces": s, "ids": ids} for ids, s in lists.items()]}
        path = self.uses_folder(workdir) / f"{use}.json"
        if read_record(path, CACHE_FORMAT) != record:
            write_record(path, record, CACHE_FORMAT)

    @contextmanager
    def in_use(self, workdir: Path) -> Iterator[None]:
        """Keeps cleaning away. Runs of different projects do not wait for each other."""
        with ExitStack() as held:
            if self._lockable:
                with hold(self.path / "locks" / "gate.lock", f"cleaning {self.path}"):
                    held.enter_context(
                        hold(self.path / "locks" / f"{self.uses_folder(workdir).name}.lock", str(workdir))
                    )
            yield

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with ExitStack() as held:
            if self._lockable:
                held.enter_context(hold(self.path / "locks" / "gate.lock", str(self.path)))
                for path in sorted((self.path / "locks").glob("*.lock")):
                    held.enter_context(hold(path, str(self.path)))
            yield

    @property
    def _lockable(self) -> bool:
        return not is_remote(self.path) and (os.access(self.path, os.W_OK) or not self.path.exists())


def space_name(description: Mapping[str, Any]) -> str:
    return f"{description['view']}-{digest(description)[:20]}"
