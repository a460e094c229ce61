"""One run of a project: its settings, its storage and its listed inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.workdir import WorkFolder


class Run:
    def __init__(self, config: ProjectConfig) -> None:
        self.config = config
        self.work = WorkFolder(config.work_path)
        self.cache = VectorCache(config.cache_path)

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.config)

    @cached_property
    def encoder_spec(self) -> EncoderSpec:
        return EncoderSpec.parse(self.config.encoder, self.config.root)

    @contextmanager
    def locked(self, waiting: Callable[[], object] = tuple) -> Iterator[None]:
        """Keeps away other runs of this project, and cleaning."""
        with self.work.lock(waiting), self.cache.in_use(self.work.path):
            self.cache.record_project(self.work.path, self.config.file, self.config.named_checkpoints)
            yield
