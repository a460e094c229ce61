"""Cleaning a project's work folder of earlier outputs, and of what finished or killed runs left behind.

The folder of an *asset*, or step of the pipeline, holds a subfolder for each *version* of its output, named by the hash
of its files. A record in `keys/` is named by the hash of some inputs, says which version they gave, and has the
checksum of each file. A *score file*, or scorer, is a Python file of the user's that computes losses. A *use record*,
in the cache, lists vectors that a project needs.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.cli.gc.sweep import Sweep
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.store.cache import USE_RECORD_FORMAT
from curation_pipeline.core.store.history import CHECKPOINT_ASSET, History
from curation_pipeline.core.store.layout import (
    CACHED_LOSSES_FOLDER,
    ENCODER_COPIES_FOLDER,
    FEATURES_FOLDER,
    JOB_FILES,
    JOBS_FOLDER,
    OPENED_FILE,
    TUNED_USE_PREFIX,
    TUNED_WEIGHTS_FILE,
)
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT
from curation_pipeline.errors import ConfigError

_VERSION_NAME = re.compile(r"[0-9a-f]{16}")
_LOSS_FILE_NAME = re.compile(rf"[0-9a-f]{{32}}\.parquet|{re.escape(OPENED_FILE)}")


def clean_work_folder(run: Run, sweep: Sweep, keep: int, spared_versions: Collection[str]) -> None:
    """Removes earlier outputs, the losses of earlier score files, old fine-tuning jobs and unfinished writes.

    Args:
        run: The project, whose work folder the caller has locked.
        sweep: Deletes and keeps account.
        keep: How many earlier checkpoints stay for rolling back.
        spared_versions: Versions of outputs that stay although they are not the latest.
    """
    kept_versions = {*_checkpoint_versions_to_keep(run, keep), *spared_versions}
    finished_jobs = _finished_fine_tuning_jobs(run)  # before their records are removed
    for asset in ASSETS:
        _remove_earlier_outputs(run.work.path / asset, kept_versions, sweep)
    _remove_losses_of_earlier_score_functions(run, sweep)
    _remove_fine_tuning_jobs(run.work.path / JOBS_FOLDER, finished_jobs, sweep)
    for name in (*ASSETS, JOBS_FOLDER, ENCODER_COPIES_FOLDER, FEATURES_FOLDER):
        sweep.remove_unfinished_writes(run.work.path / name)


def obsolete_use_records(run: Run) -> list[Path]:
    """Returns this project's use records for the vectors of a checkpoint's own encoder, such as a fine-tuned one.

    It returns none while the project may still embed with such an encoder.
    """
    if _may_need_a_checkpoints_encoder(run):
        return []
    return list(run.cache.uses_folder(run.work.path).glob(f"{TUNED_USE_PREFIX}*.json"))


def _may_need_a_checkpoints_encoder(run: Run) -> bool:
    """Whether the project may embed with an encoder other than the one that its project file names."""
    if run.config.losses.checkpoint or run.config.train.mode == "finetune":
        return True
    in_use = run.work.latest(CHECKPOINT_ASSET)
    if not in_use:
        return False
    is_fine_tuned = TUNED_WEIGHTS_FILE in in_use.checksums
    newest_is_held_back = not in_use.metadata.get("promoted", True)  # a newer one was trained, and not put in use
    embeddings = run.work.latest("image_embeddings")
    has_other_encoder = embeddings is not None and embeddings.metadata.get("encoder") != in_use.metadata.get("encoder")
    return is_fine_tuned or newest_is_held_back or has_other_encoder


def _checkpoint_versions_to_keep(run: Run, keep: int) -> set[str]:
    """Returns the checkpoint in use, the newest, the last `keep` that were in use, and any that a project names.

    The set also holds the other parts of the named checkpoints' paths, which match no version.
    """
    history = History.load(run.work)
    once_in_use = [entry.version for entry in history.entries if entry.promoted and entry.version != history.current]
    versions = set(once_in_use[::-1][:keep])
    if history.current:
        versions.add(history.current)
    if history.entries:
        versions.add(history.entries[-1].version)
    for path in (*run.config.named_checkpoints, *_checkpoints_named_by_other_projects(run)):
        versions.update(path.resolve().parts)  # the version is the name of one of these folders
    return versions


def _checkpoints_named_by_other_projects(run: Run) -> Iterator[Path]:
    """Yields the checkpoints that the cache's other projects named when they last ran, and those that they name now."""
    for folder in run.cache.path.glob("projects/*"):
        record = _read_project_record(folder)
        if not record or folder == run.cache.uses_folder(run.work.path):
            continue
        yield from map(Path, record.get("checkpoints", ()))
        project = record.get("file") or Path(record["workdir"]).parent
        with suppress(ConfigError):  # the project file may be gone or broken
            yield from read_config(project).named_checkpoints


def _read_project_record(folder: Path) -> dict[str, Any] | None:
    """Reads a project's record in the cache: its `workdir`, and perhaps its `file` and named `checkpoints`."""
    # A project that has not run under this release has no project.json, but any of its records names its work folder.
    for path in [folder / "project.json", *folder.glob("*.json")]:
        record = read_record(path, USE_RECORD_FORMAT)
        if record:
            return record
    return None


def _remove_earlier_outputs(asset_folder: Path, kept_versions: set[str], sweep: Sweep) -> None:
    """Removes one asset's outputs with their records, except for the latest and the `kept_versions`."""
    records_by_version: dict[str, list[Path]] = defaultdict(list)
    checksums_by_version = {}
    for path in sorted(asset_folder.glob("keys/*.json")):
        record = read_record(path, WORK_FORMAT)
        if record and "checksums" in record:
            records_by_version[record["version"]].append(path)
            checksums_by_version[record["version"]] = record["checksums"]

    stored_versions = {path.name for path in asset_folder.glob("*") if _is_version_folder(path)}
    unwanted_versions = (stored_versions | set(records_by_version)) - kept_versions
    latest = read_record(asset_folder / LATEST_FILE, WORK_FORMAT)
    if latest:
        unwanted_versions.discard(latest["version"])
    for version in sorted(unwanted_versions):
        files = _files_as_we_wrote_them(asset_folder / version, checksums_by_version.get(version))
        sweep.remove("earlier outputs", [*records_by_version[version], *files])
        sweep.remove_empty_folders(asset_folder / version)


def _is_version_folder(path: Path) -> bool:
    return path.is_dir() and _VERSION_NAME.fullmatch(path.name) is not None


def _files_as_we_wrote_them(version_folder: Path, recorded_checksums: dict[str, str] | None) -> list[Path]:
    """Returns the files of an output that the pipeline wrote and nobody has changed. Any others are the user's."""
    checksums = {}
    for path in version_folder.rglob("*"):
        if path.is_file():
            checksums[path.relative_to(version_folder).as_posix()] = file_digest(path)
    if recorded_checksums is None:
        # A folder with no record is ours if its name is the hash of what it holds.
        is_ours = json_digest(checksums).startswith(version_folder.name)
        recorded_checksums = checksums if is_ours else {}
    return [version_folder / name for name, checksum in checksums.items() if recorded_checksums.get(name) == checksum]


def _remove_losses_of_earlier_score_functions(run: Run, sweep: Sweep) -> None:
    """Removes the losses that were cached for earlier versions of the user's score file."""
    losses = run.work.latest("sample_losses")
    version_in_use = losses.metadata.get("scorer_version") if losses else None
    for folder in _subfolders_but_the_newest(run.work.path / CACHED_LOSSES_FOLDER):
        if folder.name != version_in_use:
            files = [path for path in folder.iterdir() if _LOSS_FILE_NAME.fullmatch(path.name)]
            sweep.remove("losses of earlier score files", files)
            sweep.remove_empty_folders(folder)


def _finished_fine_tuning_jobs(run: Run) -> set[str]:
    """Returns the folder names of the fine-tuning jobs that gave a checkpoint.

    Where a checkpoint's record names no job, the job's folder has the name of that record.
    """
    names = set()
    for path in run.work.path.glob(f"{CHECKPOINT_ASSET}/keys/*.json"):
        record = read_record(path, WORK_FORMAT) or {}
        names.add(record.get("metadata", {}).get("job", path.stem))
    return names


def _remove_fine_tuning_jobs(jobs_folder: Path, finished_jobs: Collection[str], sweep: Sweep) -> None:
    """Removes the saved state of every job, except for the newest if that has not finished."""
    finished_folders = [folder for folder in jobs_folder.glob("*") if folder.name in finished_jobs]
    for folder in {*_subfolders_but_the_newest(jobs_folder), *finished_folders}:
        sweep.remove("fine-tuning state", [folder / name for name in JOB_FILES if (folder / name).is_file()])
        sweep.remove_empty_folders(folder)


def _subfolders_but_the_newest(parent: Path) -> list[Path]:
    """Returns all subfolders but the last one changed, which may belong to a run that is yet to be resumed."""
    subfolders = [path for path in parent.glob("*") if path.is_dir()]
    oldest_first = sorted(subfolders, key=lambda path: path.stat().st_mtime_ns)
    return oldest_first[:-1]
