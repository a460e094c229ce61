"""Checking, before a stored table is exported, that it still is what the project file and the labels ask for.

An *asset* is a step of the pipeline, such as `curated_images`. Its stored *output* records in `made_from` the version
of everything that it was made from: its code, its settings and its inputs. Those are compared with what they are at
present, and the asset is *stale* if they differ. Settings are *overridden* if one run was given others than the project
file's.
"""

import pyarrow as pa
import pyarrow.compute as pc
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
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.errors import CurationError, StoreError
from curation_pipeline.project import asset_of_table

_CURATED = "curated_images"
_SCORES = "image_scores"
_JUDGEMENTS = "judgements"
_COMPARED_LABEL_COLUMNS = ["sample_id", "status", "label", "weight"]
_RUN_AGAIN = "Run 'curation run', and then export again."


def bring_up_to_date(config: ProjectConfig, table: str, *, depends_on_labels: bool) -> list[str]:
    """Makes `curated_images` again if that is all it takes, and refuses a table that would be wrong.

    Args:
        config: The project's settings.
        table: The name of the table that is to be exported.
        depends_on_labels: Whether what is exported could go against labels that the last run has not seen.

    Returns:
        Sentences for the user: that the table was made again, is stale, or was made with overridden settings.

    Raises:
        StoreError: If the pipeline has to be run first.
    """
    work = WorkFolder(config.work_path)
    asset = asset_of_table(table)
    output = work.require(asset)
    settings_changed = _settings_changed(config, output)
    if settings_changed and asset != _CURATED and not work.is_read_only:
        raise StoreError(
            f"The settings or the label files behind '{table}' have changed since it was made. {_RUN_AGAIN}"
        )
    if asset in (_CURATED, _SCORES):
        _refuse_scores_of_another_checkpoint(work)
    staleness_by_asset = _staleness_by_asset(config)
    if depends_on_labels and _labels_changed(config, staleness_by_asset.get(_JUDGEMENTS)):
        raise StoreError(
            f"Your labels have changed since the last run, and the export could go against them. {_RUN_AGAIN}"
        )

    was_overridden = _was_overridden(config, output)
    notes = []
    can_be_made_again = asset == _CURATED and not was_overridden
    if can_be_made_again and (settings_changed or (_has_newer_inputs(config, output) and not work.is_read_only)):
        run_stages(config, [_CURATED])
        notes.append(f"'{_CURATED}' was out of date, and has been made again.")
        staleness_by_asset = _staleness_by_asset(config)
    elif was_overridden or output.overrides:
        return [f"'{table}' was made with settings that were overridden for one run."]
    cause = _root_cause(asset, staleness_by_asset) if staleness_by_asset else None
    if cause:
        notes.append(f"'{table}' is stale ({cause}). It is exported without that change.")
    return notes


def _refuse_scores_of_another_checkpoint(work: WorkFolder) -> None:
    """Raises StoreError if the stored scores are not those of the checkpoint in use.

    That happens after a pin or a rollback, which changes the checkpoint at once and the scores only with the next run.
    """
    scores = work.latest(_SCORES)
    scored_by = scores.metadata.get("checkpoint") if scores else None
    in_use = work.latest(CHECKPOINT_ASSET)
    if scored_by and in_use and scored_by != in_use.version:
        raise StoreError(
            f"The images were scored by {scored_by}, and the checkpoint in use is {in_use.version}. {_RUN_AGAIN}"
        )


def _settings_changed(config: ProjectConfig, output: Output) -> bool:
    """Returns whether the user has changed the settings that an output was made with. An override does not count.

    It is False for an output that other code made, which may have had other settings, unless that is `curated_images`.
    """
    is_comparable = output.asset == _CURATED or _made_by_this_code(output)
    return is_comparable and _made_with_other_settings(config, output) and not _was_overridden(config, output)


def _made_with_other_settings(config: ProjectConfig, output: Output) -> bool:
    """Returns whether any setting that the output recorded is different at present. Unrecorded ones do not count."""
    present = setting_versions(ASSETS[output.asset], config)
    return any(output.made_from.get(name, version) != version for name, version in present.items())


def _was_overridden(config: ProjectConfig, output: Output) -> bool:
    """Returns whether the output was made with overridden settings, and the project file is unedited since."""
    if REPLACED_SETTINGS_LABEL not in output.made_from:
        return False
    file_is_unedited = output.made_from[REPLACED_SETTINGS_LABEL] == project_file_version(config.file)
    return file_is_unedited and _made_with_other_settings(config, output)


def _made_by_this_code(output: Output) -> bool:
    return output.made_from.get(CODE_LABEL) == code_version(ASSETS[output.asset])


def _has_newer_inputs(config: ProjectConfig, curated: Output) -> bool:
    """Returns whether an asset that `curated_images` reads has another output than the one that it was made from.

    It is False if other code made `curated`, as that of an earlier release.
    """
    asset = ASSETS[_CURATED]
    work = WorkFolder(config.work_path)
    present = input_versions(asset, config, {name: work.latest(name) for name in asset.inputs})
    all_are_as_recorded = present.items() <= curated.made_from.items()
    return _made_by_this_code(curated) and not all_are_as_recorded


def _staleness_by_asset(config: ProjectConfig) -> dict[str, Staleness]:
    """Returns why each asset is stale. It is empty if that cannot be told, as when input files are out of reach."""
    try:
        return staleness(ASSETS, Run(config))
    except CurationError:
        return {}


def _labels_changed(config: ProjectConfig, staleness_of_judgements: Staleness | None) -> bool:
    """Returns whether the label files and review decisions now give other labels than the last run read.

    They are read again and compared, since a project that was only copied has new file times. It is False if that
    cannot be told, as in a read-only project. The app's answers are passed over: the command has just taken them in or
    said that it cannot, and the user may go on answering meanwhile.
    """
    if staleness_of_judgements is None or not staleness_of_judgements.changes:
        return False
    stored = WorkFolder(config.work_path).latest(_JUDGEMENTS)
    if stored is None or not _made_by_this_code(stored) or _was_overridden(config, stored):
        return False
    if WorkFolder(config.work_path).is_read_only:
        return False  # reading feedback writes to the work folder. The export still says that the table is stale
    present = preview_asset(config, _JUDGEMENTS)
    return not _comparable_labels(config, present).equals(_comparable_labels(config, stored))


def _comparable_labels(config: ProjectConfig, judgements: Output) -> pa.Table:
    """Returns the label files' labels in a fixed order, from a stored output or from a preview that is in memory."""
    unwritten = judgements.pending.get(TABLE_FILE)
    table = pq.read_table(pa.BufferReader(unwritten)) if isinstance(unwritten, bytes) else judgements.table()
    sources = table["source"].unique().to_pylist()
    label_files = [source for source in sources if config.resolve(source).parent != config.answers_path]
    from_label_files = table.filter(pc.field("source").isin(pa.array(label_files, pa.string())))
    return from_label_files.select(_COMPARED_LABEL_COLUMNS).sort_by("sample_id")


def _root_cause(asset: str, staleness_by_asset: dict[str, Staleness]) -> str | None:
    """Returns why an asset is stale, as the reason of the earliest stale asset that it needs; None if it is not."""
    reasons = staleness_by_asset[asset].reasons
    if not reasons:
        return None
    inputs = ASSETS[asset].inputs
    for name in staleness_by_asset:  # which is in the order of a run
        is_needed = name in inputs and not inputs[name].optional
        if is_needed and (cause := _root_cause(name, staleness_by_asset)):
            return cause
    return reasons[0]
