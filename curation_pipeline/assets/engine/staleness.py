"""Tells which assets are out of date, and why. It lists the user's files, but loads no model and runs no asset.

An *asset* is one step of the pipeline. Its stored output notes under `made_from` a *version*, or hash, of each thing
that it read, by a *label* such as "the image files". An *override* is a setting that was changed for one run only.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.versions import (
    BUILT_IN_PLUGINS_LABEL,
    CODE_LABEL,
    code_versions,
    input_versions,
    setting_versions,
    stamps_version,
)
from curation_pipeline.core.store.workdir import LATEST_FILE, Output


class Staleness(NamedTuple):
    """Why an asset is out of date, as phrases for the user. With no reasons, it is up to date.

    Attributes:
        changes: Reasons from outside the pipeline: a file, a setting or code has changed.
        lags: Reasons from within it: the asset has no output, or an asset that it reads has changed or is stale.
        overrides: The settings that were overridden in the run that made its latest output.
    """

    changes: list[str]
    lags: list[str]
    overrides: Mapping[str, Any]

    @property
    def reasons(self) -> list[str]:
        """All the reasons, those from outside first."""
        return self.changes + self.lags


def file_versions(assets: Mapping[str, Asset], run: Run) -> dict[str, str]:
    """Returns a hash of each set of outside files that the assets declare, by its label. Listing can take minutes."""
    files_by_label = {files.label: files for asset in assets.values() for files in asset.files}
    return {label: stamps_version(files.stamps(run)) for label, files in files_by_label.items()}


def staleness(assets: Mapping[str, Asset], run: Run, files: Mapping[str, str] | None = None) -> dict[str, Staleness]:
    """Returns each asset's staleness, by name.

    Args:
        assets: By name, each after the assets that it reads.
        run: The project's present settings and storage.
        files: The result of `file_versions`, if the caller has it already.
    """
    if files is None:
        files = file_versions(assets, run)
    latest_outputs = {name: run.work.latest(name) for name in assets}
    states: dict[str, Staleness] = {}
    for name, asset in assets.items():
        output = latest_outputs[name]
        if output is None:
            is_damaged = (run.work.path / name / LATEST_FILE).exists()
            reason = "its files are damaged" if is_damaged else "it has not been materialized"
            states[name] = Staleness(changes=[], lags=[reason], overrides={})
        elif CODE_LABEL not in output.made_from:
            states[name] = Staleness(changes=["an earlier release made it"], lags=[], overrides={})
        else:
            changes = _outside_changes(asset, output, run, files)
            lags = [] if changes else _upstream_reasons(asset, output, run, latest_outputs, states)
            states[name] = Staleness(changes, lags, output.overrides)
    return states


def active_overrides(states: Mapping[str, Staleness]) -> dict[str, Mapping[str, Any]]:
    """Returns, by asset, the settings that were overridden for one run and that automatic runs should keep.

    An override is kept until any file, setting or code changes, or until its own asset is stale.
    """
    if any(state.changes for state in states.values()):
        return {}
    return {name: state.overrides for name, state in states.items() if state.overrides and not state.reasons}


def reasons_to_run(assets: Mapping[str, Asset], states: Mapping[str, Staleness]) -> dict[str, str]:
    """Returns each reason to start an automatic run, with the name of the first asset that gives it.

    Assets downstream of an overridden one give no reason, since a person is trying something out there.
    """
    overridden_or_downstream = set(active_overrides(states))
    for name, asset in assets.items():
        if overridden_or_downstream.intersection(asset.inputs):
            overridden_or_downstream.add(name)

    first_asset_by_reason: dict[str, str] = {}
    for name, state in states.items():
        if name not in overridden_or_downstream:
            for reason in state.reasons:
                first_asset_by_reason.setdefault(reason, name)
    return first_asset_by_reason


def _outside_changes(asset: Asset, output: Output, run: Run, file_versions: Mapping[str, str]) -> list[str]:
    """Says which of the asset's files, settings and code have changed since `output` was made."""
    versions = {files.label: file_versions[files.label] for files in asset.files}
    code = code_versions(asset, run)
    if output.made_from[CODE_LABEL] == code[CODE_LABEL]:
        versions |= setting_versions(asset, run.config)
    else:
        # Other code, as before an upgrade, may have hashed the same settings differently, and watched fewer files.
        versions = {label: version for label, version in versions.items() if label in output.made_from}
    versions |= code
    labels = _changed_labels(versions, output)
    if len(labels) > 1:
        # A changed setting may name another built-in plug-in, and that is no change of code.
        labels = [label for label in labels if label != BUILT_IN_PLUGINS_LABEL]
    return [f"{label} changed" for label in labels]


def _upstream_reasons(
    asset: Asset, output: Output, run: Run, latest_outputs: Mapping[str, Output | None], states: Mapping[str, Staleness]
) -> list[str]:
    """Says which input assets have changed since `output` was made, or else the first required one that is stale."""
    changed_inputs = _changed_labels(input_versions(asset, run.config, latest_outputs), output)
    if reasons := [f"{name} changed" for name in changed_inputs if latest_outputs[name]]:
        return reasons
    for name, declared in asset.inputs.items():
        if not declared.optional and states[name].reasons:
            return [f"{name} is stale"]
    return []


def _changed_labels(versions_now: Mapping[str, str], output: Output) -> list[str]:
    """Returns the labels whose present version is not the one that the output was made from."""
    return [label for label, version in versions_now.items() if output.made_from.get(label) != version]
