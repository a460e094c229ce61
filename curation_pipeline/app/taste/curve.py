"""The quick model's learning curve: how well it predicts answers that it has not seen, and whether more still help.

A *question* here is the picture, or set of pictures, that an answer is about. All answers to one question are held out
together, since one would give away another. A *row* is one rating, class or comparison of two images, and `[n]` is the
number of rows. A *feature row* is an image's position in the model's features. The model has one *output* for a score,
or one for each class.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curation_pipeline.app.taste.head import Regression, TasteHead, TrainingRows
from curation_pipeline.feedback.splits.assignment import assign_folds
from curation_pipeline.reward.arrays.hashing import hash_columns
from curation_pipeline.reward.figures.intervals import bootstrap_counts

_MIN_ANSWERS = 12
_FOLDS = 5
_REPEATS = 2  # of the cross-validation, each with other folds
_TRAINING_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)  # a point of the curve for each
_MIN_ANSWERS_FOR_A_POINT = 4
_MAX_TESTED_ROWS = 1500
_BOOTSTRAP_DRAWS = 300
_MIN_ANSWERS_TO_ADVISE_STOPPING = 100
_SMALL_GAIN = 0.02  # in accuracy, from doubling the answers


class LearningCurve(NamedTuple):
    """What the page shows of the quick model's accuracy.

    Attributes:
        points: Each is a number of answers that were trained on, and the accuracy from 0 to 1 that they gave.
        chance: The accuracy of guessing.
        measure: What the accuracy is of, as words to follow a percentage.
        verdict: A sentence on whether more answers help.
    """

    points: list[tuple[int, float]]
    chance: float
    measure: str
    verdict: str


def learning_curve(head: TasteHead, rows: TrainingRows, picture_of_image: np.ndarray) -> LearningCurve | None:
    """Cross-validates the model on growing shares of the answers. Returns None while they are too few or all alike.

    Scores that the model started from are left out if they may have been trained on these answers, as a checkpoint's
    may.

    Args:
        head: The model as fitted to all the rows. Its penalty is used in every fold.
        rows: The answers.
        picture_of_image: [images] for each feature row, a number that the copies and crops of one picture share.
    """
    answer_count = rows.answer_count
    if answer_count < _MIN_ANSWERS:
        return None
    question_of_row = _number_questions(rows, picture_of_image)
    if question_of_row.max() + 1 < _FOLDS:
        return None
    fair_priors = [prior for prior in head.regression.priors if not prior.may_know_answers]
    regression = replace(head.regression, priors=fair_priors)
    accuracies = _cross_validated_accuracies(regression, head.penalty, rows, question_of_row)
    if np.isnan(accuracies[-1, 0]):
        return None

    if rows.target.shape[1] > 1:
        chance = float(rows.target.mean(0).max())  # from always giving the commonest class
        measure = "of unseen answers get the right class"
    else:
        chance = 0.5
        measure = "of unseen pairs of images are put in your order"
    if len(fair_priors) < len(head.regression.priors):
        measure += ", without the checkpoint's help"

    training_sizes = [round(share * answer_count * (1 - 1 / _FOLDS)) for share in _TRAINING_SHARES]
    points = []
    for size, accuracy in zip(training_sizes, accuracies[:, 0], strict=True):
        if size >= _MIN_ANSWERS_FOR_A_POINT:
            points.append((size, float(accuracy)))
    lowest_likely_accuracy = float(np.nanquantile(accuracies[-1, 1:], 0.025))
    if lowest_likely_accuracy <= chance:
        verdict = "That is not yet clearly better than guessing."
    else:
        verdict = _whether_more_labels_help(accuracies, training_sizes, answer_count)
    return LearningCurve(points, chance, measure, verdict)


def _number_questions(rows: TrainingRows, picture_of_image: np.ndarray) -> np.ndarray:
    """Returns [n]: a number from 0, which the rows of all answers about the same set of pictures share."""
    _, answer_of_row = np.unique(rows.answer, return_inverse=True)
    first_picture = picture_of_image[rows.first]
    second_picture = np.where(rows.is_comparison, picture_of_image[rows.second], -1)
    mentions = np.column_stack([np.tile(answer_of_row, 2), np.concatenate([first_picture, second_picture])])
    answers, pictures = np.unique(mentions, axis=0).T
    # A sum of hashes stands for a set of pictures, in whatever order they were shown.
    key_of_answer = np.zeros(answer_of_row.max() + 1, np.uint64)
    np.add.at(key_of_answer, answers, hash_columns(pictures))
    _, question_of_answer = np.unique(key_of_answer, return_inverse=True)
    return question_of_answer[answer_of_row]


def _cross_validated_accuracies(
    regression: Regression, penalty: float, rows: TrainingRows, question_of_row: np.ndarray
) -> np.ndarray:
    """Returns [training shares, 1 + draws]: the accuracy as measured, and then in each draw of a bootstrap.

    `question_of_row` is [n], and the bootstrap resamples whole questions. At most 1,500 rows are tested, and the
    accuracies are the means of two cross-validations.
    """
    rng = np.random.default_rng(0)
    tested = np.sort(rng.permutation(len(question_of_row))[:_MAX_TESTED_ROWS])
    predictions_by_repeat = []
    for repeat in range(_REPEATS):
        fold_of_row = assign_folds(question_of_row, _FOLDS, seed=repeat)
        shuffled_question = rng.permutation(question_of_row.max() + 1)[question_of_row]
        predictions = _predict_out_of_fold(regression, penalty, rows, fold_of_row, shuffled_question, tested)
        predictions_by_repeat.append(predictions)

    tested_questions, question_index = np.unique(question_of_row[tested], return_inverse=True)
    as_measured = np.ones((1, len(tested_questions)))
    resampled = bootstrap_counts(len(tested_questions), _BOOTSTRAP_DRAWS)
    row_weights = np.vstack([as_measured, *resampled])[:, question_index].astype(np.float32)

    tested_rows = rows.take(tested)
    accuracies_by_repeat = []
    for predictions in predictions_by_repeat:
        accuracies_by_repeat.append([_accuracy(tested_rows, at_share, row_weights) for at_share in predictions])
    return np.mean(accuracies_by_repeat, axis=0)


def _predict_out_of_fold(
    regression: Regression,
    penalty: float,
    rows: TrainingRows,
    fold_of_row: np.ndarray,
    shuffled_question: np.ndarray,
    tested: np.ndarray,
) -> np.ndarray:
    """Predicts each tested row with models that were fitted to growing shares of the other folds.

    Args:
        regression: The model's inputs.
        penalty: Its ridge penalty.
        rows: All the answers.
        fold_of_row: [n] each row's fold, from 0.
        shuffled_question: [n] the number of each row's question, in a random numbering. It decides how early the row
            joins the training shares.
        tested: The rows to predict, as indices into `rows`.

    Returns:
        [training shares, tested, outputs]: the image's outputs, or for a comparison the first image's lead.
    """
    tested_rows = rows.take(tested)
    inputs = regression.inputs(tested_rows.first)
    inputs[tested_rows.is_comparison] -= regression.inputs(tested_rows.second[tested_rows.is_comparison])
    question_count = shuffled_question.max() + 1
    predictions = np.zeros((len(_TRAINING_SHARES), len(tested), rows.target.shape[1]))
    for fold in range(_FOLDS):
        is_held_out = fold_of_row[tested] == fold
        for share_index, share in enumerate(_TRAINING_SHARES):
            is_in_share = shuffled_question < share * question_count
            training_rows = rows.take(is_in_share & (fold_of_row != fold))
            weights = regression.ridge_weights(training_rows, penalty)
            intercepts = regression.intercepts(training_rows, weights)
            predictions[share_index, is_held_out] = inputs[is_held_out] @ weights + intercepts
    return predictions


def _accuracy(rows: TrainingRows, predictions: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Returns [draws]: the weighted share of classes that are right, or of pairs of images that are in the right order.

    `predictions` is [n, outputs], and `row_weights` is [draws, n].
    """
    if predictions.shape[1] == 1:
        return _share_of_pairs_in_order(rows, predictions[:, 0].astype(np.float32), row_weights)
    is_right = predictions.argmax(1) == rows.target.argmax(1)
    return row_weights @ is_right.astype(np.float32) / row_weights.sum(1).clip(1)


def _share_of_pairs_in_order(rows: TrainingRows, scores: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Returns [draws]: the weighted share of pairs that the scores order as the answers do, or NaN if there are none.

    A comparison is one pair, and its score [n] is the winner's lead. A rating makes a pair with each other rating on
    its scale, and those together count as one. Ties in the answers do not count, and ties in the scores count half.
    """
    targets = rows.target[:, 0].astype(np.float32)
    is_vote = rows.is_comparison & (targets != 0)
    credit = (1 + np.sign(scores) * targets) / 2
    in_order = row_weights @ np.where(is_vote, credit, 0)
    counted = row_weights @ is_vote.astype(np.float32)

    is_rating = ~rows.is_comparison
    for scale in np.unique(rows.scale[is_rating]):
        on_scale = is_rating & (rows.scale == scale)
        weights = row_weights[:, on_scale]
        # These four are [ratings, ratings].
        rated_order = np.sign(targets[on_scale, None] - targets[on_scale])
        scored_order = np.sign(scores[on_scale, None] - scores[on_scale])
        pair_counts = np.abs(rated_order)
        pair_credit = pair_counts * (1 + rated_order * scored_order) / 2
        in_order += ((weights @ pair_credit) * weights).sum(1) / on_scale.sum()
        counted += ((weights @ pair_counts) * weights).sum(1) / on_scale.sum()
    return np.where(counted > 0, in_order / counted.clip(1e-9), np.nan)


def _whether_more_labels_help(accuracies: np.ndarray, training_sizes: list[int], answer_count: int) -> str:
    """Returns a sentence on what the last doubling of the answers gained. `accuracies` is [shares, 1 + draws]."""
    gains = accuracies[-1] - accuracies[-2]
    lowest_gain, highest_gain = np.nanquantile(gains[1:], [0.05, 0.95])
    doubling = f"going from {training_sizes[-2]:,} to {training_sizes[-1]:,} answers"
    if answer_count >= _MIN_ANSWERS_TO_ADVISE_STOPPING and highest_gain < _SMALL_GAIN:
        return f"More labels have nearly stopped helping: {doubling} gained under {100 * _SMALL_GAIN:.0f} points."
    if lowest_gain > 0:
        points = max(round(100 * gains[0]), 1)
        unit = "point" if points == 1 else "points"
        return f"More labels still help: {doubling} gained about {points} {unit}."
    return "It is too early to tell whether more labels help."
