"""Checking the records that say what is in use, before anything is deleted on their word.

They are the history of checkpoints, the pointer of each *asset* (a step of the pipeline) to its latest output, and the
cache's *use records*: `projects/<project>/<use>.json` says which vectors a project needs for one purpose.
"""

from collections.abc import Iterator
from pathlib import Path

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.store.cache import USE_RECORD_FORMAT, VectorCache, needed_ids
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.layout import ENCODER_FILE
from curation_pipeline.core.store.records import read_irreplaceable_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT
from curation_pipeline.errors import StoreError

_RUN_FIRST = "Run the project, which writes it again, and then clean."


def require_sound_records(run: Run) -> None:
    """Raises StoreError, which says what to do, if a record of the project or of its cache is damaged or missing."""
    try:
        _check_checkpoint_in_use(run)
        for asset in ASSETS:
            _check_latest_output(run, asset)
        _check_use_records(run.cache)
    except StoreError as error:
        raise type(error)(f"Nothing was deleted. {error}") from None


def work_folders_using(cache: VectorCache) -> Iterator[Path]:
    """Yields the work folder of each project that has images in the cache, whether or not it is on this machine."""
    for path in sorted(cache.path.glob("projects/*/image_embeddings.json")):
        record = read_irreplaceable_record(path, USE_RECORD_FORMAT, ["workdir"], _remedy_for_use_record(path))
        if record:
            work_folder = Path(record["workdir"])
            yield work_folder if work_folder.is_absolute() else (cache.path / work_folder).resolve()


def _check_checkpoint_in_use(run: Run) -> None:
    history = History.load(run.work)
    if history.current and history.output(run.work, history.current) is None:
        raise StoreError(
            f"The checkpoint in use, {history.current}, is missing or damaged. Restore it, or choose another with "
            "'curation pin VERSION'."
        )


def _check_latest_output(run: Run, asset: str) -> None:
    """Checks that an asset which has run points to its latest output, and has a use record if it has vectors."""
    pointer_file = run.work.path / asset / LATEST_FILE
    latest = read_irreplaceable_record(pointer_file, WORK_FORMAT, ["version", "checksums"], _RUN_FIRST)
    if latest is None:
        has_run = any(pointer_file.parent.glob("keys/*.json"))
        if has_run:
            raise StoreError(f"{pointer_file} is missing. {_RUN_FIRST}")
        return
    has_vectors = ENCODER_FILE in latest["checksums"]
    use_record = run.cache.uses_folder(run.work.path) / f"{asset}.json"
    if has_vectors and not use_record.exists():
        raise StoreError(f"{use_record} is missing. It lists the vectors that this project needs. {_RUN_FIRST}")


def _check_use_records(cache: VectorCache) -> None:
    """Checks that every project's use records can be read, with the lists of ids that they refer to."""
    expected_records = set(cache.path.glob("projects/*/*.json"))
    for ids_file in cache.path.glob("projects/*/*.ids"):
        use = ids_file.name.rsplit(".", 2)[0]  # it is named <use>.<hash>.ids
        expected_records.add(ids_file.with_name(f"{use}.json"))
    for path in sorted(expected_records):
        remedy = _remedy_for_use_record(path)
        record = read_irreplaceable_record(path, USE_RECORD_FORMAT, ["workdir", "needs"], remedy)
        if record is None:
            raise StoreError(f"{path} is missing. {remedy}")
        if any(needed_ids(path, need) is None for need in record["needs"]):
            raise StoreError(f"{path} is damaged. {remedy}")


def _remedy_for_use_record(path: Path) -> str:
    return (
        "It lists vectors that a project needs. Run that project, and then clean. "
        f"To give those vectors up, delete the files {path.stem}.* in that folder."
    )
