"""Whether the folders that images are sorted into are their labels."""

import os
import posixpath
import re
from collections.abc import Sequence

from curation_pipeline.feedback.splits.names import splits_from_folder_names
from curation_pipeline.starter.columns import Entry
from curation_pipeline.starter.ratings import listed
from curation_pipeline.starter.vocabulary import WORSE_AND_BETTER

# Dates, a camera's folders, and a trainer's repeats as in 10_fox.
_NO_CLASS = re.compile(r"(19|20)\d\d($|[\W_]|\d{4}).*|\d{3}[A-Z_]{5}|\d+_.+")


def folder_feedback(pictures: Sequence[str], *, guess: bool) -> tuple[list[Entry], list[str]]:
    """Entries and notes. Without `guess`, folders are labels only if their names or split folders say so."""
    paths = _folders(pictures)
    splits = splits_from_folder_names({part for path in paths for part in path})
    own = ([part for part in path if part not in splits] for path in paths)
    classes = sorted({parts[-1] for parts in own if parts})
    if len(classes) < 2:
        above = sorted({part for path in paths for part in path if part not in splits} - {*classes})
        why = f"The folders {listed(above)} are not taken for classes: a class is the folder that an image is right in."
        return [], [why] * (len(above) > 1)
    spelled = {name.casefold(): name for name in classes}
    for worse, better in WORSE_AND_BETTER:
        if {worse, better} == set(spelled):
            scores = {spelled[worse]: 0, spelled[better]: 1}
            note = f"Images in the folder {spelled[better]!r} are taken to be better than those in {spelled[worse]!r}."
            return [{"format": "folders", "scores": scores}], [note]
    if splits or (guess and not any(map(_NO_CLASS.fullmatch, classes))):
        return [{"format": "folders"}], [
            f"The folders {listed(classes)} are taken for classes. If they mean worse and better, give each a number "
            "under 'scores'; if they are no labels, remove that entry."
        ]
    return [], [f"If the folders {listed(classes)} are labels, add '{{format: folders}}' under 'feedback'."]


def _folders(pictures: Sequence[str]) -> set[tuple[str, ...]]:
    """Below the deepest one that holds them all."""
    names = [name.lstrip("/") for name in pictures]  # a tar may hold absolute names
    top = os.path.commonpath([posixpath.dirname(name) for name in names]) if names else ""
    return {tuple(name[len(top) :].strip("/").split("/")[:-1]) for name in names}
