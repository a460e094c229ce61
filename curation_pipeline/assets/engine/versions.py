"""A *version*, which is a short hash, of each thing that an asset reads: its code, settings, inputs and files.

An *asset* is one step of the pipeline. Versions are kept by *label*: a phrase for the user that starts the sentence
"... changed", such as "its code".
"""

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

CODE_LABEL = "its code"
BUILT_IN_PLUGINS_LABEL = "the code of a built-in plug-in"
REPLACED_SETTINGS_LABEL = "the project file whose settings were replaced"
UNHASHABLE_PREFIX = "unhashable: "  # stands in place of a version, followed by the reason

# Metadata that describes a run and not its result. It is in no version, so no asset may depend on it.
_METADATA_OF_ONE_RUN = ("computed", "reused", "seconds", "preview")
_EXACT_FLOAT_LIMIT = 2**53  # a float holds every whole number below this


def code_version(asset: Asset) -> str:
    """Returns a hash of the asset's module, and of every module of this package that it imports."""
    return module_version(asset.function.__module__)


def code_versions(asset: Asset, run: Run, opened_files: OpenedFiles | None = None) -> dict[str, str]:
    """Returns the versions of the asset's code, of the plug-ins that it uses, and of the files that user code opens."""
    versions = dict((opened_files or OpenedFiles(asset, run)).versions)
    built_in_versions = set()
    for registry, name in asset.plugins_used(run):
        if registry.is_added(name):
            versions[registry.label(name)] = _version_or_reason(partial(registry.version, name))
        else:
            built_in_versions.add(registry.version(name))
    versions[CODE_LABEL] = code_version(asset)
    versions[BUILT_IN_PLUGINS_LABEL] = json_digest(sorted(built_in_versions))[:16]
    return versions


def setting_versions(asset: Asset, config: ProjectConfig) -> dict[str, str]:
    """Returns the versions of the settings that the asset declares: one for each top-level key of the project file."""
    values_by_label: dict[str, list[Any]] = {}
    for dotted_name in asset.settings:
        top_level_key = dotted_name.partition(".")[0]
        if top_level_key == "key_prefix":  # which follows from what the user knows as `name`
            top_level_key = "name"
        value = _canonical(attrgetter(dotted_name)(config))
        values_by_label.setdefault(f"the setting '{top_level_key}'", []).append(value)
    return {label: _version_or_reason(partial(object_version, values)) for label, values in values_by_label.items()}


def input_versions(asset: Asset, config: ProjectConfig, outputs: Mapping[str, Output | None]) -> dict[str, str]:
    """Returns the version of each asset that this one reads, by name. `outputs` has their present outputs."""
    settings = restrict_to_declared(config, asset.settings)
    return {name: _output_version(outputs[name], declared.only, settings) for name, declared in asset.inputs.items()}


def stamps_version(stamps: Stamps) -> str:
    """Returns a hash of a listing of files, in which each name comes with a text that changes when the file does."""
    hasher = hashlib.sha256()
    for name, stamp in stamps:
        hasher.update(f"{name}\0{stamp}\0".encode(errors="surrogateescape"))
    return hasher.hexdigest()[:16]


def result_version(output: Output) -> str:
    """Returns a hash of an output's files and metadata, without what describes only a run, such as its seconds."""
    metadata = {key: value for key, value in output.metadata.items() if key not in _METADATA_OF_ONE_RUN}
    return json_digest(output.version, metadata)[:16]


def _output_version(output: Output | None, only: Only | None, config: ProjectConfig) -> str:
    """Returns a hash of the files of an output that `only` names, or without it of all. With no output, it is empty."""
    if output is None:
        return ""
    if only is None:
        return result_version(output)
    file_names = only.files(config) if callable(only.files) else only.files
    return json_digest([output.checksums.get(name) for name in file_names])[:16]


def _canonical(value: Any) -> Any:
    """Returns a setting as nested tuples, which are the same whether a value was typed or left at its default."""
    if isinstance(value, BaseModel):
        return tuple((name, _canonical(field_value)) for name, field_value in value)
    if type(value) is list:
        return tuple(_canonical(item) for item in value)
    if type(value) is dict:
        return tuple((key, _canonical(item)) for key, item in value.items())
    if type(value) is int and abs(value) < _EXACT_FLOAT_LIMIT:
        return float(value)  # a default of 10 becomes 10.0 when it is typed
    return value


def _version_or_reason(compute_version: Callable[[], str]) -> str:
    """Returns the version, or for something that cannot be hashed, `UNHASHABLE_PREFIX` and the reason."""
    try:
        return compute_version()
    except Unhashable as error:
        return f"{UNHASHABLE_PREFIX}{error}"
