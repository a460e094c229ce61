"""Materializing one asset: its stored output if nothing that it declares has changed, or else a new one."""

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
    """The output, not yet published. `inputs` are as the asset's annotations ask."""
    started, effective = time.monotonic(), _with_overrides(run, asset.overrides, overrides)
    if asset.check_first:
        asset.check_first(effective)
    outputs = {name: getattr(value, "output", value) for name, value in inputs.items()}
    # Taken before the work, so that a file which changes during it shows as stale.
    files = {own.label: stamps_version(own.stamps(run)) for own in asset.files}
    opened = OpenedFiles(asset, effective)
    opened.begin()
    code = code_versions(asset, effective, opened)
    versions = code | setting_versions(asset, effective.config) | input_versions(asset, effective.config, outputs)
    unhashable = {what: why for what, why in versions.items() if why.startswith(UNHASHABLE_PREFIX)}
    for what, why in unhashable.items():
        log.warning("%s is computed anew in every run, since %s is %s.", asset.name, what, why)

    def key(reusable: bool = True) -> str:
        in_key = {own.label: files[own.label] for own in asset.files if own.in_key}
        return json_digest(versions, in_key)[:32] if reusable and not unhashable else uuid.uuid4().hex

    earlier = store.latest(asset.name)
    context = Context(
        restrict_to_declared(effective.config, asset.settings),
        earlier,
        earlier is not None and code.items() <= earlier.made_from.items() and not unhashable,
        code | {what: uuid.uuid4().hex for what in unhashable.keys() & code.keys()},
        run,
        accelerator,
        asset.uses_device,
        single_read_jobs,
    )
    try:
        if not asset.always_runs and (output := store.find(asset.name, key())):
            done = output.metadata["computed"] + output.metadata["reused"]
            output = replace(output, metadata=output.metadata | {"computed": 0, "reused": done})
        else:
            with opened.watching():
                value = asset.function(context, **inputs)
            output = store.serialise(asset.name, value)
            for own in (own for own in asset.files if own.found_by_reading):
                read = value.stamps.get(own.label)
                files[own.label] = stamps_version(own.stamps(run) if read is None else sorted(read.items()))
            output = replace(output, key=key(value.reusable))
        if asset.choose:
            output = asset.choose(context, store.work, store.keep(output), **inputs)
    finally:
        accelerator.leave_device()
    versions |= opened.versions
    if overrides:  # staleness is judged against the project file, so that an override holds until that changes
        versions = code_versions(asset, run) | setting_versions(asset, run.config)
        versions |= input_versions(asset, run.config, outputs)
    if run.config.overridden_file_version:
        versions = versions | {REPLACED_SETTINGS_LABEL: run.config.overridden_file_version}
    metadata = output.metadata | {"seconds": round(time.monotonic() - started, 3)}
    return replace(output, metadata=metadata, made_from=files | versions, overrides=dict(overrides or {}))


def _with_overrides(run: Run, section: str | None, overrides: Mapping[str, Any] | None) -> Run:
    if not (section and overrides):
        return run
    return Run(run.config.model_copy(update={section: getattr(run.config, section).override(overrides)}))
