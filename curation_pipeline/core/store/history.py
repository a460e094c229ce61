"""Every checkpoint that a project has trained, and which of them is in use."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.records import read_irreplaceable_record, read_record, write_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT, Output, WorkFolder

CHECKPOINT_ASSET = "reward_checkpoint"
HISTORY_FILE = "history.json"
HISTORY_FORMAT = 2  # the entries of format 1 have neither `feedback` nor `labels`
ROLLED_BACK_REASON = "It was rolled back."
PINNED_REASON = "The checkpoint in use was pinned."


def utc_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class SourceLabelCounts(BaseModel):
    """How many labels one source of feedback has for each aspect."""

    by_aspect: dict[str, int]
    from_app: bool = False
    selection: str = ""  # a version of the project file's settings that choose its rows


class LabelCounts(BaseModel):
    """How many labels a project had at one time. The app's files of answers go by their names alone."""

    sources: dict[str, SourceLabelCounts]
    taken_back: dict[str, int] = {}  # by file of answers, in all until then

    @property
    def total(self) -> int:
        return sum(sum(source.by_aspect.values()) for source in self.sources.values())


class HistoryEntry(BaseModel):
    """A checkpoint and the decision on it. `basis` has a version of its encoder, its aspects and its settings."""

    version: str
    key: str
    trained: str
    basis: dict[str, str]
    promoted: bool
    reason: str
    change: str = ""  # how it differs from the checkpoint that was in use
    data: str = ""  # a version of the data that the decision was made on; empty if it is to be made again
    feedback: str = ""  # a version of the files and settings that its labels were read from
    labels: LabelCounts | None = None
    replaced: str = ""  # the version that was in use before it, if that is known
    encoder: str = ""
    figures: list[str] = []  # its headline for each aspect, on the feedback that the project had then


class History(BaseModel):
    """`by_hand` counts the changes that a person made, so that a sensor notices them."""

    entries: list[HistoryEntry] = []
    current: str | None = None
    pinned: bool = False
    by_hand: int = 0

    @classmethod
    def load(cls, work: WorkFolder) -> Self:
        """Returns the stored history. It alone knows of pins and refusals, so a damaged or lost one is an error."""
        folder = work.path / CHECKPOINT_ASSET
        path = folder / HISTORY_FILE
        remedy = (
            "It records which checkpoint is in use, pinned or refused. Restore it from a backup. Or move the folder "
            f"{folder} elsewhere, where its checkpoints still load, and the next run starts a new history."
        )
        # Asked first, since a run that is going on writes the history before it publishes a checkpoint.
        is_expected = _has_published(folder)
        record = read_irreplaceable_record(path, HISTORY_FORMAT, ["entries", "current", "pinned"], remedy)
        if record is None:
            if is_expected:
                raise StoreError(f"{path} is missing. {remedy}")
            return cls()
        try:
            history = cls.model_validate(record)
        except ValidationError:
            raise StoreError(f"{path} is damaged. {remedy}") from None
        if history.current and history.entry(history.current) is None:
            raise StoreError(f"{path} is damaged. {remedy}")
        return history

    def save(self, work: WorkFolder) -> None:
        write_record(work.path / CHECKPOINT_ASSET / HISTORY_FILE, self.model_dump(), HISTORY_FORMAT)

    def record(self, entry: HistoryEntry, work: WorkFolder) -> None:
        """Adds the decision on a candidate, and saves. It replaces the last entry if that is of the same version."""
        if self.entries and self.entries[-1].version == entry.version:
            entry.trained = self.entries.pop().trained
        self.entries.append(entry)
        self.save(work)

    def promotion_metadata(self) -> dict[str, Any]:
        """Returns the metadata with which the checkpoint in use is published: what became of the newest one."""
        newest = self.entries[-1]
        promoted = newest.version == self.current
        is_passed_over = self.pinned and not promoted and newest.reason != ROLLED_BACK_REASON
        return {
            "candidate": newest.version,
            "promoted": promoted,
            "promotion": PINNED_REASON if is_passed_over else newest.reason,
            "change": newest.change,
            "pinned": self.pinned,
        }

    def rolled_back(self) -> list[HistoryEntry]:
        """Returns the checkpoints that were rolled back, and have not been pinned since."""
        newest_by_version = {entry.version: entry for entry in self.entries}
        return [entry for entry in newest_by_version.values() if entry.reason == ROLLED_BACK_REASON]

    def entry(self, version: str | None) -> HistoryEntry | None:
        return next((entry for entry in reversed(self.entries) if entry.version == version), None)

    def output(self, work: WorkFolder, version: str | None) -> Output | None:
        """None if it has been cleaned away or damaged."""
        entry = self.entry(version)
        if entry is None:
            return None
        found = work.find(CHECKPOINT_ASSET, entry.key)
        return found if found and found.version == version else None


def _has_published(folder: Path) -> bool:
    """Whether the project has put a checkpoint in use that it trained itself."""
    latest = read_record(folder / LATEST_FILE, WORK_FORMAT) or {}
    return bool(latest.get("checksums")) and "given" not in latest["metadata"]
