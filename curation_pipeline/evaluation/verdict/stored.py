"""Storing and loading verdicts, so that every command, page and summary gives the same one. This needs no torch.

A *verdict* grades a model for one *aspect*: what is judged, such as quality. A checkpoint's *lineage*, the record of
its training, holds its verdicts from that time. The stored output of the step `evaluation` holds in its metadata those
on the project's present ("today's") labels, which are preferred.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.evaluation.verdict.grades import CHANCE, UNTESTED
from curation_pipeline.reward.aspects import sentence_for_aspect

_FROM_TRAINING = "When it was trained, the verdict was this."  # stored verdicts are recognised by these very words


class Verdict(NamedTuple):
    """How good a model is for one aspect.

    Attributes:
        grade: "untested", "chance", "weak", "fair" or "good".
        text: A few sentences that give the grade and the figure behind it.
        shortcut: A fact that is not the picture, such as "the folder", if it explains much of the model's success.
    """

    grade: str
    text: str
    shortcut: str | None = None

    @property
    def beats_chance(self) -> bool:
        """Whether the model was shown to be better than guessing."""
        return self.grade not in (UNTESTED, CHANCE)

    @property
    def is_from_training(self) -> bool:
        """Whether it repeats the verdict from training, because today's labels cannot give one."""
        return _FROM_TRAINING in self.text


def encode_verdicts(verdicts: Mapping[str, Verdict]) -> list[dict[str, Any]]:
    """Turns verdicts by aspect into the JSON that a lineage, or the metadata of `evaluation`, has under "verdicts"."""
    return [{"aspect": aspect, **verdict._asdict()} for aspect, verdict in verdicts.items()]


def decode_verdicts(record: Mapping[str, Any]) -> dict[str, Verdict]:
    """Returns by aspect the verdicts in a checkpoint's lineage, or in the metadata of `evaluation`."""
    return {row["aspect"]: Verdict(row["grade"], row["text"], row["shortcut"]) for row in record.get("verdicts", ())}


def load_verdicts(folder: Path) -> dict[str, Verdict]:
    """Returns by aspect the verdicts of the checkpoint in `folder`.

    For the checkpoint that a project last evaluated, they are those of its report. For any other, or for a copy, they
    are those from training, and are called so unless the project's labels are still the same.
    """
    folder = folder.resolve()
    if folder.parent.name != CHECKPOINT_ASSET:
        return current_verdicts(folder, None)
    work = WorkFolder(folder.parent.parent)
    return current_verdicts(folder, work.latest("evaluation"), work.latest("judgements"))


def current_verdicts(folder: Path, evaluation: Output | None, judgements: Output | None = None) -> dict[str, Verdict]:
    """Returns the verdicts of `evaluation` if it measured the checkpoint in `folder`, or else those from training.

    Those are today's too, if the checkpoint was trained on these very `judgements`.
    """
    if evaluation and evaluation.metadata.get("checkpoint") == folder.name:
        return decode_verdicts(evaluation.metadata)
    lineage = read_manifest(folder)["lineage"]
    if judgements and lineage.get("inputs", {}).get("judgements") == judgements.table_version():
        return _verdicts_from_training(lineage)
    return with_training_verdicts({}, lineage)


def with_training_verdicts(
    today: Mapping[str, Verdict], lineage: Mapping[str, Any], *, is_earlier: bool = False
) -> dict[str, Verdict]:
    """Returns today's verdicts, with the one from training added for each aspect that today's labels say nothing of.

    Args:
        today: By aspect, the verdicts on the project's present labels.
        lineage: The checkpoint's record of its training.
        is_earlier: Whether the checkpoint is older than the labels. Few of them can then test it, so its verdict from
            training also stands where today's is "untested".
    """
    verdicts = dict(today)
    for aspect, from_training in _verdicts_from_training(lineage).items():
        quoted = f"{_FROM_TRAINING} {from_training.text} That rests on the labels of that time."
        if aspect not in today:
            verdicts[aspect] = from_training._replace(text=quoted)
        elif is_earlier and today[aspect].grade == UNTESTED and from_training.grade != UNTESTED:
            verdicts[aspect] = from_training._replace(text=f"{today[aspect].text} {quoted}")
    return verdicts


def _verdicts_from_training(lineage: Mapping[str, Any]) -> dict[str, Verdict]:
    """Returns by aspect the verdicts in a lineage.

    A lineage of an earlier release has none. Then each aspect with a head that did not beat chance gets that verdict,
    and the other aspects get none.
    """
    if "verdicts" in lineage:
        return decode_verdicts(lineage)
    summaries = lineage.get("heads", {})
    aspect_of_head = {name: name.rpartition("/")[0] for name in summaries}
    all_aspects = list(aspect_of_head.values())
    verdicts = {}
    for name, aspect in aspect_of_head.items():
        skill = summaries[name].get("skill")
        if skill and not skill["beats_chance"]:
            text = sentence_for_aspect(aspect, all_aspects, "the model is not shown to be better than chance.")
            verdicts[aspect] = Verdict(CHANCE, text)
    return verdicts
