"""Materializes one asset: reuses its stored output if nothing that it reads has changed, or else computes a new one.

An *asset* is one step of the pipeline. Each thing that it reads has a *version*, or hash, which is kept under a *label*
such as "the image files". A file's *stamp* is a text that changes when the file does, such as its size and time.
"""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from curation_pipeline.assets.engine.context import Context, restrict_to_declared
from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.opened_files import OpenedFiles
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.stores import Store
from curation_pipeline.assets.engine.versions import (
    REPLACED_SETTINGS_LABEL,
    UNHASHABLE_PREFIX,
    code_versions,
    input_versions,
    setting_versions,
    stamps_version,
)
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.values import AssetValue
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.images.single_read import ImageConsumer


def run_step(
    asset: Asset,
    run: Run,
    store: Store,
    accelerator: Accelerator,
    inputs: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    single_read_jobs: Callable[[], Sequence[ImageConsumer]] = tuple,
) -> Output:
    """Returns the asset's output, which the caller then publishes as the asset's latest.

    Args:
        asset: The asset to materialize.
        run: The project's settings and storage.
        store: Stores values of this asset's type.
        accelerator: The device, such as a GPU. It is freed when the step ends.
        inputs: The assets that this one reads, by name, loaded as its annotations ask.
        overrides: Settings of the section `asset.overrides` that are replaced for this run.
        single_read_jobs: Returns work that later assets of the run want done on each image as it is first read.
    """
    start_time = time.monotonic()
    overridden_run = _with_overrides(run, asset.overrides, overrides)
    if asset.check_first:
        asset.check_first(overridden_run)
    # An input that is loaded as a reader, such as `Judgements`, has the stored output as an attribute.
    input_outputs = {name: getattr(value, "output", value) for name, value in inputs.items()}

    # Versions are taken before the work, so that a file which changes during it shows as stale.
    file_versions = {files.label: stamps_version(files.stamps(run)) for files in asset.files}
    opened_files = OpenedFiles(asset, overridden_run)
    opened_files.begin_run()
    code = code_versions(asset, overridden_run, opened_files)
    versions = code | _setting_and_input_versions(asset, overridden_run, input_outputs)
    unhashable_labels = _report_unhashable(asset, versions)

    previous_output = store.latest(asset.name)
    has_same_code = previous_output is not None and code.items() <= previous_output.made_from.items()
    context = Context(
        config=restrict_to_declared(overridden_run.config, asset.settings),
        previous_output=previous_output,
        reusable_previous_output=previous_output if has_same_code and not unhashable_labels else None,
        _code_versions=code | {label: uuid.uuid4().hex for label in unhashable_labels if label in code},
        _run=run,
        _accelerator=accelerator,
        _uses_device=asset.uses_device,
        single_read_jobs=single_read_jobs,
    )
    try:
        output = None
        if not asset.always_runs and not unhashable_labels:
            output = _reused_output(asset, store, _cache_key(asset, versions, file_versions))
        if output is None:
            with opened_files.tracking():
                value = asset.function(context, **inputs)
            output = store.serialise(asset.name, value)
            file_versions |= _versions_of_files_found_by_reading(asset, run, value)
            if value.reusable and not unhashable_labels:
                output = replace(output, key=_cache_key(asset, versions, file_versions))
            else:
                output = replace(output, key=uuid.uuid4().hex)  # which no later run will look up
        if asset.choose_output:
            output = asset.choose_output(context, store.work, store.save(output), **inputs)
    finally:
        accelerator.leave_device()

    if overrides:
        # Staleness is judged against the project file, so that an override holds until that file changes.
        made_from = file_versions | code_versions(asset, run) | _setting_and_input_versions(asset, run, input_outputs)
    else:
        made_from = file_versions | versions | opened_files.versions
    if run.config.overridden_file_version:
        made_from[REPLACED_SETTINGS_LABEL] = run.config.overridden_file_version
    metadata = output.metadata | {"seconds": round(time.monotonic() - start_time, 3)}
    return replace(output, metadata=metadata, made_from=made_from, overrides=dict(overrides or {}))


def _with_overrides(run: Run, section: str | None, overrides: Mapping[str, Any] | None) -> Run:
    """Returns a run in which some settings of one section are replaced, or `run` itself if none are."""
    if not (section and overrides):
        return run
    overridden_section = getattr(run.config, section).override(overrides)
    return Run(run.config.model_copy(update={section: overridden_section}))


def _setting_and_input_versions(asset: Asset, run: Run, input_outputs: Mapping[str, Output | None]) -> dict[str, str]:
    return setting_versions(asset, run.config) | input_versions(asset, run.config, input_outputs)


def _report_unhashable(asset: Asset, versions: Mapping[str, str]) -> list[str]:
    """Warns of each thing that the asset reads and that could not be hashed, and returns their labels."""
    labels = [label for label, version in versions.items() if version.startswith(UNHASHABLE_PREFIX)]
    for label in labels:
        log.warning("%s is computed anew in every run, since %s is %s.", asset.name, label, versions[label])
    return labels


def _cache_key(asset: Asset, versions: Mapping[str, str], file_versions: Mapping[str, str]) -> str:
    """Returns a hash of all that the asset's result depends on, under which that result is stored."""
    files_in_key = {files.label: file_versions[files.label] for files in asset.files if files.in_key}
    return json_digest(versions, files_in_key)[:32]


def _reused_output(asset: Asset, store: Store, key: str) -> Output | None:
    """Returns the output that is stored under the key, if there is one, with all its rows counted as reused."""
    output = store.find(asset.name, key)
    if output is None:
        return None
    row_count = output.metadata["computed"] + output.metadata["reused"]
    return replace(output, metadata=output.metadata | {"computed": 0, "reused": row_count})


def _versions_of_files_found_by_reading(asset: Asset, run: Run, value: AssetValue) -> dict[str, str]:
    """Returns, by label, a hash of each set of files that only running the asset reveals, such as masks.

    Stamps that the asset took as it read the files are preferred, since a file may have changed since.
    """
    versions = {}
    for files in asset.files:
        if files.found_by_reading:
            stamps_when_read = value.stamps.get(files.label)
            stamps = files.stamps(run) if stamps_when_read is None else sorted(stamps_when_read.items())
            versions[files.label] = stamps_version(stamps)
    return versions
