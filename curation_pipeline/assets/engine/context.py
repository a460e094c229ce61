"""What an asset's function gets beside its inputs."""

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
    """Other assets' outputs are not within its reach: they come as parameters, through the IO managers."""

    config: ProjectConfig  # only the settings that the asset declares, with this run's overrides
    previous_output: Output | None  # the asset's own latest output
    previous_has_same_code: bool
    _code_versions: Mapping[str, str]  # what cannot be hashed has a new one in every run
    _run: Run
    _accelerator: Accelerator
    _uses_device: bool
    single_read_jobs: Callable[[], Sequence[ImageConsumer]] = (
        tuple  # work of later assets in this run, on the images that it reads
    )

    @property
    def project_name(self) -> str:
        return self._run.config.key_prefix

    @property
    def code_version(self) -> str:
        """A version of its code and plug-ins, which a memo must match."""
        return json_digest(self._code_versions)[:16]

    @property
    def inputs(self) -> Inputs:
        return self._run.inputs

    @property
    def given_checkpoint(self) -> Path | None:
        return self._run.given_checkpoint if self.config.checkpoint else None

    @property
    def cache(self) -> VectorCache:
        return self._run.cache

    @property
    def cache_user(self) -> Path:
        """The name under which the cache records what this project needs."""
        return self._run.work.path

    @property
    def workers(self) -> int:
        return self._accelerator.workers

    @property
    def accelerator(self) -> Accelerator:
        assert self._uses_device, "An asset that needs the device declares `uses_device`, which puts it in the pool"
        return self._accelerator

    @cached_property
    def embedder(self) -> CachingEmbedder:
        return self._run.embedder(self.accelerator)

    def pop_early_work(self, asset: str) -> set[str]:
        return self._run.pop_early_work(asset)

    def record_early_work(self, asset: str, images: Set[str]) -> None:
        """Notes the images on which this step has done a later asset's work, for its `begun_early`."""
        self._run.record_early_work(asset, images)

    def plugins_version(self, *registries: Registry[Any]) -> str:
        """A version of the plug-ins from outside that it uses of these registries. Empty if there are none."""
        labels = {registry.label(name) for registry in registries for name in registry}
        versions = sorted(version for label, version in self._code_versions.items() if label in labels)
        return " ".join([*versions, self._code_versions.get(OPENED_FILES_LABEL, "")]).strip() if versions else ""

    def memo_path(self, name: str) -> Path:
        """A place for files that only save work. `store.layout` has the names."""
        return self._run.work.path / name


def restrict_to_declared(config: ProjectConfig, paths: Collection[str]) -> ProjectConfig:
    """A view in which reading an undeclared setting fails, so that a key cannot leave one out."""
    return cast(ProjectConfig, _Declared(config, {*paths, "root", "resolve"}, ""))


class _Declared:
    def __init__(self, settings: Any, paths: Collection[str], prefix: str) -> None:
        self._settings, self._paths, self._prefix = settings, paths, prefix

    def __getattr__(self, name: str) -> Any:
        value, path = getattr(self._settings, name), self._prefix + name
        if path in self._paths:
            return value
        assert any(own.startswith(f"{path}.") for own in self._paths), f"The asset does not declare '{path}'"
        return _Declared(value, self._paths, f"{path}.")
