"""Choosing the checkpoint to use after training, and keeping the history of those choices.

`decision` has the rule that sets two checkpoints against each other, and `decision_wording` the sentences.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError, StoreError
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.history import History, HistoryEntry, LabelCounts, utc_timestamp
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.training.promotion.decision import Decision, Outcome, judge
from curation_pipeline.training.promotion.label_counts import LabelChanges, count_labels_from_lineage, label_changes
from curation_pipeline.training.promotion.sentences import change_made, missing_labels, reason_for

if TYPE_CHECKING:
    from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair

_STORED_DEFAULT_RATE = 2e-5  # how stored histories spell an unset rate of fine-tuning


def training_basis(
    config: ProjectConfig, candidate: Output, selection: Any, encoder: EncoderInfo | None, *, prompts: bool
) -> dict[str, str]:
    """Returns a version of all that a checkpoint depends on beside its labels. It is stored, so it must not change."""
    meaning = {"ratio", "loss", "scale", "lower_is_better", "scores"}
    entries = {json_digest(entry.model_dump(include=meaning, exclude_defaults=True)) for entry in config.feedback}
    others = {name: getattr(config, name) for name in ("flip", "prompts", "start_from", "seed")}
    others["split"] = config.split.model_dump()
    train = config.train.model_dump()
    train["finetune"]["learning_rate"] = train["finetune"]["learning_rate"] or _STORED_DEFAULT_RATE
    if "head" not in config.train.model_fields_set:
        train["head"] = "auto"  # how stored histories spell an unset head
    return {
        "encoder": _encoder_version(encoder),
        "aspects": json_digest(sorted(candidate.metadata["heads"]))[:16],
        "training settings": json_digest([train, selection], sorted(entries), others, prompts)[:16],
    }


@dataclass(frozen=True)
class Promoter:
    """The choice of one run. Its methods return the checkpoint to use, with the decision in its metadata."""

    config: ProjectConfig
    work: WorkFolder
    history: History
    labels: LabelCounts  # today's
    data: str  # a version of today's `judgements` table
    feedback: str  # a version of the files and settings that it was read from

    def without_candidate(self, nothing: Output, encoder: EncoderInfo | None) -> Output:
        """With nothing to train on, the checkpoint in use stays, unless its labels were withdrawn on purpose."""
        in_use = self.history.output(self.work, self.history.current)
        if in_use is None:
            self._refuse_lost_checkpoint("Restore it, or choose another with 'curation pin VERSION'.")
            return nothing
        changes = self._label_changes(in_use)
        heads = [name.rpartition("/") for name in in_use.metadata["heads"]]
        is_taken_back = all(aspect in changes.taken_back_aspects for aspect, _, _ in heads)
        is_withdrawn = not changes.shortfalls and (is_taken_back or not self.config.feedback)
        has_same_encoder = self._entry_in_use.basis["encoder"] == _encoder_version(encoder)
        has_masks = any(head == REGIONS for _, _, head in heads)
        can_stay = encoder is not None and (has_same_encoder or not has_masks)
        if not self.history.pinned and (is_withdrawn or not can_stay):
            return nothing
        reason = missing_labels(changes.shortfalls) or nothing.metadata["note"]
        choice = {"candidate": "", "promoted": False, "promotion": reason, "pinned": self.history.pinned}
        return replace(in_use, metadata=in_use.metadata | {"computed": 0} | choice)

    def with_candidate(
        self, candidate: Output, basis: dict[str, str], validation: Callable[[Output], "CheckpointPair"]
    ) -> Output:
        """`validation` sets a checkpoint against the candidate. A decision holds for as long as the labels stay."""
        history = self.history
        in_use = history.output(self.work, history.current)
        newest = history.entries[-1] if history.entries else None
        case = (candidate.version, self.data, self.labels)
        is_decided = newest and (newest.version, newest.data, newest.labels) == case
        if in_use is None or not is_decided:
            self._decide_and_record(in_use, candidate, basis, validation)
        used = candidate if in_use is None or history.current == candidate.version else in_use
        work_done = {name: candidate.metadata[name] for name in ("computed", "reused")}
        return replace(used, metadata=used.metadata | work_done | history.promotion_metadata())

    def _decide_and_record(
        self,
        in_use: Output | None,
        candidate: Output,
        basis: dict[str, str],
        validation: Callable[[Output], "CheckpointPair"],
    ) -> None:
        history = self.history
        entry = HistoryEntry(
            version=candidate.version,
            key=candidate.key,
            trained=utc_timestamp(),
            basis=basis,
            promoted=False,
            reason="",
            data="" if history.pinned else self.data,
            feedback=self.feedback,
            labels=self.labels,
            encoder=candidate.metadata["encoder"],
            figures=candidate.metadata.get("figures", []),
        )
        if history.current == candidate.version:
            entry.promoted = True
            entry.reason = self._entry_in_use.reason
            entry.change = self._entry_in_use.change
            entry.replaced = self._entry_in_use.replaced
        elif in_use is None and history.current and (history.pinned or self._entry_in_use.key != candidate.key):
            # It is recorded first, so that it can be pinned.
            entry.reason = "The checkpoint in use was missing or damaged, so it was not compared."
            entry.data = ""
            history.record(entry, self.work)
            self._refuse_lost_checkpoint(
                f"Restore it. Or use the newest one: 'curation pin {candidate.version}' and then 'curation unpin'."
            )
        else:
            decision = self._decide(in_use, entry, validation)
            entry.promoted = decision.promotes
            entry.reason = reason_for(decision, in_use, candidate)
            if decision.promotes:
                first = "This is the project's first checkpoint." if not history.entries else entry.reason
                entry.change = change_made(entry.reason, in_use, candidate) if in_use else first
                entry.replaced = history.current or ""
                history.current = candidate.version
        history.record(entry, self.work)

    def _decide(
        self, in_use: Output | None, entry: HistoryEntry, validation: Callable[[Output], "CheckpointPair"]
    ) -> Decision:
        """What a person has chosen comes before the rule."""
        if in_use is None:
            return Decision(Outcome.FIRST)
        encoder_changed = self._entry_in_use.basis["encoder"] != entry.basis["encoder"]
        can_stay = not encoder_changed or validation(in_use).can_keep()
        if self.history.pinned and not can_stay:
            raise ConfigError(
                f"The pinned checkpoint {in_use.version} needs another encoder. Run 'curation unpin', "
                "or set 'encoder' back."
            )
        rolled_back = self.history.rolled_back() if can_stay else []
        if any(refused.version == entry.version for refused in rolled_back):
            return Decision(Outcome.ROLLED_BACK)
        if self.history.pinned:
            return Decision(Outcome.PINNED)
        for refused in rolled_back:
            if _adds_nothing(entry, refused):
                return Decision(Outcome.LIKE_ROLLED_BACK, detail=refused.version)
        return judge(validation(in_use), self._label_changes(in_use))

    @property
    def _entry_in_use(self) -> HistoryEntry:
        entry = self.history.entry(self.history.current)
        assert entry is not None, "a history that names a checkpoint in use has its entry"
        return entry

    def _label_changes(self, in_use: Output) -> LabelChanges:
        entry = self._entry_in_use
        if entry.labels is None:
            entry.labels = count_labels_from_lineage(in_use.folder, self.config)
        return label_changes(entry.labels, self.labels)

    def _refuse_lost_checkpoint(self, remedy: str) -> None:
        """Raises StoreError if the history has a checkpoint in use. The caller has not found its files."""
        if self.history.current:
            raise StoreError(f"The checkpoint in use, {self.history.current}, is missing or damaged. {remedy}")


def _adds_nothing(entry: HistoryEntry, earlier: HistoryEntry) -> bool:
    """Whether a checkpoint has an earlier one's settings, and its labels or those of them whose images are there."""
    if entry.basis != earlier.basis:
        return False
    if entry.data == earlier.data:
        return True
    has_fewer_labels = entry.labels and earlier.labels and entry.labels.total < earlier.labels.total
    return bool(entry.feedback == earlier.feedback and has_fewer_labels)


def _encoder_version(encoder: EncoderInfo | None) -> str:
    return json_digest(*encoder.identity)[:16] if encoder else ""
