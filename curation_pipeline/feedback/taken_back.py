"""Tells answers that the user took back in the app from answers that have gone missing.

The app (`curation ui`) saves the user's labels, or *answers*, in files in one folder. It removes an answer that is
taken back from its file, and counts it in `taken_back.json` in that folder.
"""

from collections.abc import Mapping
from pathlib import Path

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.records import read_irreplaceable_record, write_record
from curation_pipeline.errors import InputError

TAKEN_BACK_FILE = "taken_back.json"
TAKEN_BACK_FORMAT = 1


def read_taken_back(folder: Path) -> dict[str, int]:
    """Returns how many answers were ever taken back, by the name of their file in this folder of answers."""
    remedy = "It counts the answers that were taken back. Restore it, or delete it."
    record = read_irreplaceable_record(folder / TAKEN_BACK_FILE, TAKEN_BACK_FORMAT, ["answers"], remedy)
    return record["answers"] if record else {}


def record_taken_back(folder: Path, file_name: str, answers: int) -> None:
    """Adds `answers` to the count of those taken back from a file in the folder. The caller holds the folder's lock."""
    counts = read_taken_back(folder)
    counts[file_name] = counts.get(file_name, 0) + answers
    write_record(folder / TAKEN_BACK_FILE, {"answers": counts}, TAKEN_BACK_FORMAT)


def refuse_missing_answers(config: ProjectConfig, earlier_records: Mapping[str, int]) -> None:
    """Raises InputError if the app's folder of answers is gone, and the last run read some from it.

    `earlier_records` is the number of records that the last run read from each file.
    """
    folder = config.answers_path
    answer_count = sum(count for name, count in earlier_records.items() if config.resolve(name).parent == folder)
    if answer_count and not folder.exists():
        raise InputError(
            f"The folder {folder} is missing, and it held {answer_count:,} of your answers. Nothing was retrained. "
            "Restore it, or make an empty folder there to go on without them."
        )
