"""Tells answers that the user took back in the app from answers that have gone missing.

The app (`curation ui`) saves the user's labels, or *answers*, in files in one folder. In `taken_back.json` in that
folder it counts the answers that have left each file on purpose: taken back, replaced, moved by a renaming, or deleted.
Those that an undo puts back are subtracted.
"""

from collections.abc import Mapping
from pathlib import Path

from curation_pipeline.core.config.answers import TAKEN_BACK_FILE, with_answers
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.journal import LOCK_FILE, finish_change, has_unfinished_change
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.store.records import read_irreplaceable_record
from curation_pipeline.errors import InputError

TAKEN_BACK_FORMAT = 1


def read_taken_back(folder: Path) -> dict[str, int]:
    """Returns how many answers have left on purpose, by the name of their file in this folder of answers."""
    remedy = "It counts the answers that were taken back. Restore it, or delete it."
    record = read_irreplaceable_record(folder / TAKEN_BACK_FILE, TAKEN_BACK_FORMAT, ["answers"], remedy)
    return record["answers"] if record else {}


def refuse_missing_answers(config: ProjectConfig, earlier_records: Mapping[str, int]) -> None:
    """Raises InputError if the app's folder of answers is gone though the last run read some, or is half changed.

    `earlier_records` is the number of records that the last run read from each file.
    """
    folder = config.answers_path
    answer_count = sum(count for name, count in earlier_records.items() if config.resolve(name).parent == folder)
    if answer_count and not folder.exists():
        raise InputError(
            f"The folder {folder} is missing, and it held {answer_count:,} of your answers. Nothing was retrained. "
            "Restore it, or make an empty folder there to go on without them."
        )
    if has_unfinished_change(folder):
        with hold_lock(folder / LOCK_FILE, str(folder)):  # an app that is still running finishes it meanwhile
            finish_change(folder)
        if with_answers(config).feedback != config.feedback:
            raise InputError(f"A change to the answers in {folder} has only just been completed. Run again.")
