"""Telling a fact about an image from its label in disguise, which predicts the label and is no shortcut."""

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
    """Matches a name in which one of the words stands by itself, in the plural, or before "id" or a number."""
    return re.compile(rf"(?<![a-z])({'|'.join(words.split())})(s|id)?(?![a-z])")


# In a column's name: what people said of an image, who said it and when.
_ABOUT_ANSWERS = _any_word(
    "label class rating rated score mos dmos mean median avg average std stdev sd var variance spread rank ranking "
    "vote star like liked favou?rite grade tier quality aesthetic verdict decision answer response winner loser "
    "chosen rejected accepted preferred preference best worst truth target prediction confidence count comment note "
    "reason defect issue flag rater worker annotator labell?er reviewer judge voter participant user session trial "
    "time duration split fold weight"
)
# In a column's name: how an image was made, or where it is from.
_ABOUT_ORIGIN = _any_word(
    "generator model checkpoint lora version method system engine pipeline algorithm sampler scheduler step cfg "
    "guidance seed epoch camera device lens iso year width height resolution source dataset origin site batch style"
)
_JUDGING = _any_word(
    "good bad best worst better worse great poor fair excellent terrible awful ok okay high low medium keep kept "
    "keeper reject rejected accepted discard trash pass fail like liked dislike disliked winner loser win lose chosen "
    "positive negative pos neg yes no true false star favou?rite ugly beautiful"
)
_NEARLY_ALL = 0.98
_MOST_POINTS_OF_A_SCALE = 10
_MOST_VALUES_OF_A_SETTING = 12


def answer_columns(feedback: Sequence[FeedbackSettings]) -> set[str]:
    """Returns the columns that any feedback entry reads as part of an answer. A group is a fact like any other."""
    columns = {role for kind in KINDS for role in KINDS[kind].roles} - {"group"}
    for entry in feedback:
        columns.update(column for role, column in entry.columns.items() if role != "group")
        columns.update(entry.rater_columns)
    return {normalise_name(column) for column in columns}


def is_disguise(fact: Fact, value: np.ndarray, texts: Sequence[str], points: Points, answers: Collection[str]) -> bool:
    """Whether a fact was most likely written down from the label, or from another judgement of the image.

    `value` [points] indexes `texts`, which are the fact's distinct values. `answers` is from `answer_columns`.
    """
    if fact.origin in ("picture", "prompt"):
        return False
    if fact.column in answers or _ABOUT_ANSWERS.search(fact.column):
        return True
    if _ABOUT_ORIGIN.search(fact.column):
        return False
    names = [normalise_name(text) for text in texts]
    filled = list({name for name in names if name})
    if (
        len(splits_from_folder_names(filled)) == len(filled)
        or np.mean([bool(_JUDGING.search(name)) for name in filled]) > 0.5
    ):
        return True
    if fact.origin == "column" and _may_be_a_rating(filled, points):
        return True
    if points.eval_set.kind.compares:
        return False
    if _spells_the_label(names, value, points):
        return True
    if points.eval_set.kind.name == "class":  # with scores or without
        return _share_determined(points.label, by=value) >= _NEARLY_ALL
    return fact.origin == "column" and _are_bins_of(points.label, value)


def _numbers(names: Sequence[str]) -> np.ndarray:
    """Returns NaN for a text that is no number."""
    plain = [name.replace(",", ".") for name in names]
    return np.array([float(text) if re.fullmatch(NUMBER_PATTERN, text) else np.nan for text in plain])


def _may_be_a_rating(names: Sequence[str], points: Points) -> bool:
    """Whether a column's values are numbers, other than a few whole ones that lie on no usual scale."""
    numbers = _numbers(names)
    if np.isnan(numbers).mean() > 0.5:
        return False
    numbers = numbers[~np.isnan(numbers)]
    top_of_scale = max(_MOST_POINTS_OF_A_SCALE, points.label.max() if points.eval_set.kind.has_scale else 0)
    is_setting = len(numbers) <= _MOST_VALUES_OF_A_SETTING and (numbers % 1 == 0).all() and numbers.max() > top_of_scale
    return not is_setting


def _spells_the_label(names: Sequence[str], value: np.ndarray, points: Points) -> bool:
    """Whether most images' value is their class's name, or their rating."""
    if classes := points.eval_set.task.classes:
        labels = np.array([normalise_name(name) for name in classes])[points.label.astype(int)]
        return bool((np.array(names)[value] == labels).mean() > 0.5)
    return bool((np.abs(_numbers(names)[value] - points.label) < 1).mean() > 0.9)


def _share_determined(labels: np.ndarray, by: np.ndarray) -> float:
    """Returns the least share of any label's images that have the commonest label of their value."""
    label = np.unique(labels, return_inverse=True)[1]
    counts = np.zeros((by.max() + 1, label.max() + 1))
    np.add.at(counts, (by, label), 1)
    return float((np.bincount(label, counts.argmax(1)[by] == label) / np.bincount(label)).min())


def _are_bins_of(ratings: np.ndarray, value: np.ndarray) -> bool:
    """Whether each value has a stretch of the scale to itself, as "A", "B" and "C" would if cut from the ratings."""
    stretches = sorted((ratings[value == code].min(), ratings[value == code].max()) for code in np.unique(value))
    lowest, highest = np.array(stretches).T
    return bool((lowest[1:] > highest[:-1]).all())
