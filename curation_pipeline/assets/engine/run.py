"""One run of a project: its settings, its storage and its listed inputs."""

import uuid
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.checkpoints import find_checkpoint
from curation_pipeline.core.store.layout import EARLY_WORK_FILE
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.workdir import WORK_FORMAT, WorkFolder
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.feedback.inputs import Inputs


class Run:
    def __init__(self, config: ProjectConfig, run_id: str | None = None) -> None:
        """The processes of one run share its `run_id`."""
        self.config, self._id = config, run_id or uuid.uuid4().hex
        self.work = WorkFolder(config.work_path)
        self.cache = VectorCache(config.cache_path)

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.config)

    @cached_property
    def given_checkpoint(self) -> Path | None:
        """The folder that the setting `checkpoint` stands for."""
        return find_checkpoint(self.config.resolve(self.config.checkpoint)) if self.config.checkpoint else None

    @cached_property
    def encoder_spec(self) -> EncoderSpec:
        if self.given_checkpoint:
            return replace(EncoderSpec.of_checkpoint(self.given_checkpoint), tuned=None)
        config = self.config
        return EncoderSpec.side_by_side(
            config.encoders, config.root, config.detail, int8=config.compute.is_int8, phrases=config.phrases
        )

    def embedder(self, accelerator: Accelerator) -> CachingEmbedder:
        return CachingEmbedder(self.encoder_spec, self.cache, accelerator, self.inputs.sources, self.work.path)

    def record_early_work(self, asset: str, images: Set[str]) -> None:
        """The images on which an earlier step did the asset's work. On disk, since a step may have its own process."""
        write_record(self.work.path / asset / EARLY_WORK_FILE, {"run": self._id, "ids": list(images)}, WORK_FORMAT)

    def pop_early_work(self, asset: str) -> set[str]:
        """What a broken run left is not this one's work."""
        record = read_record(path := self.work.path / asset / EARLY_WORK_FILE, WORK_FORMAT)
        path.unlink(missing_ok=True)
        return set(record["ids"]) if record and record["run"] == self._id else set()

    @contextmanager
    def locked(self, waiting: Callable[[], object] = tuple) -> Iterator[None]:
        """Keeps away other runs of this project, and cleaning."""
        with self.work.lock(waiting), self.cache.in_use(self.work.path):
            self.cache.record_project(self.work.path, self.config.file, self.config.named_checkpoints)
            yield
