"""Checking the records that say what is in use, before anything is deleted on their word."""

from collections.abc import Iterator
from pathlib import Path

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.cache import USE_RECORD_FORMAT, VectorCache, needed_ids
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.layout import ENCODER_FILE
from curation_pipeline.core.store.records import read_irreplaceable_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT

_RUN_FIRST = "Run the project, which writes it again, and then clean."
_RUN_ITS_PROJECT = (
    "It lists vectors that a project needs. Run that project, and then clean. To give those vectors up, delete {files}."
)


def require_sound_records(run: Run) -> None:
    """Raises StoreError if a record of the project or of its cache is damaged or missing."""
    try:
        _check_history(run)
        for asset in ASSETS:
            _check_asset(run, asset)
        _check_cache(run.cache)
    except StoreError as error:
        raise type(error)(f"Nothing was deleted. {error}") from None


def work_folders(cache: VectorCache) -> Iterator[Path]:
    """Yields the work folder of each project that uses the cache, whether or not it is on this machine."""
    for path in sorted(cache.path.glob("projects/*/image_embeddings.json")):
        if record := read_irreplaceable_record(path, USE_RECORD_FORMAT, ["workdir"], _remedy_for_use(path)):
            workdir = Path(record["workdir"])
            yield workdir if workdir.is_absolute() else (cache.path / workdir).resolve()


def _check_history(run: Run) -> None:
    history = History.load(run.work)
    if history.current and history.output(run.work, history.current) is None:
        raise StoreError(
            f"The checkpoint in use, {history.current}, is missing or damaged. Restore it, or choose another with "
            "'curation pin VERSION'."
        )


def _check_asset(run: Run, asset: str) -> None:
    path = run.work.path / asset / LATEST_FILE
    latest = read_irreplaceable_record(path, WORK_FORMAT, ["version", "checksums"], _RUN_FIRST)
    if latest is None:
        if any(path.parent.glob("keys/*.json")):
            raise StoreError(f"{path} is missing. {_RUN_FIRST}")
        return
    has_vectors = ENCODER_FILE in latest["checksums"]
    use = run.cache.uses_folder(run.work.path) / f"{asset}.json"
    if has_vectors and not use.exists():
        raise StoreError(f"{use} is missing. It lists the vectors that this project needs. {_RUN_FIRST}")


def _check_cache(cache: VectorCache) -> None:
    records = set(cache.path.glob("projects/*/*.json"))
    # A list of ids is named <use>.<hash>.ids, and belongs to the record <use>.json.
    records |= {ids.with_name(f"{ids.name.rsplit('.', 2)[0]}.json") for ids in cache.path.glob("projects/*/*.ids")}
    for path in sorted(records):
        remedy = _remedy_for_use(path)
        record = read_irreplaceable_record(path, USE_RECORD_FORMAT, ["workdir", "needs"], remedy)
        if record is None:
            raise StoreError(f"{path} is missing. {remedy}")
        if any(needed_ids(path, need) is None for need in record["needs"]):
            raise StoreError(f"{path} is damaged. {remedy}")


def _remedy_for_use(record: Path) -> str:
    return _RUN_ITS_PROJECT.format(files=f"the files {record.stem}.* in that folder")
