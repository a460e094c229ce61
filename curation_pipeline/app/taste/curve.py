"""How well the head predicts answers that it has not seen, and whether more answers still help."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curation_pipeline.app.taste.head import TasteHead, TrainingRows
from curation_pipeline.reward.arrays.hashing import hash_columns

FEWEST_ANSWERS = 12
_FOLDS, _ROUNDS, _DRAWS = 5, 2, 300
_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_MOST_SCORED = 1500
_FEWEST_TO_STOP, _SMALL_GAIN = 100, 0.02


class Curve(NamedTuple):
    points: list[tuple[int, float]]  # answers trained on, and accuracy
    chance: float
    measure: str
    verdict: str


def learning_curve(head: TasteHead, lessons: TrainingRows, picture: np.ndarray) -> Curve | None:
    """By cross-validation. All the answers about one picture, or one pair of pictures, are held out together.

    `picture` has a number for each row of the features, which the versions of one picture share.
    """
    count = len(np.unique(lessons.answer))
    if count < FEWEST_ANSWERS:
        return None
    priors = head.problem.priors
    head = replace(head, problem=replace(head.problem, priors=[own for own in priors if not own.may_know_answers]))
    rng, is_class, question = np.random.default_rng(0), lessons.target.shape[1] > 1, _questions(lessons, picture)
    if question.max() + 1 < _FOLDS:
        return None
    tested = np.sort(rng.permutation(len(question))[:_MOST_SCORED])
    rounds = [_held_out(head, lessons, question, tested, rng) for _ in range(_ROUNDS)]
    own, (unit_ids, unit) = lessons.take(tested), np.unique(question[tested], return_inverse=True)
    # The first row weighs every question alike, and the others are a bootstrap.
    weights = np.r_[np.ones((1, len(unit_ids))), rng.poisson(size=(_DRAWS, len(unit_ids)))][:, unit].astype(np.float32)
    accuracy = np.mean([[_accuracy(own, predicted, weights) for predicted in one] for one in rounds], axis=0)
    if np.isnan(accuracy[-1, 0]):
        return None
    sizes = [round(share * count * (1 - 1 / _FOLDS)) for share in _SHARES]
    chance = float(lessons.target.mean(0).max()) if is_class else 0.5
    measure = "of unseen answers get the right class" if is_class else "of unseen pairs of images are put in your order"
    measure += ", without the checkpoint's help" * (len(priors) > len(head.problem.priors))
    points = [(size, float(own[0])) for size, own in zip(sizes, accuracy, strict=True) if size >= 4]
    low = float(np.nanquantile(accuracy[-1, 1:], 0.025))
    if low <= chance:
        return Curve(points, chance, measure, "That is not yet clearly better than guessing.")
    return Curve(points, chance, measure, _worth_of_more_labels(accuracy, sizes, count))


def _questions(lessons: TrainingRows, picture: np.ndarray) -> np.ndarray:
    """A number that the lessons of all answers about the same pictures share."""
    answer = np.unique(lessons.answer, return_inverse=True)[1]
    second = np.where(lessons.second < 0, -1, picture[lessons.second])
    images = np.unique(np.r_[np.c_[answer, picture[lessons.first]], np.c_[answer, second]], axis=0)
    keys = np.zeros(answer.max() + 1, np.uint64)
    np.add.at(keys, images[:, 0], hash_columns(images[:, 1]))
    return np.unique(keys, return_inverse=True)[1][answer]


def _held_out(
    head: TasteHead, lessons: TrainingRows, question: np.ndarray, tested: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[shares, tested, outputs]: a score, or for a comparison the first image's lead."""
    place, problem = rng.permutation(question.max() + 1)[question], head.problem
    inputs = problem.columns(lessons.first[tested])
    paired = lessons.second[tested] >= 0
    inputs[paired] -= problem.columns(lessons.second[tested][paired])
    predicted = np.zeros((len(_SHARES), len(tested), lessons.target.shape[1]))
    for fold in range(_FOLDS):
        held = place[tested] % _FOLDS == fold
        for number, share in enumerate(_SHARES):
            known = lessons.take((place % _FOLDS != fold) & (place < share * (place.max() + 1)))
            weights = problem.weights(known, head.penalty)
            predicted[number, held] = inputs[held] @ weights + problem.class_bias(known, weights)
    return predicted


def _accuracy(lessons: TrainingRows, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of weights. Ties in the answers do not count, and ties in the scores count half."""
    if predicted.shape[1] > 1:
        return weights @ (predicted.argmax(1) == lessons.target.argmax(1)) / weights.sum(1).clip(1)
    target = lessons.target[:, 0].astype(np.float32)
    score = predicted[:, 0].astype(np.float32)
    paired = lessons.second >= 0
    votes = paired & (target != 0)
    right, counted = weights @ (votes * (1 + np.sign(score) * target) / 2), weights @ votes
    for scale in np.unique(lessons.scale[~paired]):
        own = ~paired & (lessons.scale == scale)
        # Each rating is compared with all the others on its scale, and counts once in all.
        order, each = np.sign(target[own, None] - target[own]), weights[:, own]
        agrees = np.abs(order) * (1 + order * np.sign(score[own, None] - score[own])) / 2
        right += ((each @ agrees) * each).sum(1) / own.sum()
        counted += ((each @ np.abs(order)) * each).sum(1) / own.sum()
    return np.where(counted > 0, right / counted.clip(1e-9), np.nan)


def _worth_of_more_labels(accuracy: np.ndarray, sizes: list[int], count: int) -> str:
    gain = accuracy[-1] - accuracy[-2]
    low, high = np.nanquantile(gain[1:], [0.05, 0.95])
    step = f"going from {sizes[-2]:,} to {sizes[-1]:,} answers"
    if count >= _FEWEST_TO_STOP and high < _SMALL_GAIN:
        return f"More labels have nearly stopped helping: {step} gained under {100 * _SMALL_GAIN:.0f} points."
    if low > 0:
        points = max(round(100 * gain[0]), 1)
        return f"More labels still help: {step} gained about {points} point{'s' * (points > 1)}."
    return "It is too early to tell whether more labels help."
