"""The rule by which a candidate replaces the checkpoint in use, or is held back.

Both are judged on today's labels, whatever has changed. The candidate is held back if it is clearly worse. Small
projects can seldom show that, so after a sign of an accident it has to be clearly better instead. There are two such
signs: labels are missing, or a head that worked has become no better than chance. Answers that were taken back in the
app are meant, and so are neither. Between two models that order images in opposite ways, any lead decides.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from curation_pipeline.core.errors import EncoderError
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.training.promotion.label_counts import LabelChanges, Shortfall

if TYPE_CHECKING:
    from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair, Contest

Skill = Mapping[str, Any]  # as `evaluation.skill.skill_of` gives it


class Outcome(Enum):
    # The candidate is used.
    FIRST = auto()
    NOT_WORSE = auto()
    OTHER_CLASSES = auto()  # the two cannot be compared
    OTHER_PATCHES = auto()  # the checkpoint in use has heat maps that do not fit the new encoder, so it cannot stay
    ENCODER_GONE = auto()  # the checkpoint in use cannot be run
    # It is held back.
    WORSE = auto()
    REVERSED = auto()  # it orders images the opposite way, and is behind on validation
    SUSPECT = auto()  # there is a sign of an accident, and it is not clearly better
    PINNED = auto()
    ROLLED_BACK = auto()
    LIKE_ROLLED_BACK = auto()  # it has learned nothing that a rolled-back checkpoint had not


_HELD_BACK = {
    Outcome.WORSE,
    Outcome.REVERSED,
    Outcome.SUSPECT,
    Outcome.PINNED,
    Outcome.ROLLED_BACK,
    Outcome.LIKE_ROLLED_BACK,
}


class LostSkill(NamedTuple):
    """A head that was clearly better than chance. A skill is None where the labels are too few to measure it."""

    aspect: str
    in_use: Skill | None
    candidate: Skill | None


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    contests: Sequence["Contest"] = ()
    shortfalls: Sequence[Shortfall] = ()
    lost_skills: Sequence[LostSkill] = ()
    detail: str = ""  # the encoder's error, or the version that was rolled back
    reversed_aspects: Sequence[str] = ()

    @property
    def promotes(self) -> bool:
        return self.outcome not in _HELD_BACK


def judge(validation: "CheckpointPair", changes: LabelChanges) -> Decision:
    """Applies the rule to the two checkpoints of the `validation`."""
    try:
        contests = list(validation.contests())
    except EncoderError as error:
        if not validation.encoders_differ:
            raise
        return Decision(Outcome.ENCODER_GONE, detail=str(error))
    if not validation.can_keep():
        return Decision(Outcome.OTHER_PATCHES, contests)
    if any(contest.sign < 0 for contest in contests):
        return Decision(Outcome.WORSE, contests)

    lost_skills = [
        lost
        for lost in find_lost_skills(validation.in_use, validation.candidate)
        if lost.aspect not in changes.taken_back_aspects
    ]
    suspect_aspects = {sign.aspect for sign in changes.shortfalls} | {sign.aspect for sign in lost_skills}
    contests += validation.wins_on_all_rows(suspect_aspects)
    suspect_aspects -= {contest.aspect for contest in contests if contest.sign > 0 and not contest.of_encoders}
    if suspect_aspects:
        return Decision(
            Outcome.SUSPECT,
            contests,
            [shortfall for shortfall in changes.shortfalls if shortfall.aspect in suspect_aspects],
            [lost for lost in lost_skills if lost.aspect in suspect_aspects],
        )

    reversed_aspects = [aspect for aspect in validation.reversed_aspects() if aspect not in changes.taken_back_aspects]
    behind = [
        contest
        for contest in contests
        if contest.aspect in reversed_aspects and not contest.of_encoders and contest.lead < 0
    ]
    if behind:
        return Decision(Outcome.REVERSED, behind, reversed_aspects=reversed_aspects)
    if not contests and validation.has_other_classes():
        return Decision(Outcome.OTHER_CLASSES)
    return Decision(Outcome.NOT_WORSE, contests, reversed_aspects=reversed_aspects)


def find_lost_skills(in_use: Output, candidate: Output) -> Iterator[LostSkill]:
    """Yields the heads that were clearly better than chance and now are not.

    One that has only slipped across that line still works: it keeps half of its lead, on half as many rows or more.
    """
    for name, summary in candidate.metadata["heads"].items():
        earlier = in_use.metadata["heads"].get(name)
        skill = summary.get("skill")
        if earlier is None or summary.get("derived") or (skill and skill["beats_chance"]):
            continue
        chance = skill["chance"] if skill else 0.0
        lead = skill["value"] - chance if skill else 0.0
        earlier_lead = _shown_lead(earlier, chance)
        if earlier_lead <= 0:
            continue
        aspect = name.rpartition("/")[0]
        if lead < earlier_lead / 2:
            yield LostSkill(aspect, earlier.get("skill"), skill)
        elif summary["rows"] < earlier["rows"] / 2:  # a handful of rows can give any figure by luck
            yield LostSkill(aspect, earlier.get("skill"), None)


def _shown_lead(head: Mapping[str, Any], chance: float) -> float:
    """Returns a head's lead over chance when it was trained, or 0 if that was not clear."""
    if "skill" not in head:  # a checkpoint of format 1 has only its validation figures
        return max(head.get("validation", {}).values(), default=chance) - chance
    skill = head["skill"]
    return skill["value"] - skill["chance"] if skill and skill["beats_chance"] else 0.0
