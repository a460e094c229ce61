"""How good a checkpoint is, as every command, page and summary says it. Reading that needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.reward.aspects import sentence_for_aspect

UNTESTED, CHANCE, WEAK, FAIR, GOOD = GRADES = ("untested", "chance", "weak", "fair", "good")  # the worst first
_FAIR_FROM, _GOOD_FROM = 0.4, 0.6  # of the way from chance to perfect, so 70 and 80 of 100 pairs
_GOOD_ACCURACY = 0.8
_MOST_BENEFIT_OF_DOUBT = 0.3  # of that way, above the lower end of the interval
_FROM_TRAINING = "When it was trained, the verdict was this."


class Verdict(NamedTuple):
    """Of one aspect. `shortcut` names a fact that is not the picture, if that explains much of the model's figure."""

    grade: str
    text: str
    shortcut: str | None = None

    @property
    def beats_chance(self) -> bool:
        return self.grade not in (UNTESTED, CHANCE)

    @property
    def is_from_training(self) -> bool:
        """Whether it recalls the verdict from training, because today's labels cannot give one."""
        return _FROM_TRAINING in self.text


def grade_of(value: float, low: float, chance: float) -> str:
    """Grades a figure that is at most 1 and clearly above chance. `low` is the lower end of its interval."""
    room = max(1 - chance, 1e-9)
    # Rounded as it is shown, so that one figure never comes with two grades.
    reached = (round(value, 2) - chance) / room
    reached = round(min(reached, (low - chance) / room + _MOST_BENEFIT_OF_DOUBT), 6)
    if reached >= _GOOD_FROM:
        return GOOD
    return FAIR if reached >= _FAIR_FROM else WEAK


def grade_of_accuracy(value: float, low: float, chance: float) -> str:
    """Like `grade_of`. Among many classes, a model can be far above chance and still wrong too often to be good."""
    grade = grade_of(value, low, chance)
    return FAIR if grade == GOOD and round(value, 2) < _GOOD_ACCURACY else grade


def encode_verdicts(verdicts: Mapping[str, Verdict]) -> list[dict[str, Any]]:
    """Returns them as a checkpoint's lineage and the metadata of `evaluation` hold them."""
    return [{"aspect": aspect, **verdict._asdict()} for aspect, verdict in verdicts.items()]


def decode_verdicts(record: Mapping[str, Any]) -> dict[str, Verdict]:
    """Returns by aspect those in a lineage, or in the metadata of `evaluation`."""
    return {row["aspect"]: Verdict(row["grade"], row["text"], row["shortcut"]) for row in record.get("verdicts", ())}


def load_verdicts(folder: Path) -> dict[str, Verdict]:
    """Returns a checkpoint's verdict for each aspect. In a project's work folder, that is the report's."""
    folder = folder.resolve()
    evaluation = (
        WorkFolder(folder.parent.parent).latest("evaluation") if folder.parent.name == CHECKPOINT_ASSET else None
    )
    return current_verdicts(folder, evaluation)


def current_verdicts(folder: Path, evaluation: Output | None) -> dict[str, Verdict]:
    """Returns the verdicts on today's labels if `evaluation` is of this checkpoint, or else those from training."""
    if evaluation and evaluation.metadata.get("checkpoint") == folder.name:
        return decode_verdicts(evaluation.metadata)
    return with_training_verdicts({}, read_manifest(folder)["lineage"])


def with_training_verdicts(
    today: Mapping[str, Verdict], lineage: Mapping[str, Any], *, is_earlier: bool = False
) -> dict[str, Verdict]:
    """Adds the lineage's verdict for each aspect that today's labels say nothing of.

    A checkpoint that `is_earlier` than the project's labels can be tested on few of them. Where those are too few, its
    verdict from training stands as well.
    """
    verdicts = dict(today)
    for aspect, then in _from_training(lineage).items():
        recalled = f"{_FROM_TRAINING} {then.text} That rests on the labels of that time."
        if aspect not in today:
            verdicts[aspect] = then._replace(text=recalled)
        elif is_earlier and today[aspect].grade == UNTESTED and then.grade != UNTESTED:
            verdicts[aspect] = then._replace(text=f"{today[aspect].text} {recalled}")
    return verdicts


def _from_training(lineage: Mapping[str, Any]) -> dict[str, Verdict]:
    """A checkpoint that was stored without verdicts knows only whether each head beat chance."""
    if "verdicts" in lineage:
        return decode_verdicts(lineage)
    heads = lineage.get("heads", {})
    failed = [name for name, head in heads.items() if head.get("skill") and not head["skill"]["beats_chance"]]
    aspects = [name.rpartition("/")[0] for name in failed]
    every_aspect = [name.rpartition("/")[0] for name in heads]
    text = "the model is not shown to be better than chance."
    return {name: Verdict(CHANCE, sentence_for_aspect(name, every_aspect, text)) for name in aspects}
