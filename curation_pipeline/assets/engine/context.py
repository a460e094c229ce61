"""The first argument of every asset's function: its settings, and the resources of the run.

An *asset* is one step of the pipeline, and to *materialize* it is to bring its stored output up to date.
"""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from curation_pipeline.assets.engine.opened_files import OPENED_FILES_LABEL
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.registry import Registry
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.images.single_read import ImageConsumer


@dataclass(frozen=True)
class Context:
    """What an asset's function may use, beside the outputs of other assets, which come as its parameters.

    Attributes:
        config: The settings that the asset declares, with this run's overrides. Reading any other setting fails.
        previous_output: The asset's output from the last time that it was materialized.
        reusable_previous_output: The same if today's code and plug-ins made it, so that it can be built on. Else None.
        single_read_jobs: Returns work that later assets of this run want done on each image as it is first read.
    """

    config: ProjectConfig
    previous_output: Output | None
    reusable_previous_output: Output | None
    _code_versions: Mapping[str, str]  # by label; code that cannot be hashed has a new version in every run
    _run: Run
    _accelerator: Accelerator
    _uses_device: bool
    single_read_jobs: Callable[[], Sequence[ImageConsumer]] = tuple

    @property
    def project_name(self) -> str:
        """The project's name, as it starts the keys of its Dagster assets."""
        return self._run.config.key_prefix

    @property
    def code_version(self) -> str:
        """A hash of the asset's code and plug-ins. Intermediate results that it saves are valid only under this."""
        return json_digest(self._code_versions)[:16]

    @property
    def inputs(self) -> Inputs:
        """The project's image sources and feedback files."""
        return self._run.inputs

    @property
    def given_checkpoint(self) -> Path | None:
        """The folder that the setting `checkpoint` names, for a project that scores with it and trains none."""
        # Through `config`, which fails if the asset has not declared the setting.
        return self._run.given_checkpoint if self.config.checkpoint else None

    @property
    def cache(self) -> VectorCache:
        """The cache of embeddings, which other projects may share."""
        return self._run.cache

    @property
    def work_path(self) -> Path:
        """The project's work folder. The cache records under this path which vectors the project needs."""
        return self._run.work.path

    @property
    def workers(self) -> int:
        """How many threads or processes may read and decode images."""
        return self._accelerator.workers

    @property
    def accelerator(self) -> Accelerator:
        """The device that models run on. Only an asset that declares `uses_device` may take it."""
        assert self._uses_device, "An asset that needs the device declares `uses_device`, which puts it in the pool"
        return self._accelerator

    @cached_property
    def embedder(self) -> CachingEmbedder:
        """Embeds images and prompts with the project's encoder, into the cache."""
        return self._run.embedder(self.accelerator)

    def record_early_work(self, asset: str, image_ids: Set[str]) -> None:
        """Notes that this step has done a later asset's work on these images, which that one counts as computed."""
        self._run.record_early_work(asset, image_ids)

    def pop_early_work(self, asset: str) -> set[str]:
        """Returns, and forgets, the ids of the images on which an earlier step of this run did the asset's work."""
        return self._run.pop_early_work(asset)

    def plugins_version(self, *registries: Registry[Any]) -> str:
        """Returns a version of the user's plug-ins that the asset uses from these registries, or "" if it uses none.

        It changes with their code, and with the files that the user's code has opened.
        """
        labels = {registry.label(name) for registry in registries for name in registry}
        versions = sorted(version for label, version in self._code_versions.items() if label in labels)
        if not versions:
            return ""
        if opened_files_version := self._code_versions.get(OPENED_FILES_LABEL):
            versions.append(opened_files_version)
        return " ".join(versions)

    def memo_path(self, name: str) -> Path:
        """Returns a path in the work folder for a *memo*: an intermediate result that is kept only to save time."""
        return self._run.work.path / name


def restrict_to_declared(config: ProjectConfig, declared: Collection[str]) -> ProjectConfig:
    """Returns a view of the settings in which reading any but the declared ones fails.

    An asset's cache key is made from the settings that it declares, so this keeps a key from leaving one out.

    Args:
        config: All of the project's settings.
        declared: Names of settings or of whole sections, such as "seed" or "evaluation.max_rows".
    """
    readable = {*declared, "root", "resolve"}  # any asset may resolve a path against the project's folder
    if "answers" in declared:
        readable.add("answers_path")  # which is that setting, resolved
    return cast(ProjectConfig, _RestrictedSettings(config, readable, prefix=""))


class _RestrictedSettings:
    """A proxy for the section of the settings at the dotted `prefix`. Reading what is not `readable` fails."""

    def __init__(self, section: Any, readable: Collection[str], prefix: str) -> None:
        self._section = section
        self._readable = readable
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._section, name)
        dotted_name = self._prefix + name
        if dotted_name in self._readable:
            return value
        has_readable_part = any(readable.startswith(f"{dotted_name}.") for readable in self._readable)
        assert has_readable_part, f"The asset does not declare '{dotted_name}'"
        return _RestrictedSettings(value, self._readable, f"{dotted_name}.")
