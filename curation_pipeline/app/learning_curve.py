"""The learning curve beside the question: how well the model predicts unseen answers, and whether more still help.

A `Learner` holds the answers, or *rows*, with their features and the folds of cross-validation. The curve's last point
is the figure that the verdict quotes. *Outputs* are predictions [entries, 1, outputs], with an entry for each image of
each row.
"""

from typing import NamedTuple

import numpy as np

from curation_pipeline.evaluation.headlines import leading_headlines
from curation_pipeline.evaluation.pairs import Points
from curation_pipeline.evaluation.shortcut.finder import bounded_sample
from curation_pipeline.evaluation.verdict.grades import PAIRS_BY_CHANCE
from curation_pipeline.evaluation.verdict.of_learner import (
    cross_validated_table,
    leak_free_sets,
    out_of_fold_outputs,
    outputs_when_trained_on,
)
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.fitting.learner import Learner

_MIN_ANSWERS = 12
_SMALLER_SHARES = (1 / 8, 1 / 4, 1 / 2)  # of the answers: a point for each, and a last one for all
_MIN_ANSWERS_FOR_A_POINT = 4
_RESAMPLES = 200
_MIN_ANSWERS_TO_ADVISE_STOPPING = 100
_SMALL_GAIN = 0.02  # in accuracy, from doubling the answers


class LearningCurve(NamedTuple):
    """What the page plots of the model's accuracy.

    Attributes:
        points: Each is a number of answers that were trained on, and the accuracy from 0 to 1 that they gave.
        chance: The accuracy of guessing.
        caption: Says what the accuracy is of and, for a model that works, whether more answers help.
    """

    points: list[tuple[int, float]]
    chance: float
    caption: str


def learning_curve(learner: Learner) -> LearningCurve | None:
    """Cross-validates the model on growing shares of the answers. Returns None while they are too few or all alike.

    Where several ways of answering teach the model, all are trained on, and it is tested on that of the verdict.
    """
    task = learner.task
    if len(task.train) < _MIN_ANSWERS:
        return None
    headlines = leading_headlines(cross_validated_table(learner, _RESAMPLES))
    if not headlines or headlines[0].row["value"] is None:
        return None
    (headline,) = headlines
    set_by_source = {task.sources[each.source].name: each for each in leak_free_sets(learner, _RESAMPLES)}
    eval_set = bounded_sample(set_by_source[headline.row["source"]])

    outputs_by_size = {}
    for share in _SMALLER_SHARES:
        training_rows = _share_of_training_rows(learner, share)
        sizes = _training_sizes(learner, training_rows)
        if sizes.min() >= _MIN_ANSWERS_FOR_A_POINT:
            outputs_by_size[round(sizes.mean())] = outputs_when_trained_on(learner, training_rows, eval_set.rows)
    outputs_by_size[round(_training_sizes(learner, task.train).mean())] = out_of_fold_outputs(learner, eval_set.rows)

    points = [(size, _accuracy(eval_set, outputs)) for size, outputs in outputs_by_size.items()]
    if task.classes:
        chance = eval_set.chance
        caption = "The share of unseen answers that get the right class."
    else:
        chance = PAIRS_BY_CHANCE
        caption = "The share of unseen pairs of images that are put in your order."
    if headline.beats_chance and len(points) > 1:
        caption += " " + _whether_more_labels_help(eval_set, outputs_by_size)
    return LearningCurve(points, chance, caption)


def _share_of_training_rows(learner: Learner, share: float) -> np.ndarray:
    """Returns the training rows of a random share of the questions. A smaller share is part of a larger one.

    A *question* is the image, or set of images, that an answer is about.
    """
    task = learner.task
    questions, question_of_row = np.unique(task.questions.of_row[task.train], return_inverse=True)
    place_of_question = np.random.default_rng(0).permutation(len(questions))
    return task.train[place_of_question[question_of_row] < share * len(questions)]


def _training_sizes(learner: Learner, training_rows: np.ndarray) -> np.ndarray:
    """Returns [folds]: how many of these rows each fold's head learns from."""
    return np.array([len(learner.folds.rows_outside(training_rows, fold)) for fold in learner.folds.numbers])


def _accuracy(eval_set: EvaluationSet, outputs: np.ndarray) -> float:
    """Returns the share of classes that are right, or else of pairs of images that are in the answers' order."""
    if eval_set.task.classes:
        return eval_set.headline_value([outputs])
    points = Points.of(eval_set)
    return float(points.credit(points.all_pairs, outputs[points.entry, 0]).mean())


def _gain(eval_set: EvaluationSet, before: np.ndarray, after: np.ndarray) -> Figure:
    """Returns by how much `_accuracy` rises from one model's outputs to another's, with a paired 95% interval."""
    if eval_set.task.classes:
        return eval_set.lead([before], [after])
    return Points.of(eval_set).gain_in_order(before, after)


def _whether_more_labels_help(eval_set: EvaluationSet, outputs_by_size: dict[int, np.ndarray]) -> str:
    """Returns a sentence on what the last doubling of the answers gained. The sizes come in rising order."""
    *_, half, whole = outputs_by_size
    gain = _gain(eval_set, outputs_by_size[half], outputs_by_size[whole])
    doubling = f"going from {half:,} to {whole:,} answers"
    if gain.value is not None and gain.low is not None and gain.high is not None:
        if gain.low > 0:
            points = max(round(100 * gain.value), 1)
            return f"More labels still help: {doubling} gained about {points} {'point' if points == 1 else 'points'}."
        if len(eval_set.task.train) >= _MIN_ANSWERS_TO_ADVISE_STOPPING and gain.high < _SMALL_GAIN:
            return f"More labels have nearly stopped helping: {doubling} gained under {100 * _SMALL_GAIN:.0f} points."
    return "It is too early to tell whether more labels help."
