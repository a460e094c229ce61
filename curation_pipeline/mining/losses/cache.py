"""The losses that the user's function has given, kept for as long as all that it read is unchanged."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from curation_pipeline.core.hashing.file_reads import ReadTracker, current_stamps, report_reads_to_trackers
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import OPENED_FILE, OPENED_FORMAT
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.tables import encode_table, read_table_or_none
from curation_pipeline.mining.losses.user_function import LoadedScorer

_SECONDS_BETWEEN_WRITES = 10


class LossCache:
    """Small Parquet files of row key and loss, so that finished batches outlive a failed run.

    A record beside them has the files that the function read. If it may have read others unseen, the losses count only
    once its model has been loaded and found to be the same. With no folder, nothing is stored.
    """

    def __init__(self, folder: Path | None, root: Path, watch: ReadTracker) -> None:
        self._folder, self._root, self._watch = folder, str(root), watch
        self._unwritten: dict[str, float] = {}
        self._written_at = time.monotonic()
        self._scorer: LoadedScorer | None = None
        self._model: str | None = None
        self.losses: dict[str, float] = {}
        record = (folder and read_record(folder / OPENED_FILE, OPENED_FORMAT)) or {}
        is_unchanged = record.get("root") == self._root and current_stamps(record["files"]) == record["files"]
        self._awaits = record if is_unchanged and record["unseen"] and record["model"] else None
        if is_unchanged and not record["unseen"]:
            self._take_over(record["files"])

    def use_scorer(self, scorer: LoadedScorer) -> None:
        """Takes over the stored losses if they were waiting for this very model."""
        self._scorer = scorer
        if self._watch.unseen or self._awaits:
            self._model = scorer.model_version()
        if self._awaits and self._awaits["model"] == self._model:
            report_reads_to_trackers({}, self._awaits["unseen"])
            self._take_over(self._awaits["files"])

    def add(self, keys: Sequence[str], losses: Sequence[float]) -> None:
        if not self.losses:
            self._clear(self._folder)
        for store in (self.losses, self._unwritten):
            store.update(zip(keys, losses, strict=True))
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self._folder and self.losses:
            self._write(self._folder, self._unwritten)
        self._unwritten = {}
        self._written_at = time.monotonic()

    def copy_to(self, folder: Path) -> None:
        if folder != self._folder and self.losses:
            self._clear(folder)
            self._write(folder, self.losses)

    def _take_over(self, files: dict[str, str]) -> None:
        assert self._folder
        report_reads_to_trackers(files)
        for path in sorted(self._folder.glob("*.parquet")):
            if (part := read_table_or_none(path)) is not None:
                self.losses.update(zip(part["key"].to_pylist(), part["loss"].to_pylist(), strict=True))

    def _clear(self, folder: Path | None) -> None:
        """Losses from other weights must not come under the new record."""
        for path in folder.glob("*.parquet") if folder else ():
            path.unlink()

    def _write(self, folder: Path, losses: dict[str, float]) -> None:
        model = self._model if self._scorer and not self._scorer.reads_unseen else None
        record = {"root": self._root, "files": self._watch.files, "unseen": self._watch.unseen, "model": model}
        write_record(folder / OPENED_FILE, record, OPENED_FORMAT)
        if losses:
            table = pa.table({"key": list(losses), "loss": list(losses.values())})
            write_atomically(folder / f"{uuid.uuid4().hex}.parquet", encode_table(table))
