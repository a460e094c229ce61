"""Guessing whether the folders that images are sorted into are their labels."""

import os
import posixpath
import re
from collections.abc import Sequence

from curation_pipeline.feedback.splits.names import splits_from_folder_names
from curation_pipeline.starter.columns.vocabulary import WORSE_AND_BETTER_FOLDERS
from curation_pipeline.starter.entries import FeedbackGuess, quote_names

# Dates, a camera's folders, and a trainer's repeats as in 10_fox.
_NAME_OF_NO_CLASS = re.compile(r"(19|20)\d\d($|[\W_]|\d{4}).*|\d{3}[A-Z_]{5}|\d+_.+")


def guess_folder_labels(images: Sequence[str], *, guess_classes: bool) -> FeedbackGuess:
    """Returns an entry of the format `folders` if the images' folders seem to be labels, with a note on the guess.

    An entry is an item for `feedback` in the project file. `images` are the image files' relative paths. If their
    folders give nothing to choose between, there is neither an entry nor a note.

    The folders are labels if they have such names as "good" and "bad", or if there are split folders such as "train"
    too. With `guess_classes`, any other names will do as well, unless one looks like a date or a camera's folder.
    """
    folder_paths = _folders_below_common_one(images)
    all_names = {name for path in folder_paths for name in path}
    splits = splits_from_folder_names(all_names)
    paths_without_splits = [[name for name in path if name not in splits] for path in folder_paths]
    classes = sorted({path[-1] for path in paths_without_splits if path})
    if len(classes) < 2:
        outer_folders = sorted(name for name in all_names if name not in splits and name not in classes)
        if len(outer_folders) < 2:
            return FeedbackGuess()
        note = (
            f"The folders {quote_names(outer_folders)} are not taken for classes: only the folder that directly holds "
            "an image can be its class."
        )
        return FeedbackGuess(notes=[note])

    as_spelled = {name.casefold(): name for name in classes}
    for worse, better in WORSE_AND_BETTER_FOLDERS:
        if {worse, better} == set(as_spelled):
            worse_folder = as_spelled[worse]
            better_folder = as_spelled[better]
            note = f"Images in the folder {better_folder!r} are taken to be better than those in {worse_folder!r}."
            return FeedbackGuess([{"format": "folders", "scores": {worse_folder: 0, better_folder: 1}}], [note])
    if splits or (guess_classes and not any(map(_NAME_OF_NO_CLASS.fullmatch, classes))):
        note = (
            f"The folders {quote_names(classes)} are taken for classes. If they mean worse and better, give each a "
            "number under 'scores'; if they are no labels, remove that entry."
        )
        return FeedbackGuess([{"format": "folders"}], [note])
    note = f"If the folders {quote_names(classes)} are labels, add '{{format: folders}}' under 'feedback'."
    return FeedbackGuess(notes=[note])


def _folders_below_common_one(images: Sequence[str]) -> set[tuple[str, ...]]:
    """Returns the names of the folders that lead to each image, from below the deepest one that holds them all."""
    names = [name.lstrip("/") for name in images]  # a tar may hold absolute names
    common = os.path.commonpath([posixpath.dirname(name) for name in names]) if names else ""
    relative_names = (name[len(common) :].strip("/") for name in names)
    return {tuple(name.split("/")[:-1]) for name in relative_names}
