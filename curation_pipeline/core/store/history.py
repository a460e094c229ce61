"""The history of a project's checkpoints: each one that was trained, what was decided on it, and which is in use.

A checkpoint is a trained reward model, as a folder. A newly trained one is a *candidate*. It is either *promoted*, and
so put in use, or *held back*: stored but not used. By hand, the user can *pin* a checkpoint to keep it in use, or
*roll back* to the one before. An *aspect* is what is judged, such as quality.

The field names here are those of `history.json`.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from curation_pipeline.core.store.records import read_irreplaceable_record, read_record, write_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT, Output, WorkFolder
from curation_pipeline.errors import StoreError

CHECKPOINT_ASSET = "reward_checkpoint"
HISTORY_FILE = "history.json"
HISTORY_FORMAT = 2  # the entries of format 1 have neither `feedback` nor `labels`
ROLLED_BACK_REASON = "It was rolled back."  # stored entries are recognised by this text, so it must not change
PINNED_REASON = "The checkpoint in use was pinned."


def utc_timestamp() -> str:
    """Returns the present time in ISO format, in UTC and to the second."""
    return datetime.now(UTC).isoformat(timespec="seconds")


class SourceLabelCounts(BaseModel):
    """How many labels one source, which is one item under `feedback` in the project file, had.

    Attributes:
        by_aspect: The count for each aspect.
        from_app: Whether the source is one of the files in which the web app saves its users' answers.
        selection: A hash of the settings that choose its rows, which shows whether they were narrowed on purpose.
    """

    by_aspect: dict[str, int]
    from_app: bool = False
    selection: str = ""


class LabelCounts(BaseModel):
    """How many labels a project had at one time, so that a later run can notice that many have gone missing.

    Attributes:
        sources: By the source's name. For the app's files of answers, that is the file's name without its folder.
        taken_back: How many answers had been undone in the app until then, by file of answers.
    """

    sources: dict[str, SourceLabelCounts]
    taken_back: dict[str, int] = {}

    @property
    def total(self) -> int:
        """The number of labels in all sources and aspects."""
        return sum(sum(source.by_aspect.values()) for source in self.sources.values())


class HistoryEntry(BaseModel):
    """One checkpoint, and the decision on it.

    Attributes:
        version: The hash of its files, which is also its folder's name.
        key: The hash of its inputs, under which the work folder finds it.
        trained: When it was trained, in ISO format.
        basis: Hashes of what it depends on beside its labels, under "encoder", "aspects" and "training settings".
        promoted: Whether it was put in use, and has not been rolled back.
        reason: Sentences for the user on why it was promoted, held back or rolled back.
        change: Sentences on how it differs from the checkpoint that it replaced. Empty if it was held back.
        data: A hash of the table `judgements`, the labels as they were matched to images, when the decision was made.
            Empty if the next run is to decide again.
        feedback: A hash of the label files and settings that this table was read from. If `data` changes and this does
            not, the cause lies elsewhere, as when images are deleted.
        labels: How many labels the project had then.
        replaced: The version that was in use before it, if that is known.
        encoder: The name of its encoder.
        figures: Its main measured metric for each aspect, in words, on the feedback that the project had then.
    """

    version: str
    key: str
    trained: str
    basis: dict[str, str]
    promoted: bool
    reason: str
    change: str = ""
    data: str = ""
    feedback: str = ""
    labels: LabelCounts | None = None
    replaced: str = ""
    encoder: str = ""
    figures: list[str] = []


class History(BaseModel):
    """All that a project has trained.

    Attributes:
        entries: One for each decision on a candidate, the oldest first. One version may occur more than once.
        current: The version in use.
        pinned: Whether the current version stays in use whatever later runs train.
        by_hand: Counts the user's pins, unpins and rollbacks. Dagster's sensor, which starts a run when something
            changes, notices each by this count.
    """

    entries: list[HistoryEntry] = []
    current: str | None = None
    pinned: bool = False
    by_hand: int = 0

    @classmethod
    def load(cls, work: WorkFolder) -> Self:
        """Returns the work folder's history, which is empty before the first checkpoint.

        Raises:
            StoreError: The file is damaged or lost. It alone records pins and rollbacks, so it is not begun anew.
        """
        folder = work.path / CHECKPOINT_ASSET
        path = folder / HISTORY_FILE
        remedy = (
            "It records which checkpoint is in use, pinned or held back. Restore it from a backup. Or move the folder "
            f"{folder} elsewhere, where its checkpoints still load, and the next run starts a new history."
        )
        # Asked first, since a run that is going on writes the history before it publishes a checkpoint.
        should_exist = _has_published_trained_checkpoint(folder)
        record = read_irreplaceable_record(path, HISTORY_FORMAT, ["entries", "current", "pinned"], remedy)
        if record is None:
            if should_exist:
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
        """Writes the history to the work folder."""
        write_record(work.path / CHECKPOINT_ASSET / HISTORY_FILE, self.model_dump(), HISTORY_FORMAT)

    def record(self, entry: HistoryEntry, work: WorkFolder) -> None:
        """Adds the decision on a candidate, and saves the history.

        If the last entry is of the same version, the new one replaces it and takes over its time of training.
        """
        is_decided_again = self.entries and self.entries[-1].version == entry.version
        if is_decided_again:
            replaced = self.entries.pop()
            entry.trained = replaced.trained
        self.entries.append(entry)
        self.save(work)

    def promotion_metadata(self) -> dict[str, Any]:
        """Returns what became of the newest candidate and why, as metadata for the checkpoint in use.

        The keys are `candidate` (its version), `promoted` (whether it is in use), `promotion` (the reason), `change`
        and `pinned`. The history must have at least one entry.
        """
        newest = self.entries[-1]
        is_in_use = newest.version == self.current
        is_blocked_by_pin = self.pinned and not is_in_use and newest.reason != ROLLED_BACK_REASON
        return {
            "candidate": newest.version,
            "promoted": is_in_use,
            "promotion": PINNED_REASON if is_blocked_by_pin else newest.reason,
            "change": newest.change,
            "pinned": self.pinned,
        }

    def rolled_back(self) -> list[HistoryEntry]:
        """Returns the checkpoints that were rolled back, and have not been pinned since."""
        newest_by_version = {entry.version: entry for entry in self.entries}
        return [entry for entry in newest_by_version.values() if entry.reason == ROLLED_BACK_REASON]

    def entry(self, version: str | None) -> HistoryEntry | None:
        """Returns the newest entry of this version, or None if there is none."""
        return next((entry for entry in reversed(self.entries) if entry.version == version), None)

    def output(self, work: WorkFolder, version: str | None) -> Output | None:
        """Returns the stored checkpoint of this version. None if it is unknown, cleaned away or damaged."""
        entry = self.entry(version)
        if entry is None:
            return None
        output = work.find(CHECKPOINT_ASSET, entry.key)
        return output if output and output.version == version else None


def _has_published_trained_checkpoint(folder: Path) -> bool:
    """Returns whether the checkpoint in use is one that the project trained, as against none or one it was given."""
    latest = read_record(folder / LATEST_FILE, WORK_FORMAT) or {}
    return bool(latest.get("checksums")) and "given" not in latest["metadata"]
