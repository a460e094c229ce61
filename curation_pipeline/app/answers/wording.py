"""Answers and flags in words, for the history and the list of answers."""

from collections.abc import Collection, Mapping

from curation_pipeline.app.answers.lines import Line
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.picks import PICK, REJECT

_VERB_OF_FLAG = {PICK: "picked", REJECT: "rejected", None: "unflagged"}


def describe_answer(way: str, line: Line) -> str:
    """Returns what the answer on a line says, as in "3 ★ for beach.jpg". `way` is how it was given."""
    assert line.answer is not None
    label = line.answer.label
    paths = line.record.get("paths")
    if isinstance(paths, list) and len(paths) == len(line.answer.images):
        names = [_file_name(str(path)) for path in paths]
    else:
        names = ["a picture"] * len(line.answer.images)
    if way == "stars":
        return f"{label.text} ★ for {names[0]}"
    if way == "likes":
        return f"{'Liked' if label.text == '1' else 'Disliked'} {names[0]}"
    if way == "classes":
        return f"Class {label.text} for {names[0]}"
    shares = list(label.target)
    if max(shares) == min(shares):
        return f"A tie between {' and '.join(names)}"
    winner = names.pop(shares.index(max(shares)))
    return f"Preferred {winner} to {names[0] if len(names) == 1 else counted(len(names), 'other')}"


def describe_flags(flags: Mapping[str, str | None], paths: Mapping[str, str]) -> str:
    """Returns what setting these flags does, as in "Picked a.jpg and rejected 3 pictures". Both go by image id."""
    parts = []
    for flag, verb in _VERB_OF_FLAG.items():
        if images := [image for image in flags if flags[image] == flag]:
            parts.append(f"{verb} {name_images(images, paths)}")
    text = " and ".join(parts)
    return text[:1].upper() + text[1:]


def name_images(image_ids: Collection[str], paths: Mapping[str, str]) -> str:
    """Returns the file name of a single image, and otherwise their number. `paths` goes by image id."""
    first = next(iter(image_ids))
    if len(image_ids) == 1 and first in paths:
        return _file_name(paths[first])
    return counted(len(image_ids), "picture")


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
