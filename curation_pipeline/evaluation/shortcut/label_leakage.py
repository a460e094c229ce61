"""Telling a fact about an image, such as its generator, from a copy of its label, such as a folder named "good".

Both predict the label without the picture, but only the first is a shortcut that a model could be taking. `Points` are
the labelled images of one source of feedback.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.evaluation.pairs import Points
from curation_pipeline.evaluation.shortcut.facts import Fact
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import NUMBER_PATTERN
from curation_pipeline.feedback.splits.names import splits_from_folder_names


def _any_word(words: str) -> re.Pattern[str]:
    """Returns a pattern that finds one of the words by itself, in the plural, or before "id" or a number."""
    return re.compile(rf"(?<![a-z])({'|'.join(words.split())})(s|id)?(?![a-z])")


# In a column's name: what people said of an image, who said it and when.
_ANSWER_WORDS = _any_word(
    "label class rating rated score mos dmos mean median avg average std stdev sd var variance spread rank ranking "
    "vote star like liked favou?rite grade tier quality aesthetic verdict decision answer response winner loser "
    "chosen rejected accepted preferred preference best worst truth target prediction confidence count comment note "
    "reason defect issue flag rater worker annotator labell?er reviewer judge voter participant user session trial "
    "time duration split fold weight"
)
# In a column's name: how an image was made, or where it is from.
_ORIGIN_WORDS = _any_word(
    "generator model checkpoint lora version method system engine pipeline algorithm sampler scheduler step cfg "
    "guidance seed epoch camera device lens iso year width height resolution source dataset origin site batch style"
)
# In a value: an opinion of the image.
_OPINION_WORDS = _any_word(
    "good bad best worst better worse great poor fair excellent terrible awful ok okay high low medium keep kept "
    "keeper reject rejected accepted discard trash pass fail like liked dislike disliked winner loser win lose chosen "
    "positive negative pos neg yes no true false star favou?rite ugly beautiful"
)
_MIN_SHARE_FOR_A_CLASS_ALIAS = 0.98  # of each class's images, whose class their value must give away
_MIN_SHARE_NEAR_THE_RATING = 0.9
_TOP_OF_USUAL_SCALES = 10
_MAX_VALUES_OF_A_SETTING = 12


def answer_columns(feedback: Sequence[FeedbackSettings]) -> set[str]:
    """Returns the normalised names of the columns that hold part of an answer, such as `rating` or `rater`.

    They are the usual names of every kind of feedback, and the user's own from the section `feedback`. The column that
    groups images is not among them: it is a fact like any other.
    """
    columns = {role for kind in KINDS for role in KINDS[kind].roles} - {"group"}
    for entry in feedback:
        columns.update(column for role, column in entry.columns.items() if role != "group")
        columns.update(entry.rater_columns)
    return {normalise_name(column) for column in columns}


def leaks_label(
    fact: Fact, codes: np.ndarray, texts: Sequence[str], points: Points, answer_columns: Collection[str]
) -> bool:
    """Whether a fact was most likely written down from the label, or from another judgement of the image.

    Args:
        fact: Only its `origin` (a column, the path, the picture's size or format, or the prompt) and `column` are read.
        codes: [points], each point's value as an index into `texts`.
        texts: The fact's distinct values.
        points: The images with their labels.
        answer_columns: The columns that are known to hold part of an answer.
    """
    if fact.origin in ("picture", "prompt"):
        return False
    if fact.column in answer_columns or _ANSWER_WORDS.search(fact.column):
        return True
    if _ORIGIN_WORDS.search(fact.column):
        return False

    names = [normalise_name(text) for text in texts]
    distinct_names = list({name for name in names if name})
    if _are_names_of_splits(distinct_names) or _are_mostly_opinions(distinct_names):
        return True
    if fact.origin == "column" and _may_be_ratings(distinct_names, points):
        return True

    # The remaining signs set each image's value against its own label, which a comparison does not give it.
    kind = points.eval_set.kind
    if kind.compares:
        return False
    if _spells_the_label(names, codes, points):
        return True
    if kind.name == "class":  # with scores or without
        return _is_an_alias_of_the_class(codes, points.label)
    return fact.origin == "column" and _are_bands_of_the_scale(codes, points.label)


def _are_names_of_splits(names: Sequence[str]) -> bool:
    """Whether every name is that of a split, such as "train" or "test"."""
    return len(splits_from_folder_names(names)) == len(names)


def _are_mostly_opinions(names: Sequence[str]) -> bool:
    return bool(np.mean([bool(_OPINION_WORDS.search(name)) for name in names]) > 0.5)


def _as_numbers(names: Sequence[str]) -> np.ndarray:
    """Returns each text as a number, or NaN if it is none. A comma counts as a decimal point."""
    with_points = [name.replace(",", ".") for name in names]
    return np.array([float(text) if re.fullmatch(NUMBER_PATTERN, text) else np.nan for text in with_points])


def _may_be_ratings(names: Sequence[str], points: Points) -> bool:
    """Whether a column's values are mostly numbers, and do not look like those of a setting.

    A generator's setting, such as a count of steps, has a few whole values that go beyond any scale of ratings.
    """
    numbers = _as_numbers(names)
    if np.isnan(numbers).mean() > 0.5:
        return False
    numbers = numbers[~np.isnan(numbers)]
    highest_rating = points.label.max() if points.eval_set.kind.has_scale else 0
    is_beyond_scale = numbers.max() > max(_TOP_OF_USUAL_SCALES, highest_rating)
    are_whole = (numbers % 1 == 0).all()
    looks_like_setting = len(numbers) <= _MAX_VALUES_OF_A_SETTING and are_whole and is_beyond_scale
    return not looks_like_setting


def _spells_the_label(names: Sequence[str], codes: np.ndarray, points: Points) -> bool:
    """Whether most images' value is the name of their class, or nearly all have one within 1 of their rating.

    `codes` [points] has each image's value as an index into `names`.
    """
    if classes := points.eval_set.task.classes:
        class_names = np.array([normalise_name(name) for name in classes])
        is_class_name = np.array(names)[codes] == class_names[points.label.astype(int)]
        return bool(is_class_name.mean() > 0.5)
    is_near_rating = np.abs(_as_numbers(names)[codes] - points.label) < 1
    return bool(is_near_rating.mean() > _MIN_SHARE_NEAR_THE_RATING)


def _is_an_alias_of_the_class(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the value gives away the class, for nearly all images of every class. Both arrays are [points]."""
    _, class_of_point = np.unique(labels, return_inverse=True)
    counts = np.zeros((codes.max() + 1, class_of_point.max() + 1))  # [values, classes]
    np.add.at(counts, (codes, class_of_point), 1)
    commonest_class_of_value = counts.argmax(1)
    is_given_away = commonest_class_of_value[codes] == class_of_point
    share_by_class = np.bincount(class_of_point, weights=is_given_away) / np.bincount(class_of_point)
    return bool(share_by_class.min() >= _MIN_SHARE_FOR_A_CLASS_ALIAS)


def _are_bands_of_the_scale(codes: np.ndarray, ratings: np.ndarray) -> bool:
    """Whether each value has a stretch of the scale to itself, as "A", "B" and "C" would if cut from the ratings."""
    bands = sorted((ratings[codes == code].min(), ratings[codes == code].max()) for code in np.unique(codes))
    lowest, highest = np.array(bands).T
    return bool((lowest[1:] > highest[:-1]).all())
