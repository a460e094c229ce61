"""Tracks the files that the user's code opens while an asset runs, so that a change to one makes the asset stale.

An *asset* is one step of the pipeline, and *stale* means out of date. A *container* is a file of many images, such as a
tar. A file's *stamp* is a text that changes when the file does. Code reads *unseen* if it may read files in ways that
Python does not report.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
    """One asset's record of the files that the user's functions and plug-ins have opened, such as a model's weights.

    The record has a *generation*: an id that stays the same until one of those files changes. The generation is part
    of the asset's cache key. An asset may reuse earlier results in place of calling the user's code, which then opens
    nothing, so the record gathers the files of all the runs of one generation.

    Image sources and encoder back ends are not tracked: the former report changes to their files themselves, and the
    latter are known by their weights.
    """

    def __init__(self, asset: Asset, run: Run) -> None:
        self._asset_name = asset.name
        self._run = run
        self._record_path = run.work.path / asset.name / OPENED_FILE

        plugins = asset.plugins_used(run)
        user_plugins = [(registry, name) for registry, name in plugins if registry.is_added(name)]
        self._asset_reads_containers = any(registry is CONTAINERS for registry, _ in plugins)
        self._container_readers = [registry[name] for registry, name in user_plugins if registry is CONTAINERS]
        self._functions = [function for files in asset.files for function in files.user_code(run)]
        other_plugins = [
            registry[name] for registry, name in user_plugins if registry not in (CONTAINERS, SOURCES, BACKENDS)
        ]
        self._other_code = [*other_plugins, *self._functions]

        self._stamps: dict[str, str] = {}  # by path, for each file that was opened
        self._input_paths: set[str] = set()
        self._generation = ""  # empty while nothing is known of earlier runs
        self._untracked_reads = ""  # how the code may have read files unseen, as in "uses safetensors"
        if self._has_user_code:
            self._load_record()

    @property
    def _has_user_code(self) -> bool:
        return bool(self._other_code or self._container_readers)

    @property
    def versions(self) -> dict[str, str]:
        """This record's part of the asset's cache key, by label. Empty if the asset runs none of the user's code."""
        if not self._has_user_code:
            return {}
        if self._untracked_reads:
            # Every run then starts a new generation, though its result is not known to be stale.
            return {OPENED_FILES_LABEL: json_digest(self._stamps, self._untracked_reads)[:16]}
        return {OPENED_FILES_LABEL: self._generation}

    def begin_run(self) -> None:
        """Starts a new generation, unless all the files that earlier runs read are known."""
        if self._untracked_reads:
            log.info(
                "%s is not reused whole: your code %s, and so may read files unseen.",
                self._asset_name,
                self._untracked_reads,
            )
        if self._untracked_reads or not self._generation:
            self._generation = uuid.uuid4().hex[:16]
            self._untracked_reads = ""
            self._stamps = {}

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Notes the files that the user's code opens within the block, and then saves the record."""
        if not self._has_user_code:
            yield
            return
        all_code = find_user_code(*self._other_code, *self._container_readers)
        # A container's reader may use any library on the file that it is given, whose changes are noticed anyway.
        tracked_code = all_code._replace(unseen=find_user_code(*self._other_code).unseen)
        # If the run is killed, this empty record makes the next one start a new generation.
        write_record(self._record_path, {"generation": ""}, OPENED_FORMAT)
        if self._asset_reads_containers:
            self._input_paths = self._list_input_paths()
        with ReadTracker(tracked_code) as tracker:
            tracker.ignores = self._is_already_in_key
            report_reads_to_trackers(self._stamps)
            try:
                yield
            finally:
                self._stamps = tracker.files
                self._untracked_reads = tracker.unseen
                self._save_record()

    def _load_record(self) -> None:
        """Takes over the stored generation, or derives a new one from it if one of its files has changed."""
        record = read_record(self._record_path, OPENED_FORMAT)
        if not record or not record.get("generation"):
            return
        if record["root"] != str(self._run.config.root):  # the project has moved, and the paths are absolute
            return
        self._generation = record["generation"]
        self._untracked_reads = record["unseen"]
        stamps_now = current_stamps(record["files"])
        if stamps_now == record["files"]:
            self._stamps = stamps_now
        else:
            self._generation = json_digest(self._generation, stamps_now)[:16]

    def _save_record(self) -> None:
        """Writes the generation and its files to the asset's folder."""
        record = {
            "generation": self._generation,
            "root": str(self._run.config.root),
            "files": self._stamps,
            "unseen": self._untracked_reads,
        }
        write_record(self._record_path, record, OPENED_FORMAT)

    def _is_already_in_key(self, path: str) -> bool:
        """Whether a read of this file need not be tracked, since the asset's cache key covers it already.

        That holds for the project's containers and feedback files, and for the stored results that plug-ins are handed.
        """
        if path in self._input_paths:
            return True
        if self._functions:  # a function is handed no stored result, so one that it opens is its own choice
            return False
        cache_path = Path(str(self._run.config.cache_path))
        return Path(path).is_relative_to(self._run.work.path) or Path(path).is_relative_to(cache_path)

    def _list_input_paths(self) -> set[str]:
        """Returns the paths of the project's containers and feedback files, both as located and as normalised."""
        inputs = self._run.inputs
        locations = []
        for source in inputs.image_sources:
            locations += [source.locate(file.name) for file in inputs.files(source) if source.is_container(file.name)]
        for entry in self._run.config.feedback:
            if entry.path:
                locations += [source.locate(file.name) for source, file in inputs.feedback_files(entry)]
        return {*locations, *(str(Path(location)) for location in locations)}
