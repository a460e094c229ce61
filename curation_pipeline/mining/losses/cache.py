"""Keeps the losses that the user's function has given, for as long as all that it read is unchanged.

A *row* is one training judgement. Files that the function opens through Python are tracked, each by a *stamp*: a text
that changes when the file does. Some code can also read files *unseen*, as a library written in C or Rust does, and
then its losses cannot be trusted merely because the tracked files are the same.
"""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.core.hashing.file_reads import ReadTracker, current_stamps, report_reads_to_trackers
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import OPENED_FILE, OPENED_FORMAT
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.tables import encode_table, read_table_or_none
from curation_pipeline.mining.losses.user_function import LoadedScorer

_SECONDS_BETWEEN_WRITES = 10


class LossCache:
    """The loss of each row that has been scored, saved as small Parquet files so that it outlives a failed run.

    A record beside those files lists what the function read. Saved losses are loaded if none of that has changed. If
    the function may have read files unseen, they are loaded only once `attach_scorer` finds its model to be the same.

    Args:
        folder: Where the losses of this version of the function are saved. With None, nothing is saved.
        root: The project's folder. Losses that were saved under another one are not used.
        tracker: Notes the files that the function reads in this run.

    Attributes:
        losses: The loss by row key, which is a hash of the row's content.
    """

    def __init__(self, folder: Path | None, root: Path, tracker: ReadTracker) -> None:
        self._folder = folder
        self._root = str(root)
        self._tracker = tracker
        self._unsaved_losses: dict[str, float] = {}
        self._flushed_at = time.monotonic()
        self._scorer: LoadedScorer | None = None
        self._model_version: str | None = None
        self._record_awaiting_model: dict[str, Any] | None = None
        self.losses: dict[str, float] = {}

        record = read_record(folder / OPENED_FILE, OPENED_FORMAT) if folder else None
        if not record or record.get("root") != self._root or current_stamps(record["files"]) != record["files"]:
            return
        if not record["unseen"]:
            self._load_saved_losses(record["files"])
        elif record["model"]:
            self._record_awaiting_model = record

    def attach_scorer(self, scorer: LoadedScorer) -> None:
        """Notes the loaded function and model, and loads any saved losses that were waiting for this very model."""
        self._scorer = scorer
        record = self._record_awaiting_model
        if self._tracker.unseen or record:
            self._model_version = scorer.model_version()
        if record and record["model"] == self._model_version:
            report_reads_to_trackers({}, record["unseen"])
            self._load_saved_losses(record["files"])

    def add(self, keys: Sequence[str], losses: Sequence[float]) -> None:
        """Adds a batch's losses under their rows' keys. What has been added is saved every few seconds.

        If no saved losses were loaded, the first call deletes any that the folder has, since they are out of date.
        """
        if self._folder and not self.losses:
            _delete_losses(self._folder)
        new_losses = dict(zip(keys, losses, strict=True))
        self.losses.update(new_losses)
        self._unsaved_losses.update(new_losses)
        if time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        """Saves the losses that have not been saved yet."""
        if self._folder and self.losses:
            self._save(self._folder, self._unsaved_losses)
        self._unsaved_losses = {}
        self._flushed_at = time.monotonic()

    def copy_to(self, folder: Path) -> None:
        """Saves all the losses in another folder too, in place of those that it has."""
        if folder != self._folder and self.losses:
            _delete_losses(folder)
            self._save(folder, self.losses)

    def _load_saved_losses(self, file_stamps: dict[str, str]) -> None:
        """Loads the saved losses. The files that they came from then count as read in this run too."""
        assert self._folder
        report_reads_to_trackers(file_stamps)
        for path in sorted(self._folder.glob("*.parquet")):
            table = read_table_or_none(path)
            if table is not None:
                self.losses.update(zip(table["key"].to_pylist(), table["loss"].to_pylist(), strict=True))

    def _save(self, folder: Path, losses: dict[str, float]) -> None:
        """Writes the record of what has been read so far, and these losses as one more Parquet file."""
        # The model's version vouches for the losses only if nothing was read unseen during the scoring itself.
        model_vouches = self._scorer is not None and not self._scorer.reads_unseen
        record = {
            "root": self._root,
            "files": self._tracker.files,
            "unseen": self._tracker.unseen,
            "model": self._model_version if model_vouches else None,
        }
        write_record(folder / OPENED_FILE, record, OPENED_FORMAT)
        if losses:
            table = pa.table({"key": list(losses), "loss": list(losses.values())})
            write_atomically(folder / f"{uuid.uuid4().hex}.parquet", encode_table(table))


def _delete_losses(folder: Path) -> None:
    """Deletes a folder's saved losses, since those of other weights must not come under a new record."""
    for path in folder.glob("*.parquet"):
        path.unlink()
