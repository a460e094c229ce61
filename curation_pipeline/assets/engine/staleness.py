"""What is stale, and why. It lists files, but reads none and loads no model."""

from collections.abc import Mapping, Sequence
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


class Staleness(NamedTuple):
    """An asset is up to date if it has no reasons."""

    changes: list[str]  # outside the graph: of files, settings and code
    lags: list[str]  # within it: it is missing, or an input has moved on
    overrides: Mapping[str, Any]  # the run configuration that its latest output was made with

    @property
    def reasons(self) -> list[str]:
        return self.changes + self.lags


def file_versions(assets: Mapping[str, Asset], run: Run) -> dict[str, str]:
    """The part of `staleness` that lists files, which can take minutes."""
    declared = {files.label: files for asset in assets.values() for files in asset.files}
    return {label: stamps_version(files.stamps(run)) for label, files in declared.items()}


def staleness(assets: Mapping[str, Asset], run: Run, files: Mapping[str, str] | None = None) -> dict[str, Staleness]:
    """For each asset, in the graph's order. `files` are the `file_versions`, if those have been found already."""
    files = file_versions(assets, run) if files is None else files
    latest, found = {name: run.work.latest(name) for name in assets}, dict[str, Staleness]()
    for name, asset in assets.items():
        if (output := latest[name]) is None:
            damaged = (run.work.path / name / "latest.json").exists()
            found[name] = Staleness([], ["its files are damaged" if damaged else "it has not been materialized"], {})
            continue
        if CODE_LABEL not in output.made_from:
            found[name] = Staleness(["an earlier release made it"], [], {})
            continue
        outside = {own.label: files[own.label] for own in asset.files} | setting_versions(asset, run.config)
        changed = _changed(outside | code_versions(asset, run), output.made_from)
        # Other settings name other built-in plug-ins, and that is no change of code.
        changes = [f"{what} changed" for what in changed if what != BUILT_IN_PLUGINS_LABEL or len(changed) == 1]
        moved = [] if changes else _changed(input_versions(asset, run.config, latest), output.made_from)
        lags = [f"{upstream} changed" for upstream in moved if latest[upstream]]
        if not (changes or lags):
            lags = [f"{upstream} is stale" for upstream in _needed(asset) if found[upstream].reasons][:1]
        found[name] = Staleness(changes, lags, output.overrides)
    return found


def active_overrides(found: Mapping[str, Staleness]) -> dict[str, Mapping[str, Any]]:
    """By asset. An override holds until a file or a setting changes, or its own asset is stale."""
    if any(own.changes for own in found.values()):
        return {}
    return {name: own.overrides for name, own in found.items() if own.overrides and not own.reasons}


def reasons_to_run(assets: Mapping[str, Asset], found: Mapping[str, Staleness]) -> dict[str, str]:
    """Each with the first asset that gives it.

    An asset that lags only behind an overridden one gives none: a person is trying something out.
    """
    below = set(active_overrides(found))
    for name, asset in assets.items():
        if below.intersection(asset.inputs):
            below.add(name)
    reasons: dict[str, str] = {}
    for name in (name for name in found if name not in below):
        reasons |= {reason: name for reason in found[name].reasons if reason not in reasons}
    return reasons


def _changed(now: Mapping[str, str], then: Mapping[str, str]) -> list[str]:
    return [what for what, version in now.items() if then.get(what) != version]


def _needed(asset: Asset) -> Sequence[str]:
    return [name for name, wanted in asset.inputs.items() if not wanted.optional]
