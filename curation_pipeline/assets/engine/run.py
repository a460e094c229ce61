"""One run of a project: its settings, its storage and its listed inputs.

A run brings *assets*, the pipeline's steps, up to date. A *checkpoint* is a trained reward model, as a folder.
"""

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
    """What the steps of one run share. Making one reads no file and takes no lock.

    Attributes:
        config: The project's settings.
        work: The work folder, which holds each asset's outputs.
        cache: The cache of embeddings.
    """

    def __init__(self, config: ProjectConfig, run_id: str | None = None) -> None:
        """Where steps run in separate processes, each makes a `Run` with the same `run_id`."""
        self.config = config
        self.work = WorkFolder(config.work_path)
        self.cache = VectorCache(config.cache_path)
        self._id = run_id or uuid.uuid4().hex

    @cached_property
    def inputs(self) -> Inputs:
        """The image sources and feedback files. Each is listed once in a run, so all steps see the same files."""
        return Inputs(self.config)

    @cached_property
    def given_checkpoint(self) -> Path | None:
        """The folder that the setting `checkpoint` stands for, or None for a project that trains its own."""
        if not self.config.checkpoint:
            return None
        return find_checkpoint(self.config.resolve(self.config.checkpoint))

    @cached_property
    def encoder_spec(self) -> EncoderSpec:
        """The encoder to embed with: the one in the settings, or a given checkpoint's without its fine-tuning."""
        if self.given_checkpoint:
            return replace(EncoderSpec.of_checkpoint(self.given_checkpoint), tuned=None)
        config = self.config
        return EncoderSpec.side_by_side(
            config.encoders, config.root, config.detail, int8=config.compute.is_int8, phrases=config.phrases
        )

    def embedder(self, accelerator: Accelerator) -> CachingEmbedder:
        """Returns an object that embeds images and prompts on this device, into the project's cache."""
        return CachingEmbedder(self.encoder_spec, self.cache, accelerator, self.inputs.sources, self.work.path)

    def record_early_work(self, asset: str, image_ids: Set[str]) -> None:
        """Notes that an earlier step has done the asset's work on these images, so that it counts them as computed.

        The note is a file, since each step may have a process of its own.
        """
        record = {"run": self._id, "ids": list(image_ids)}
        write_record(self.work.path / asset / EARLY_WORK_FILE, record, WORK_FORMAT)

    def pop_early_work(self, asset: str) -> set[str]:
        """Returns the image ids that `record_early_work` noted for the asset in this run, and deletes the note."""
        path = self.work.path / asset / EARLY_WORK_FILE
        record = read_record(path, WORK_FORMAT)
        path.unlink(missing_ok=True)
        if not record or record["run"] != self._id:  # a run that broke off may have left one
            return set()
        return set(record["ids"])

    @contextmanager
    def locked(self, waiting: Callable[[], object] = tuple) -> Iterator[None]:
        """Locks the work folder against other runs, and the cache against `curation gc`.

        Args:
            waiting: Called while another run holds the work folder.
        """
        with self.work.lock(waiting), self.cache.in_use(self.work.path):
            self.cache.record_project(self.work.path, self.config.file, self.config.named_checkpoints)
            yield
