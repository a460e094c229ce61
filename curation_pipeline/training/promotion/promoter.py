"""Carrying out promotion for one run: asking for a decision, recording it, and returning the checkpoint to use.

A newly trained checkpoint is a *candidate*. It is *promoted*, and so put in use, or else *held back*. The user may
*pin* a checkpoint, which then stays in use. The *history* has an *entry* for each decision on a candidate. An `Output`
is a stored checkpoint, with its version and metadata. The rules are all in `decision`, and the words all in
`sentences`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.history import History, HistoryEntry, LabelCounts, utc_timestamp
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import ConfigError, StoreError
from curation_pipeline.training.promotion import sentences
from curation_pipeline.training.promotion.decision import (
    Decision,
    Outcome,
    decide,
    entry_in_use,
    is_already_decided,
    stays_without_candidate,
)
from curation_pipeline.training.promotion.label_counts import LabelChanges, count_labels_from_lineage, label_changes

if TYPE_CHECKING:  # a run with nothing to do imports this file, and must not import torch
    from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair

_SETTINGS_THAT_GIVE_LABELS_MEANING = {"ratio", "loss", "scale", "lower_is_better", "scores"}
# How stored histories spell two settings that the project file leaves unset.
_STORED_UNSET_LEARNING_RATE = 2e-5
_STORED_UNSET_HEAD = "auto"


def training_basis(
    config: ProjectConfig, candidate: Output, selection: Any, encoder: EncoderInfo | None, *, prompts: bool
) -> dict[str, str]:
    """Returns hashes of all that a checkpoint depends on beside its labels: its encoder, aspects and settings.

    The keys are "encoder", "aspects" (what is judged, such as quality) and "training settings". Histories store the
    hashes, to be compared with those of later runs, so they must never change for the same project.

    Args:
        config: The project's settings.
        candidate: The checkpoint.
        selection: The settings that choose a subset of the judgements, if training may have used one, and otherwise
            None.
        encoder: The encoder that the images were embedded with.
        prompts: Whether prompts were embedded too.
    """
    train = config.train.model_dump()
    train["finetune"]["learning_rate"] = train["finetune"]["learning_rate"] or _STORED_UNSET_LEARNING_RATE
    if "head" not in config.train.model_fields_set:
        train["head"] = _STORED_UNSET_HEAD
    label_meanings = {
        json_digest(entry.model_dump(include=_SETTINGS_THAT_GIVE_LABELS_MEANING, exclude_defaults=True))
        for entry in config.feedback
    }
    other_settings = {name: getattr(config, name) for name in ("flip", "prompts", "start_from", "seed")}
    other_settings["split"] = config.split.model_dump()
    return {
        "encoder": _encoder_version(encoder),
        "aspects": json_digest(sorted(candidate.metadata["heads"]))[:16],
        "training settings": json_digest([train, selection], sorted(label_meanings), other_settings, prompts)[:16],
    }


@dataclass(frozen=True)
class Promoter:
    """Chooses the checkpoint to use after one run's training.

    Attributes:
        config: The project's settings.
        work: Its work folder, which holds the checkpoints.
        history: Every checkpoint that it has trained, and which is in use. It is changed and saved here.
        labels: How many labels each source has today.
        data: A hash of today's table `judgements`.
        feedback: A hash of the files and settings that the table was read from.
    """

    config: ProjectConfig
    work: WorkFolder
    history: History
    labels: LabelCounts
    data: str
    feedback: str

    def with_candidate(
        self, candidate: Output, basis: dict[str, str], pair_with: Callable[[Output], "CheckpointPair"]
    ) -> Output:
        """Returns the candidate if it is promoted, or else the checkpoint in use, with the decision in its metadata.

        Args:
            candidate: The checkpoint that this run trained, or found already trained.
            basis: Its hashes from `training_basis`.
            pair_with: Given a checkpoint, returns the object that measures it against the candidate on today's labels.

        Raises:
            StoreError: The files of the checkpoint in use are gone.
            ConfigError: The pinned checkpoint cannot work with the project's encoder.
        """
        history = self.history
        in_use = history.output(self.work, history.current)
        if in_use is None or not is_already_decided(history, candidate.version, self.data, self.labels):
            entry = self._new_entry(candidate, basis)
            decision = decide(history, entry, in_use, pair_with, self._label_changes_since)
            self._record(decision, entry, in_use, candidate)
        chosen = candidate if in_use is None or history.current == candidate.version else in_use
        work_done = {name: candidate.metadata[name] for name in ("computed", "reused")}
        return replace(chosen, metadata=chosen.metadata | work_done | history.promotion_metadata())

    def without_candidate(self, empty_output: Output, encoder: EncoderInfo | None) -> Output:
        """For a run with nothing to train on, returns the checkpoint in use if that stays, or else `empty_output`.

        It stays if it is pinned, or if it can still run and its labels were not withdrawn on purpose.

        Args:
            empty_output: What training gave. Its note says why that is nothing.
            encoder: The encoder that the images were embedded with, or None if none was.

        Raises:
            StoreError: The files of the checkpoint in use are gone.
        """
        history = self.history
        in_use = history.output(self.work, history.current)
        if in_use is None:
            if history.current:
                raise StoreError(sentences.lost_checkpoint_message(history.current))
            return empty_output
        changes = self._label_changes_since(in_use)
        stays = stays_without_candidate(
            history,
            in_use,
            changes,
            lists_feedback=bool(self.config.feedback),
            encoder_version=_encoder_version(encoder),
        )
        if not stays:
            return empty_output
        reason = sentences.missing_labels(changes.shortfalls) or empty_output.metadata["note"]
        promotion = {"computed": 0, "candidate": "", "promoted": False, "promotion": reason, "pinned": history.pinned}
        return replace(in_use, metadata=in_use.metadata | promotion)

    def _new_entry(self, candidate: Output, basis: dict[str, str]) -> HistoryEntry:
        """Returns the candidate's entry for the history, still without a decision."""
        return HistoryEntry(
            version=candidate.version,
            key=candidate.key,
            trained=utc_timestamp(),
            basis=basis,
            promoted=False,
            reason="",
            data="" if self.history.pinned else self.data,  # if it is empty, the next run decides again
            feedback=self.feedback,
            labels=self.labels,
            encoder=candidate.metadata["encoder"],
            figures=candidate.metadata.get("figures", []),
        )

    def _record(self, decision: Decision, entry: HistoryEntry, in_use: Output | None, candidate: Output) -> None:
        """Writes the decision into the candidate's entry, makes a promoted one current, and saves the history.

        It raises ConfigError, before saving, if the pinned checkpoint cannot stay. It raises StoreError, after saving,
        if the files of the checkpoint in use are gone.
        """
        history = self.history
        if decision.outcome is Outcome.PINNED_CANNOT_STAY:
            raise ConfigError(sentences.unusable_pin_message(history.current))

        entry.promoted = decision.promotes
        if decision.outcome is Outcome.ALREADY_IN_USE:
            earlier = entry_in_use(history)
            entry.reason = earlier.reason
            entry.change = earlier.change
            entry.replaced = earlier.replaced
        else:
            entry.reason = sentences.reason_for(decision, in_use, candidate)
            if decision.promotes:
                entry.change = sentences.change_made(entry.reason, in_use, candidate, is_first_ever=not history.entries)
                entry.replaced = history.current or ""
                history.current = candidate.version

        if decision.outcome is Outcome.IN_USE_IS_LOST:
            entry.data = ""
            history.record(entry, self.work)  # before the error, so that the user can pin the candidate
            raise StoreError(sentences.lost_checkpoint_message(history.current, candidate))
        history.record(entry, self.work)

    def _label_changes_since(self, in_use: Output) -> LabelChanges:
        """Returns which of the labels that the checkpoint in use was trained with are missing today, or withdrawn."""
        entry = entry_in_use(self.history)
        if entry.labels is None:  # a history of format 1 has no counts
            entry.labels = count_labels_from_lineage(in_use.folder, self.config)
        return label_changes(entry.labels, self.labels)


def _encoder_version(encoder: EncoderInfo | None) -> str:
    """Returns a short hash of the encoder's identity, or an empty text without an encoder."""
    return json_digest(*encoder.identity)[:16] if encoder else ""
