"""Cleaning a work folder."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.cli.gc.sweep import Sweep
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.errors import ConfigError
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

_VERSION = re.compile(r"[0-9a-f]{16}")
_LOSS_FILE = re.compile(rf"[0-9a-f]{{32}}\.parquet|{re.escape(OPENED_FILE)}")


def clean_work_folder(run: Run, sweep: Sweep, keep: int, spared: Collection[str]) -> list[Path]:
    """Returns this project's records in the cache that no longer hold. The outputs of the `spared` versions stay."""
    checkpoints = _kept_checkpoints(run, keep)
    records = {
        path.stem: read_record(path, WORK_FORMAT) for path in run.work.path.glob(f"{CHECKPOINT_ASSET}/keys/*.json")
    }
    finished = {(record or {}).get("metadata", {}).get("job", key) for key, record in records.items()}
    for asset in ASSETS:
        latest = read_record(run.work.path / asset / LATEST_FILE, WORK_FORMAT)
        _clean_asset(run.work.path / asset, {latest["version"] if latest else "", *checkpoints, *spared}, sweep)
    losses = run.work.latest("sample_losses")
    for folder in _all_but_newest(run.work.path / CACHED_LOSSES_FOLDER):
        if not losses or folder.name != losses.metadata.get("scorer_version"):
            sweep.remove("losses of earlier score files", [p for p in folder.iterdir() if _LOSS_FILE.fullmatch(p.name)])
            sweep.prune(folder)
    jobs = run.work.path / JOBS_FOLDER
    for folder in {*_all_but_newest(jobs), *(job for job in jobs.glob("*") if job.name in finished)}:
        sweep.remove("fine-tuning state", [folder / name for name in JOB_FILES if (folder / name).is_file()])
        sweep.prune(folder)
    for name in (*ASSETS, JOBS_FOLDER, ENCODER_COPIES_FOLDER, FEATURES_FOLDER):
        sweep.remove_unfinished(run.work.path / name)
    current, embedded = run.work.latest(CHECKPOINT_ASSET), run.work.latest("image_embeddings")
    tuned = (
        (current and TUNED_WEIGHTS_FILE in current.checksums)
        or (current and not current.metadata.get("promoted", True))
        or (current and embedded and current.metadata.get("encoder") != embedded.metadata.get("encoder"))
        or run.config.losses.checkpoint
        or run.config.train.mode == "finetune"
    )
    return [] if tuned else list(run.cache.uses_folder(run.work.path).glob(f"{TUNED_USE_PREFIX}*.json"))


def _kept_checkpoints(run: Run, keep: int) -> set[str]:
    history = History.load(run.work)
    promoted = [entry.version for entry in history.entries if entry.promoted and entry.version != history.current]
    named = [path.resolve() for path in (*run.config.named_checkpoints, *_named_by_others(run))]
    newest = [entry.version for entry in history.entries[-1:]]
    return {history.current or "", *newest, *promoted[::-1][:keep], *(part for path in named for part in path.parts)}


def _named_by_others(run: Run) -> Iterator[Path]:
    """The checkpoints that the projects on this cache named when they last ran, and those that they name now."""
    for folder in run.cache.path.glob("projects/*"):
        record = read_record(folder / "project.json", USE_RECORD_FORMAT)
        # A project that has not run under this release left only the address of its work folder.
        record = record or next(
            filter(None, (read_record(path, USE_RECORD_FORMAT) for path in folder.glob("*.json"))), None
        )
        if record and folder != run.cache.uses_folder(run.work.path):
            yield from map(Path, record.get("checkpoints", ()))
            with suppress(ConfigError):
                yield from read_config(record.get("file") or Path(record["workdir"]).parent).named_checkpoints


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
        written = checksums.get(version, found if json_digest(found).startswith(version) else {})
        sweep.remove(
            "earlier outputs", [*records[version], *(own / name for name in found if written.get(name) == found[name])]
        )
        sweep.prune(own)


def _all_but_newest(parent: Path) -> list[Path]:
    """The newest may be that of a run which is yet to be resumed."""
    return sorted((path for path in parent.glob("*") if path.is_dir()), key=lambda path: path.stat().st_mtime_ns)[:-1]
