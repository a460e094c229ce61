"""A version of each thing that an asset declares, under a name for people."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from curation_pipeline.assets.engine.context import restrict_to_declared
from curation_pipeline.assets.engine.declaration import Asset, Only, Stamps
from curation_pipeline.assets.engine.opened_files import OpenedFiles
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.objects import Unhashable, object_version
from curation_pipeline.core.store.workdir import Output

CODE_LABEL, BUILT_IN_PLUGINS_LABEL = "its code", "the code of a built-in plug-in"
REPLACED_SETTINGS_LABEL = "the project file whose settings were replaced"
UNHASHABLE_PREFIX = "unhashable: "  # starts what stands in place of a version, and the reason follows
_OF_ONE_RUN = ("computed", "reused", "seconds", "preview")  # metadata that no asset may read


def code_version(asset: Asset) -> str:
    return module_version(asset.function.__module__)


def code_versions(asset: Asset, run: Run, opened: OpenedFiles | None = None) -> dict[str, str]:
    """Of its own code, of each plug-in that it uses, and of the files that the user's code reads."""
    versions = dict((opened or OpenedFiles(asset, run)).versions)
    built_in = []
    for registry, name in (plugin for plugins in asset.plugins for plugin in plugins(run)):
        if registry.is_added(name):
            versions[registry.label(name)] = _hashed(partial(registry.version, name))
        else:
            built_in.append(registry.version(name))
    return versions | {CODE_LABEL: code_version(asset), BUILT_IN_PLUGINS_LABEL: json_digest(sorted(set(built_in)))[:16]}


def setting_versions(asset: Asset, config: ProjectConfig) -> dict[str, str]:
    """One for each section of the project file that it reads from."""
    sections: dict[str, list[Any]] = {}
    for path in asset.settings:
        section = path.partition(".")[0].replace("key_prefix", "name")
        sections.setdefault(f"the setting '{section}'", []).append(_plain(attrgetter(path)(config)))
    return {label: _hashed(partial(object_version, values)) for label, values in sections.items()}


def input_versions(asset: Asset, config: ProjectConfig, outputs: Mapping[str, Output | None]) -> dict[str, str]:
    settings = restrict_to_declared(config, asset.settings)
    return {name: _part_version(outputs[name], wanted.only, settings) for name, wanted in asset.inputs.items()}


def stamps_version(stamps: Stamps) -> str:
    hashed = hashlib.sha256()
    for name, stamp in stamps:
        hashed.update(f"{name}\0{stamp}\0".encode(errors="surrogateescape"))
    return hashed.hexdigest()[:16]


def _part_version(output: Output | None, only: Only | None, config: ProjectConfig) -> str:
    if output is None:
        return ""
    if only is None:
        return json_digest(output.version, {k: v for k, v in output.metadata.items() if k not in _OF_ONE_RUN})[:16]
    return json_digest(
        [output.checksums.get(name) for name in (only.files(config) if callable(only.files) else only.files)]
    )[:16]


def _plain(value: Any) -> Any:
    """Settings as tuples, whichever of them were typed and whichever are defaults."""
    if isinstance(value, BaseModel):
        return tuple((name, _plain(own)) for name, own in value)
    if type(value) in (list, dict):
        return tuple(map(_plain, value)) if isinstance(value, list) else tuple((k, _plain(v)) for k, v in value.items())
    return float(value) if type(value) is int and abs(value) < 2**53 else value  # a default of 10 is a typed 10.0


def _hashed(version: Callable[[], str]) -> str:
    try:
        return version()
    except Unhashable as error:
        return f"{UNHASHABLE_PREFIX}{error}"
