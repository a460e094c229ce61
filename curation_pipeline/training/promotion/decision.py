"""Every rule by which a candidate replaces the checkpoint in use, or is held back.

A *candidate* is a newly trained checkpoint. The user may *pin* a checkpoint, which then stays in use, or *roll back*
the one in use to an earlier one. Such a choice comes first. Otherwise both checkpoints are measured on today's labels,
whatever has changed, and the candidate is held back if it is clearly worse.

Small projects can seldom show that, so after a sign of an accident the candidate has to be clearly better instead.
There are two such signs: labels are missing, or a head that worked has become no better than chance. Between two models
that order images in opposite ways, any lead decides. With no validation rows, as where all labels are from the app, the
candidate is also held back if new labels have ruined what the earlier ones taught. Answers that were taken back,
replaced or moved in the app were meant, and so are classes that have gone: what follows from those is no accident.

An *aspect* is what is judged, such as quality, and a *head* is the small model that predicts it, named as in
"quality/score". A *figure* is a measured metric. The history has an *entry* for each decision on a checkpoint, and an
`Output` is a stored checkpoint, whose metadata has a summary of each head's training.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from curation_pipeline.core.store.history import History, HistoryEntry, LabelCounts
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import EncoderError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.training.promotion.label_counts import LabelChanges, Shortfall

if TYPE_CHECKING:  # a run with nothing to do imports this file, and must not import torch
    from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair, PairedResult
    from curation_pipeline.training.promotion.new_labels import EffectOfNewLabels

# A head's best figure when it was trained: its `metric`, `value` and `chance`, and whether it `beats_chance`.
Skill = Mapping[str, Any]


class Outcome(Enum):
    """What becomes of a candidate, and on which ground."""

    # It is used.
    FIRST = auto()  # there is no checkpoint to compare it with
    ALREADY_IN_USE = auto()  # training gave the very checkpoint that is in use
    NOT_WORSE = auto()
    OTHER_CLASSES = auto()  # the classes were renamed, so the two cannot be compared
    OTHER_PATCHES = auto()  # the checkpoint in use has heat maps that do not fit the new encoder, so it cannot stay
    ENCODER_GONE = auto()  # the encoder of the checkpoint in use cannot be run
    # It is held back.
    WORSE = auto()
    REVERSED = auto()  # it orders images the opposite way, and is behind on validation
    CONTRADICTED = auto()  # new labels have ruined its figure on the earlier ones
    SUSPECT = auto()  # there is a sign of an accident, and it is not clearly better
    PINNED = auto()
    ROLLED_BACK = auto()
    LIKE_ROLLED_BACK = auto()  # it has learned nothing that a rolled-back checkpoint had not
    # The run fails, and the user must choose.
    IN_USE_IS_LOST = auto()  # the files of the checkpoint in use are missing or damaged
    PINNED_CANNOT_STAY = auto()  # the pinned checkpoint has heat maps that do not fit the new encoder


_PROMOTING_OUTCOMES = {
    Outcome.FIRST,
    Outcome.ALREADY_IN_USE,
    Outcome.NOT_WORSE,
    Outcome.OTHER_CLASSES,
    Outcome.OTHER_PATCHES,
    Outcome.ENCODER_GONE,
}


class LostSkill(NamedTuple):
    """An aspect whose head was clearly better than chance in the checkpoint in use, but is not so in the candidate.

    `in_use` and `candidate` are the two heads' skills. One is None where the labels are too few to measure it.
    """

    aspect: str
    in_use: Skill | None
    candidate: Skill | None


@dataclass(frozen=True)
class Decision:
    """An outcome, with the evidence that led to it.

    Attributes:
        outcome: What becomes of the candidate.
        results: The two checkpoints' figures against each other, on each source of feedback.
        shortfalls: Labels that are missing.
        lost_skills: Heads that have stopped working.
        ruined: The figures that new labels have ruined.
        reversed_aspects: The aspects for which the two order images in opposite ways.
        rolled_back_version: The checkpoint that the candidate adds nothing to.
        encoder_error: Why the earlier encoder cannot be run.
    """

    outcome: Outcome
    results: Sequence["PairedResult"] = ()
    shortfalls: Sequence[Shortfall] = ()
    lost_skills: Sequence[LostSkill] = ()
    ruined: Sequence["EffectOfNewLabels"] = ()
    reversed_aspects: Sequence[str] = ()
    rolled_back_version: str = ""
    encoder_error: EncoderError | None = None

    @property
    def promotes(self) -> bool:
        """Whether the candidate is to be used."""
        return self.outcome in _PROMOTING_OUTCOMES


def is_already_decided(history: History, candidate_version: str, data_version: str, labels: LabelCounts) -> bool:
    """Whether the history's last decision was on this candidate and today's labels, and so still holds.

    `data_version` is a hash of today's table `judgements`, and `labels` counts them by source.
    """
    if not history.entries:
        return False
    last = history.entries[-1]
    return last.version == candidate_version and last.data == data_version and last.labels == labels


def decide(
    history: History,
    candidate: HistoryEntry,
    in_use: Output | None,
    pair_with: Callable[[Output], "CheckpointPair"],
    label_changes_since: Callable[[Output], LabelChanges],
) -> Decision:
    """Decides what becomes of a candidate.

    Args:
        history: The earlier checkpoints, and the user's pin and rollbacks. It is not changed.
        candidate: The new checkpoint's entry, which is not yet in the history.
        in_use: The checkpoint in use. None if there is none, or if its files are gone.
        pair_with: Given a checkpoint, returns the object that measures it against the candidate. Measuring loads both,
            so it is done only where needed.
        label_changes_since: Says what has become of the labels that a checkpoint was trained with.
    """
    if history.current == candidate.version:
        return Decision(Outcome.ALREADY_IN_USE)
    if in_use is None:
        return Decision(Outcome.IN_USE_IS_LOST if _loses_a_checkpoint(history, candidate) else Outcome.FIRST)

    has_same_encoder = entry_in_use(history).basis["encoder"] == candidate.basis["encoder"]
    in_use_can_stay = has_same_encoder or pair_with(in_use).in_use_can_stay()
    if not in_use_can_stay and history.pinned:
        return Decision(Outcome.PINNED_CANNOT_STAY)
    if in_use_can_stay and (users_choice := _decide_by_users_choice(history, candidate)):
        return users_choice
    return decide_by_figures(pair_with(in_use), label_changes_since(in_use))


def decide_by_figures(pair: "CheckpointPair", changes: LabelChanges) -> Decision:
    """Decides between the two checkpoints of a pair by how they do on today's labels.

    `changes` says which of the labels that the one in use was trained with are missing, or were taken back. A result's
    `sign` is 1 where the candidate is clearly ahead, -1 where it is clearly behind, and otherwise 0.
    """
    try:
        results = list(pair.results())
    except EncoderError as error:
        if not pair.encoders_differ:
            raise
        return Decision(Outcome.ENCODER_GONE, encoder_error=error)
    if not pair.in_use_can_stay():
        return Decision(Outcome.OTHER_PATCHES, results)
    if any(result.sign < 0 for result in results):
        return Decision(Outcome.WORSE, results)

    deliberate_aspects = changes.deliberate_aspects | pair.aspects_with_classes_gone()
    effects = [effect for effect in pair.effects_of_new_labels() if effect.aspect not in deliberate_aspects]
    if ruined := [effect for effect in effects if effect.is_ruinous]:
        return Decision(Outcome.CONTRADICTED, ruined=ruined)

    # If new labels agree with a model that still works on the earlier ones, a lower figure is only less luck.
    aspects_at_odds = {effect.aspect for effect in effects if effect.are_at_odds}
    agreeing_aspects = {effect.aspect for effect in effects} - aspects_at_odds
    explained_aspects = deliberate_aspects | agreeing_aspects

    # After a sign of an accident in an aspect, only a clear win there will do.
    lost_skills = [
        lost for lost in find_lost_skills(pair.in_use, pair.candidate) if lost.aspect not in explained_aspects
    ]
    suspect_aspects = {shortfall.aspect for shortfall in changes.shortfalls} | {lost.aspect for lost in lost_skills}
    results += pair.wins_on_all_rows(suspect_aspects)
    between_checkpoints = [result for result in results if not result.compares_encoders]
    suspect_aspects -= {result.aspect for result in between_checkpoints if result.sign > 0}
    if suspect_aspects:
        return Decision(
            Outcome.SUSPECT,
            results,
            shortfalls=[shortfall for shortfall in changes.shortfalls if shortfall.aspect in suspect_aspects],
            lost_skills=[lost for lost in lost_skills if lost.aspect in suspect_aspects],
        )

    # Of two models that order images in opposite ways, one is wrong, so even an unclear lead decides.
    reversed_aspects = [aspect for aspect in pair.reversed_aspects() if aspect not in deliberate_aspects]
    behind = [result for result in between_checkpoints if result.aspect in reversed_aspects and result.lead < 0]
    if behind:
        return Decision(Outcome.REVERSED, behind, reversed_aspects=reversed_aspects)
    if not results and pair.has_other_classes():
        return Decision(Outcome.OTHER_CLASSES)
    return Decision(Outcome.NOT_WORSE, results, reversed_aspects=reversed_aspects)


def stays_without_candidate(
    history: History, in_use: Output, changes: LabelChanges, *, lists_feedback: bool, encoder_version: str
) -> bool:
    """Whether the checkpoint in use stays when a run has nothing to train on.

    It does, unless its labels were withdrawn on purpose or it cannot run any more. A pinned one always stays.

    Args:
        history: Says whether it is pinned, and which encoder it has.
        in_use: The checkpoint in use.
        changes: What has become of its labels.
        lists_feedback: Whether the project still has any source of feedback.
        encoder_version: A hash of the project's encoder, or empty if no image is embedded.
    """
    if history.pinned:
        return True
    head_names = [name.rpartition("/") for name in in_use.metadata["heads"]]
    all_were_taken_back = all(aspect in changes.taken_back_aspects for aspect, _, _ in head_names)
    was_withdrawn = not changes.shortfalls and (all_were_taken_back or not lists_feedback)
    if was_withdrawn or not encoder_version:
        return False
    has_heat_maps = any(head == REGIONS for _, _, head in head_names)
    return not has_heat_maps or entry_in_use(history).basis["encoder"] == encoder_version


def find_lost_skills(in_use: Output, candidate: Output) -> Iterator[LostSkill]:
    """Yields the heads that clearly beat chance in the checkpoint in use, but do not in the candidate.

    A head is left out if it keeps at least half of its lead over chance, and learned from at least half as many
    judgements. It has then only slipped across the line, and still works.
    """
    for name, summary in candidate.metadata["heads"].items():
        earlier = in_use.metadata["heads"].get(name)
        skill = summary.get("skill")
        if earlier is None or summary.get("derived") or (skill and skill["beats_chance"]):
            continue
        chance = skill["chance"] if skill else 0.0
        lead = skill["value"] - chance if skill else 0.0
        earlier_lead = _clear_lead_over_chance(earlier, chance)
        if earlier_lead <= 0:
            continue
        aspect = name.rpartition("/")[0]
        if lead < earlier_lead / 2:
            yield LostSkill(aspect, earlier.get("skill"), skill)
        elif summary["rows"] < earlier["rows"] / 2:  # a handful of rows can give any figure by luck
            yield LostSkill(aspect, earlier.get("skill"), None)


def entry_in_use(history: History) -> HistoryEntry:
    """Returns the entry of the checkpoint in use, of a history that has one."""
    entry = history.entry(history.current)
    assert entry is not None, "a history that names a checkpoint in use has its entry"
    return entry


def _loses_a_checkpoint(history: History, candidate: HistoryEntry) -> bool:
    """Whether taking the candidate would replace a checkpoint in use whose files are gone, without the user's word.

    It would not if there never was one, or if the candidate was trained from the very same inputs and none is pinned.
    """
    if not history.current:
        return False
    return history.pinned or entry_in_use(history).key != candidate.key


def _decide_by_users_choice(history: History, candidate: HistoryEntry) -> Decision | None:
    """Holds the candidate back if another is pinned, or if it was rolled back or adds nothing to one that was.

    It returns None if the user has made no such choice.
    """
    rolled_back = history.rolled_back()
    if any(refused.version == candidate.version for refused in rolled_back):
        return Decision(Outcome.ROLLED_BACK)
    if history.pinned:
        return Decision(Outcome.PINNED)
    for refused in rolled_back:
        if _adds_nothing(candidate, refused):
            return Decision(Outcome.LIKE_ROLLED_BACK, rolled_back_version=refused.version)
    return None


def _adds_nothing(candidate: HistoryEntry, earlier: HistoryEntry) -> bool:
    """Whether a candidate has an earlier checkpoint's settings, and no label that the earlier one lacked.

    It has none if its labels are the same, or are fewer and from the same files, as when images have left.
    """
    if candidate.basis != earlier.basis:
        return False
    if candidate.data == earlier.data:
        return True
    has_fewer_labels = candidate.labels and earlier.labels and candidate.labels.total < earlier.labels.total
    return bool(candidate.feedback == earlier.feedback and has_fewer_labels)


def _clear_lead_over_chance(summary: Mapping[str, Any], chance: float) -> float:
    """Returns a head's lead over chance from the `summary` of its training, or 0 if the lead was not clear.

    The argument `chance` is the metric's value for a guess. It is used only if the summary records no skill.
    """
    if "skill" not in summary:  # a checkpoint of format 1 has only its validation figures
        return max(summary.get("validation", {}).values(), default=chance) - chance
    skill = summary["skill"]
    if skill and skill["beats_chance"]:
        return skill["value"] - skill["chance"]
    return 0.0
