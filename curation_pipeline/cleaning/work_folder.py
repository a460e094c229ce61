"""Cleaning a work folder."""

import re
from collections import defaultdict
from pathlib import Path

from curation_pipeline.cleaning.sweep import Sweep
from curation_pipeline.stages.graph import STAGES
from curation_pipeline.stages.run import Run
from curation_pipeline.stages.score_file import SCORED
from curation_pipeline.store.files import digest, file_digest, read_record
from curation_pipeline.store.history import CHECKPOINTS, History
from curation_pipeline.store.layout import ENCODER_COPIES, JOB_FILES, JOBS_FOLDER, TUNED_USE, TUNED_WEIGHTS
from curation_pipeline.store.workdir import WORK_FORMAT

_VERSION = re.compile(r"[0-9a-f]{16}")
_LOSS_FILE = re.compile(r"[0-9a-f]{32}\.parquet")


def clean_work_folder(run: Run, sweep: Sweep, keep: int) -> list[Path]:
    """Returns this project's records in the cache that no longer hold."""
    checkpoints = _kept_checkpoints(run, keep)
    finished = {path.stem for path in (run.work.path / CHECKPOINTS / "keys").glob("*.json")}
    for asset in STAGES:
        latest = read_record(run.work.path / asset / "latest.json", WORK_FORMAT)
        _clean_asset(run.work.path / asset, {latest["version"] if latest else "", *checkpoints}, sweep)
    losses = run.work.latest("sample_losses")
    for folder in _all_but_newest(run.work.path / SCORED):
        if not losses or folder.name != losses.metadata.get("scorer_version"):
            sweep.remove("losses of earlier score files", [p for p in folder.iterdir() if _LOSS_FILE.fullmatch(p.name)])
            sweep.prune(folder)
    jobs = run.work.path / JOBS_FOLDER
    for folder in {*_all_but_newest(jobs), *(job for job in jobs.glob("*") if job.name in finished)}:
        sweep.remove("fine-tuning state", [folder / name for name in JOB_FILES if (folder / name).is_file()])
        sweep.prune(folder)
    for name in (*STAGES, JOBS_FOLDER, ENCODER_COPIES):
        sweep.remove_unfinished(run.work.path / name)
    current = run.work.latest(CHECKPOINTS)
    tuned = (
        (current and TUNED_WEIGHTS in current.checksums)
        or run.config.losses.checkpoint
        or run.config.train.mode == "finetune"
    )
    return [] if tuned else list(run.cache.uses_folder(run.work.path).glob(f"{TUNED_USE}*.json"))


def _kept_checkpoints(run: Run, keep: int) -> set[str]:
    history, config = History.load(run.work), run.config
    promoted = [entry.version for entry in history.entries if entry.promoted and entry.version != history.current]
    named = [config.resolve(path).resolve() for path in (config.losses.checkpoint, config.start_from) if path]
    newest = [entry.version for entry in history.entries[-1:]]
    return {history.current or "", *newest, *promoted[::-1][:keep], *(part for path in named for part in path.parts)}


def _clean_asset(folder: Path, kept: set[str], sweep: Sweep) -> None:
    records: dict[str, list[Path]] = defaultdict(list)
    checksums = {}
    for path in sorted(folder.glob("keys/*.json")):
        if (record := read_record(path, WORK_FORMAT)) and "checksums" in record:
            records[record["version"]].append(path)
            checksums[record["version"]] = record["checksums"]
    versions = {path.name for path in folder.glob("*") if path.is_dir() and _VERSION.fullmatch(path.name)}
    for version in sorted((versions | set(records)) - kept):
        own = folder / version
        found = {path.relative_to(own).as_posix(): file_digest(path) for path in own.rglob("*") if path.is_file()}
        # A folder with no record is ours if its name is the hash of what it holds.
        written = checksums.get(version, found if digest(found).startswith(version) else {})
        sweep.remove(
            "earlier outputs", [*records[version], *(own / name for name in found if written.get(name) == found[name])]
        )
        sweep.prune(own)


def _all_but_newest(parent: Path) -> list[Path]:
    """The newest may be that of a run which is yet to be resumed."""
    return sorted((path for path in parent.glob("*") if path.is_dir()), key=lambda path: path.stat().st_mtime_ns)[:-1]
