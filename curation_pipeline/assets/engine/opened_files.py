"""The files that the user's code has read while computing an asset, as a part of that code's version."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.file_reads import ReadTracker, current_stamps, report_reads_to_trackers
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.layout import OPENED_FILE, OPENED_FORMAT
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.encoders.spec import BACKENDS
from curation_pipeline.images.containers import CONTAINERS
from curation_pipeline.images.sources import SOURCES

OPENED_FILES_LABEL = "a file that your code reads"


class OpenedFiles:
    """An asset's record of those files, and of a *generation* that changes whenever one of them does.

    Memos spare an asset from calling the user's code again, so the record gathers the files of all the runs of one
    generation. Sources and back ends take no part: the first give their own stamps, and the second are known by
    their weights.
    """

    def __init__(self, asset: Asset, run: Run) -> None:
        self._asset = asset.name
        self._run = run
        self._path = run.work.path / asset.name / OPENED_FILE
        used = [plugin for plugins in asset.plugins for plugin in plugins(run)]
        added = [(registry, name) for registry, name in used if registry.is_added(name)]
        self._reads_inputs = any(registry is CONTAINERS for registry, _ in used)
        self._containers = [CONTAINERS[name] for registry, name in added if registry is CONTAINERS]
        self._code = [registry[name] for registry, name in added if registry not in (CONTAINERS, SOURCES, BACKENDS)]
        self._functions = [code for files in asset.files for code in files.code(run)]
        self._code += self._functions
        self._files: dict[str, str] = {}
        self._inputs: set[str] = set()
        self._generation = ""  # empty while nothing is known of earlier runs
        self._unseen = ""  # how the code may have read files unseen, as in "uses safetensors"
        if (self._code or self._containers) and (record := read_record(self._path, OPENED_FORMAT)):
            self._recall(record)

    def _recall(self, record: dict[str, Any]) -> None:
        if not record.get("generation") or record["root"] != str(self._run.config.root):
            return
        self._generation = record["generation"]
        self._unseen = record["unseen"]
        present = current_stamps(record["files"])
        if present == record["files"]:
            self._files = present
        else:
            self._generation = json_digest(self._generation, present)[:16]

    @property
    def versions(self) -> dict[str, str]:
        """Empty for an asset that runs none of the user's code."""
        if not (self._code or self._containers):
            return {}
        if self._unseen:  # every run starts a new generation, but the result is not known to be stale
            return {OPENED_FILES_LABEL: json_digest(self._files, self._unseen)[:16]}
        return {OPENED_FILES_LABEL: self._generation}

    def begin(self) -> None:
        """Starts a new generation unless all that earlier runs read is known."""
        if self._unseen:
            log.info("%s is not reused whole: your code %s, and so may read files unseen.", self._asset, self._unseen)
        if self._unseen or not self._generation:
            self._generation = uuid.uuid4().hex[:16]
            self._unseen = ""
            self._files = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around the asset's function. Afterwards, `versions` are those of its result."""
        if not self.versions:
            yield
            return
        # A container may use any library on the file that it is given, whose changes are noticed anyway.
        code = find_user_code(*self._code, *self._containers)._replace(unseen=find_user_code(*self._code).unseen)
        write_record(self._path, {"generation": ""}, OPENED_FORMAT)  # which is what a killed run leaves
        if self._reads_inputs:
            self._inputs = self._list_inputs()
        with ReadTracker(code) as watch:
            watch.ignores = self._is_known_otherwise
            report_reads_to_trackers(self._files)
            try:
                yield
            finally:
                self._files = watch.files
                self._unseen = watch.unseen
                record = {"generation": self._generation, "root": str(self._run.config.root)}
                write_record(self._path, record | {"files": self._files, "unseen": self._unseen}, OPENED_FORMAT)

    def _is_known_otherwise(self, path: str) -> bool:
        """A plug-in is handed the project's inputs and stored results, which are in the asset's key already."""
        if path in self._inputs:
            return True
        ours = (self._run.work.path, Path(str(self._run.config.cache_path)))
        return not self._functions and any(map(Path(path).is_relative_to, ours))

    def _list_inputs(self) -> set[str]:
        """The containers and the feedback files."""
        inputs = self._run.inputs
        files = [(source, file) for source in inputs.image_sources for file in inputs.files(source)]
        files = [(source, file) for source, file in files if source.is_container(file.name)]
        files += [found for entry in self._run.config.feedback if entry.path for found in inputs.feedback_files(entry)]
        return {spelling for source, file in files for spelling in _spellings(source.locate(file.name))}


def _spellings(location: str) -> tuple[str, str]:
    return location, str(Path(location))
