"""Improves a head's held-out prediction of a rating or a class with the other raters' answers about the same image.

A rater's own answers about an image are always left out, so that no label is evidence for itself. A *row* is one
judgement, and a *source* is one body of feedback, such as a file of ratings.
"""

from itertools import product

import numpy as np

from curation_pipeline.feedback.kinds.base import log_softmax
from curation_pipeline.feedback.kinds.mixture import CLEAR_LOG_LIKELIHOOD_GAIN
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, standardised_likelihood
from curation_pipeline.feedback.raters.reliability import other_raters_class_votes
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.task import Task

# The values that are tried for the two models of class votes.
_HEAD_VOTE_COUNTS = np.geomspace(0.5, 64, 15)
_SLIP_RATES = np.linspace(0.02, 0.3, 8)
_SHARPENINGS = (1.0, 3.0)


def expected_ratings(
    answers: SourceAnswers, predicted: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns what each rating's rater would be expected to say, and its standard deviation. All arrays are [rows].

    The expectation joins the head's prediction, the other raters' ratings of the image, and the rater's own bias. With
    neither repeated images nor several raters it is the prediction itself, and every deviation is 1.

    Args:
        answers: One source's ratings.
        predicted: The head's held-out prediction of each, on the ratings' scale.
        weight: How much each rating counts as evidence on the others.
    """
    ratings_by_item = np.bincount(answers.item)
    if ratings_by_item.max() < 2 and len(np.unique(answers.rater)) < 2:
        return predicted.astype(np.float64), np.ones(len(answers))
    source = standardised_likelihood(answers, weight)
    predicted_by_item = np.bincount(answers.item, predicted) / ratings_by_item.clip(1)
    model = LatentScoreModel([source], len(predicted_by_item), (predicted_by_item - source.offset) / source.gain)
    others = model.leave_rater_out(source)
    expected = source.offset + source.bias + source.gain * others.score
    return expected, np.sqrt(source.noise + source.gain**2 * others.variance)


def with_other_raters_votes(task: Task, outputs: np.ndarray, raters: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Returns class logits in which the other raters' votes on each training row's image are joined to the head's.

    Args:
        task: The class labels that one head learns from.
        outputs: [entries, 1, classes] the head's held-out logits, with one entry for each row.
        raters: [rows] the number of each row's rater, or -1.
        weight: [rows] how much each vote counts.
    """
    outputs = outputs.copy()
    for _, rows in split_by_source(task, task.train):
        answers = answers_of(task, rows, raters)
        source_votes = other_raters_class_votes(answers, weight[rows])
        votes = np.zeros((len(rows), task.output_count))  # the source may not use the task's last classes
        votes[:, : source_votes.shape[1]] = source_votes
        entries = task.offsets[rows]
        outputs[entries, 0] = _join_votes(log_softmax(outputs[entries, 0]), votes, answers.target.astype(int))
    return outputs


def _join_votes(log_p: np.ndarray, votes: np.ndarray, given_class: np.ndarray) -> np.ndarray:
    """Joins the head's log-probabilities and the others' votes, both [n, classes], into log-probabilities.

    Of two models, the second is taken only if it explains the given classes [n] clearly better:

    - A matter of taste (Dirichlet-multinomial). The votes show how opinion on the image is split, and the head counts
      as some more votes.
    - A matter of fact. The image has one true class, and a vote is that class, or now and then a slip to any class.
    """
    rows = np.arange(len(given_class))
    frequencies = np.bincount(given_class, minlength=votes.shape[1]).clip(1) / len(given_class)

    def as_taste(head_vote_count: float) -> np.ndarray:
        return log_softmax(np.log(votes + head_vote_count * np.exp(log_p) + 1e-9))

    def as_fact(slip_rate: float, sharpening: float) -> np.ndarray:
        log_odds_of_a_vote = np.log1p((1 - slip_rate) / (slip_rate * frequencies))
        return log_softmax(sharpening * log_p + votes * log_odds_of_a_vote)

    def taste_log_likelihood(head_vote_count: float) -> float:
        return as_taste(head_vote_count)[rows, given_class].sum()

    def fact_log_likelihood(slip_rate: float, sharpening: float) -> float:
        p_true = np.exp(as_fact(slip_rate, sharpening)[rows, given_class])
        return np.log((1 - slip_rate) * p_true + slip_rate * frequencies[given_class]).sum()

    taste_fit, head_vote_count = max((taste_log_likelihood(count), count) for count in _HEAD_VOTE_COUNTS)
    fact_fit, slip_rate, sharpening = max(
        (fact_log_likelihood(rate, factor), rate, factor) for rate, factor in product(_SLIP_RATES, _SHARPENINGS)
    )
    if fact_fit > taste_fit + CLEAR_LOG_LIKELIHOOD_GAIN:
        return as_fact(slip_rate, sharpening)
    return as_taste(head_vote_count)
