"""Whether a stored table still is what the project file and the labels ask for, before it is exported."""

import os

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import Staleness, staleness
from curation_pipeline.assets.engine.versions import (
    CODE_LABEL,
    REPLACED_SETTINGS_LABEL,
    code_version,
    input_versions,
    setting_versions,
)
from curation_pipeline.assets.graph import ASSETS, preview_asset, run_stages
from curation_pipeline.core.config.loading import project_file_version
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import CurationError, StoreError
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.project import SIDE_TABLES

_CURATED, _SCORES, _JUDGEMENTS = "curated_images", "image_scores", "judgements"
_LABEL_COLUMNS = ["sample_id", "status", "label", "weight"]
_RUN = "Run the pipeline again, then export: dagster asset materialize -m curation_pipeline.definitions --select '*'"


def bring_up_to_date(config: ProjectConfig, table: str, *, follows_labels: bool) -> list[str]:
    """Makes `curated_images` again if that is all it takes, and refuses a table that would be wrong.

    `follows_labels` says whether what is exported depends on the labels. Returns what to tell the user.
    """
    asset = SIDE_TABLES[table][0] if table in SIDE_TABLES else table
    output = WorkFolder(config.work_path).require(asset)
    is_outdated = _settings_changed(config, output)
    if is_outdated and asset != _CURATED:
        raise StoreError(
            f"The settings or the label files behind '{table}' are not those that it was made with. {_RUN}"
        )
    if asset in (_CURATED, _SCORES):
        _refuse_scores_of_another_checkpoint(WorkFolder(config.work_path))
    found = _staleness(config)
    if follows_labels and _JUDGEMENTS in found and _labels_changed(config, found[_JUDGEMENTS]):
        raise StoreError(f"Your labels have changed since the last run, and the export could go against them. {_RUN}")
    is_override = _is_override(config, output)
    notes = []
    if asset == _CURATED and not is_override and (is_outdated or _has_older_inputs(config, output)):
        _refuse_during_a_run(config)
        run_stages(config, [_CURATED])
        notes.append(f"'{_CURATED}' was out of date, and has been made again.")
        found = _staleness(config)
    elif is_override or output.overrides:
        return [f"'{table}' was made with settings that were overridden for one run."]
    if found and (cause := _first_cause(asset, found)):
        notes.append(f"'{table}' is stale ({cause}). It is exported without that change.")
    return notes


def _refuse_scores_of_another_checkpoint(work: WorkFolder) -> None:
    """A pin or a rollback changes the checkpoint at once, and the scores only with the next run."""
    scores = work.latest(_SCORES)
    scored_by = scores.metadata.get("checkpoint") if scores else None
    in_use = work.latest(CHECKPOINT_ASSET)
    if scored_by and in_use and scored_by != in_use.version:
        raise StoreError(
            f"The images were scored by {scored_by}, and the checkpoint in use is {in_use.version}. {_RUN}"
        )


def _settings_changed(config: ProjectConfig, output: Output) -> bool:
    """Another release may have had other settings, except for `curate`. The first release recorded none."""
    is_comparable = output.asset == _CURATED or _has_this_code(output)
    return is_comparable and _has_other_settings(config, output) and not _is_override(config, output)


def _has_other_settings(config: ProjectConfig, output: Output) -> bool:
    now = setting_versions(ASSETS[output.asset], config)
    return any(output.made_from.get(name, version) != version for name, version in now.items())


def _is_override(config: ProjectConfig, output: Output) -> bool:
    """Whether `materialize` replaced settings of this asset, in a project file that has not been edited since."""
    if REPLACED_SETTINGS_LABEL not in output.made_from:
        return False
    return output.made_from[REPLACED_SETTINGS_LABEL] == project_file_version(config.file) and _has_other_settings(
        config, output
    )


def _has_this_code(output: Output) -> bool:
    return output.made_from.get(CODE_LABEL) == code_version(ASSETS[output.asset])


def _has_older_inputs(config: ProjectConfig, curated: Output) -> bool:
    asset, work = ASSETS[_CURATED], WorkFolder(config.work_path)
    now = input_versions(asset, config, {name: work.latest(name) for name in asset.inputs})
    return _has_this_code(curated) and not now.items() <= curated.made_from.items()


def _staleness(config: ProjectConfig) -> dict[str, Staleness]:
    """Empty where the input files are out of reach: a table alone can be exported without them."""
    try:
        return staleness(ASSETS, Run(config))
    except CurationError:
        return {}


def _labels_changed(config: ProjectConfig, state: Staleness) -> bool:
    """The labels are read again and compared, since a project that was only copied has new file times."""
    stored = WorkFolder(config.work_path).latest(_JUDGEMENTS)
    if stored is None or not state.changes or not _has_this_code(stored) or _is_override(config, stored):
        return False
    if not os.access(config.work_path, os.W_OK):
        return False  # reading feedback writes memos. The export says that the table is stale
    _refuse_during_a_run(config)
    return not _labels_in(preview_asset(config, _JUDGEMENTS)).equals(_labels_in(stored))


def _labels_in(judgements: Output) -> pa.Table:
    pending = judgements.pending.get(TABLE_FILE)
    table = pq.read_table(pa.BufferReader(pending)) if isinstance(pending, bytes) else judgements.table()
    return table.select(_LABEL_COLUMNS).sort_by("sample_id")


def _refuse_during_a_run(config: ProjectConfig) -> None:
    if WorkFolder(config.work_path).is_locked():
        raise StoreError("The results are out of date, and a run is going. Export when it has ended.")


def _first_cause(asset: str, found: dict[str, Staleness]) -> str | None:
    """Why the asset is stale, by the earliest asset that it needs."""
    if not found[asset].reasons:
        return None
    inputs = [name for name in found if name in ASSETS[asset].inputs and not ASSETS[asset].inputs[name].optional]
    return next(filter(None, (_first_cause(name, found) for name in inputs)), found[asset].reasons[0])
