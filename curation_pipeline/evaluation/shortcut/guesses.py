"""Guessing the labels from one fact about each image, such as its folder, under cross-validation.

`Points` are the labelled images of one source of feedback, and an *item* is a distinct image under its prompt. A guess
has the form of a head's outputs: one score, or a logit for each class.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curation_pipeline.evaluation.pairs import Points
from curation_pipeline.evaluation.shortcut.facts import Fact
from curation_pipeline.evaluation.shortcut.label_leakage import leaks_label
from curation_pipeline.feedback.kinds.correlation import mean_ranks
from curation_pipeline.reward.tasks.folds import Folds

# A value is *common* if it has enough images and is among the most frequent. All others are *rare*.
_MIN_IMAGES_OF_A_COMMON_VALUE = 3
_MAX_COMMON_VALUES = 200
_MAX_EXAMPLES = 3
_MAX_EXAMPLE_LENGTH = 24


@dataclass(frozen=True)
class FactGuess:
    """What one fact says of the labels, as learned without each fold in turn.

    Attributes:
        fact: The fact in words, such as "the folder".
        items: [items], the sorted indices among the task's items of those that the fact was read for.
        codes: [items], a number for each one's value. The commonest value is 0.
        outputs_by_fold: [folds, common values + 1, outputs], the guess for each value. The last is for all rare ones.
        folds: The fold of each image.
    """

    fact: str
    items: np.ndarray
    codes: np.ndarray
    outputs_by_fold: np.ndarray
    folds: Folds

    def codes_of(self, points: Points) -> np.ndarray:
        """Returns [points]: the number of each point's value of the fact."""
        return self.codes[np.searchsorted(self.items, points.item)]

    def outputs(self, points: Points) -> np.ndarray:
        """Returns [points, outputs]: the guess for each point, as learned without the point's own fold."""
        rare_code = self.outputs_by_fold.shape[1] - 1
        codes = np.minimum(self.codes_of(points), rare_code)
        return self.outputs_by_fold[self.folds.fold[points.entry], codes]


class _CodedValues(NamedTuple):
    """A fact's values as numbers. The common values come first, in order of frequency."""

    codes: np.ndarray  # [items]
    texts: list[str]  # by code
    common_count: int


def guesses_from_facts(
    facts: Iterable[Fact], points: Points, folds: Folds, answer_columns: Collection[str]
) -> Iterator[FactGuess]:
    """Yields a guess for each fact that divides the images in a new way, and is not just a copy of their label.

    Args:
        facts: Each has a value for every distinct item of the points, in sorted order.
        points: The labelled images to learn from.
        folds: The fold of each image.
        answer_columns: The columns that hold part of an answer, and so no fact.
    """
    items, item_of_point = np.unique(points.item, return_inverse=True)
    fold_of_point = folds.fold[points.entry]
    divisions_tried = set()
    for fact in facts:
        codes, texts, common_count = _encode(fact.values)
        # A fact tells nothing if all its values are alike, or if most are rare, as ids are.
        common_share = (codes < common_count).mean()
        if common_count < 2 or common_share < 0.5 or codes.tobytes() in divisions_tried:
            continue
        point_codes = np.minimum(codes, common_count)[item_of_point]  # all rare values become one
        if leaks_label(fact, point_codes, [*texts[:common_count], ""], points, answer_columns):
            continue
        divisions_tried.add(codes.tobytes())
        is_common = point_codes < common_count
        outputs_by_fold = [
            _fit_guess(points, point_codes, common_count + 1, is_training=is_common & (fold_of_point != fold))
            for fold in folds.numbers
        ]
        yield FactGuess(_describe(fact, texts), items, codes, np.stack(outputs_by_fold), folds)


def _encode(values: Sequence[str]) -> _CodedValues:
    """Numbers a fact's values [items] by falling frequency, and counts those that are common."""
    counts = Counter(values).most_common()
    code_of = {text: code for code, (text, _) in enumerate(counts)}
    common = [text for text, count in counts[:_MAX_COMMON_VALUES] if count >= _MIN_IMAGES_OF_A_COMMON_VALUE]
    return _CodedValues(np.array([code_of[text] for text in values]), list(code_of), len(common))


def _describe(fact: Fact, texts: Sequence[str]) -> str:
    """Returns the fact's name, with its commonest values where the name alone would not say what is meant."""
    if not fact.needs_examples:
        return fact.name
    examples = [text[:_MAX_EXAMPLE_LENGTH] for text in texts if text]
    more = ", …" if len(examples) > _MAX_EXAMPLES else ""
    return f"{fact.name} ({', '.join(examples[:_MAX_EXAMPLES])}{more})"


def _fit_guess(points: Points, codes: np.ndarray, code_count: int, is_training: np.ndarray) -> np.ndarray:
    """Returns [code_count, outputs]: the guess for each value of a fact. `codes` and `is_training` are [points].

    A score is given as the value's rank, and not as its effect. That would differ a little from fold to fold, always
    against the fold that was left out, and so would put images that share a value in the wrong order.
    """
    if points.eval_set.task.classes:
        return _class_logits(points, codes, code_count, is_training)
    if points.eval_set.kind.compares:
        effects = _effects_on_votes(points, codes, code_count, is_training)
    else:
        effects = _effects_on_ratings(points, codes, code_count, is_training)
    was_seen = np.bincount(codes[is_training], minlength=code_count) > 0
    guess = np.zeros((code_count, 1))  # a value that was not seen lies in the middle
    guess[was_seen, 0] = _centred_ranks(effects[was_seen].round(9))  # rounded, so that equal effects tie
    return guess


def _class_logits(points: Points, codes: np.ndarray, code_count: int, is_training: np.ndarray) -> np.ndarray:
    """Returns [code_count, classes]: the log of each class's count under each value, smoothed by its base rate."""
    class_count = len(points.eval_set.task.classes)
    counts = np.zeros((code_count, class_count))
    np.add.at(counts, (codes[is_training], points.label[is_training].astype(int)), 1)
    base_rates = (counts.sum(0) + 1) / (counts.sum() + class_count)
    return np.log(counts + base_rates)


def _effects_on_votes(points: Points, codes: np.ndarray, code_count: int, is_training: np.ndarray) -> np.ndarray:
    """Returns [code_count]: how much each value of the fact helps an image to win a vote.

    It is a ridge regression that aims at 1 for the effect of each vote's winning value less that of its losing one.
    """
    votes = points.all_pairs
    votes = votes.take(is_training[votes.first] & is_training[votes.second])
    wins = np.zeros((code_count, code_count))  # [winner's value, loser's value]
    np.add.at(wins, (codes[votes.first], codes[votes.second]), 1)
    comparisons = wins + wins.T
    normal_matrix = np.diag(comparisons.sum(1) + 1) - comparisons
    return np.linalg.solve(normal_matrix, wins.sum(1) - wins.sum(0))


def _effects_on_ratings(points: Points, codes: np.ndarray, code_count: int, is_training: np.ndarray) -> np.ndarray:
    """Returns [code_count]: the mean rank of each value's ratings, shrunk towards the middle by one more rating."""
    ranks = _centred_ranks(points.label[is_training])
    rank_sums = np.bincount(codes[is_training], weights=ranks, minlength=code_count)
    return rank_sums / (np.bincount(codes[is_training], minlength=code_count) + 1)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    return mean_ranks(values) - len(values) / 2
