"""Fits the share of mistakes among labels that are not ratings, and turns a share into each label's suspicion.

With a share e of mistakes, a label has the probability (1 - e) * P(label | honest) + e * P(label | mistake). Its
*evidence* holds the logs of those two conditional probabilities, and its *suspicion* is the posterior probability that
it is a mistake. To *sharpen* a head's logits is to multiply them by a factor, as an inverse temperature does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit

from curation_pipeline.feedback.kinds.base import Evidence, Predictions, log_softmax, softplus
from curation_pipeline.feedback.kinds.mixture import (
    MAX_MISTAKE_SHARE,
    MIN_MISTAKE_SHARE,
    PRIOR_LABEL_COUNT,
    PRIOR_MISTAKE_SHARE,
    mistake_log_odds,
    share_log_prior,
)
from curation_pipeline.reward.arrays.indexing import renumber
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task

SHARPENINGS = (1.0, 1.25, 1.6, 2.0, 2.6, 3.4)  # the factors that are tried

_MIN_LOG_SHARPENING = -2
_SQUEEZED_FROM_LOG_ODDS = 10
_MAX_LOG_LIKELIHOOD_RATIO = 600  # so that its exponential is finite
_RATER_PRIOR_LABELS = 10  # a rater's share of mistakes is shrunk towards the overall one as if by this many labels
_MAX_RATER_MISTAKE_SHARE = 0.95
_MIN_LABELS_PER_CONFUSION = 10  # for each cell of a confusion matrix
# Expectation-maximisation starts from this share of mistakes, and takes so many steps.
_START_MISTAKE_SHARE = 0.1
_SHARE_STEPS = 40
_RATER_SHARE_STEPS = 20
_CONFUSION_STEPS = 60


class SourcePredictions:
    """A head's outputs for some rows of one source, gathered once so that they can be tried at many sharpenings.

    Args:
        task: The judgements that the head learns from.
        rows: [n] sorted rows of the task, all of one source.
        outputs: [entries, slots, outputs] for the whole task: a prediction for each image of each of its judgements.
        known_log_odds: [rows of the task] log-odds of a mistake that are known from elsewhere.
    """

    def __init__(self, task: Task, rows: np.ndarray, outputs: np.ndarray, known_log_odds: np.ndarray) -> None:
        self._kind = task.sources[task.source[rows[0]]].kind
        self._known_log_odds = known_log_odds[rows]
        batches = list(batches_of(task, rows))
        self._predictions_by_batch = [batch.predictions(outputs) for batch in batches]
        self._row_order = np.argsort(np.concatenate([batch.rows for batch in batches]), kind="stable")
        self._is_near_tie = self._in_row_order([self._kind.near_tie(batch) for batch in self._predictions_by_batch])

    def evidence(self, sharpening: float) -> Evidence:
        """Returns the evidence [n] on each row's label, with the outputs multiplied by `sharpening`.

        Its `if_right` and `if_wrong` are the two log-probabilities, and `unsure` marks the close calls.
        """
        by_batch = [
            self._kind.evidence(predictions._replace(outputs=predictions.outputs * sharpening))
            for predictions in self._predictions_by_batch
        ]
        if_right, if_wrong, unsure = map(self._in_row_order, zip(*by_batch, strict=True))
        return Evidence(if_right, if_wrong + self._known_log_odds, unsure | self._is_near_tie)

    def _in_row_order(self, by_batch: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(by_batch)[self._row_order]


class MixtureFit(NamedTuple):
    """One fitted mixture of honest labels and mistakes."""

    sharpening: float
    mistake_share: float
    log_weight: float  # its log-likelihood, plus the log-prior of its share where that was fitted


def mistake_probabilities(evidence: Evidence, mistake_share: float | np.ndarray) -> np.ndarray:
    """Returns [n] the posterior probability that each label is a mistake, given a prior share for all or each [n]."""
    log_odds = mistake_log_odds(evidence, mistake_share)
    # Very high odds are squeezed instead of rounding to a probability of one, so that the worst still come first.
    extreme = np.flatnonzero(log_odds > _SQUEEZED_FROM_LOG_ODDS)
    log_odds[extreme] = _SQUEEZED_FROM_LOG_ODDS + np.log1p(log_odds[extreme] - _SQUEEZED_FROM_LOG_ODDS)
    return expit(log_odds)


def fit_with_mistakes(predictions: SourcePredictions, sharpening: float) -> MixtureFit:
    """Fits the share of mistakes at one sharpening, by expectation-maximisation under the share's Beta prior."""
    evidence = predictions.evidence(sharpening)
    likelihood_ratios = _likelihood_ratios(evidence)
    share = _START_MISTAKE_SHARE
    for _ in range(_SHARE_STEPS):
        prior_odds = share / (1 - share)
        expected_mistakes = prior_odds * float(np.reciprocal(prior_odds + likelihood_ratios).sum())
        share = (expected_mistakes + PRIOR_LABEL_COUNT * PRIOR_MISTAKE_SHARE) / (
            len(likelihood_ratios) + PRIOR_LABEL_COUNT
        )
        share = min(max(share, MIN_MISTAKE_SHARE), MAX_MISTAKE_SHARE)
    return MixtureFit(sharpening, share, _log_likelihood(evidence, share) + share_log_prior(share))


def fit_without_mistakes(predictions: SourcePredictions, max_sharpening: float) -> MixtureFit:
    """Finds the sharpening that explains the labels best if next to none are mistakes. It may be below one."""

    def negative_log_likelihood(log_sharpening: float) -> float:
        return -_log_likelihood(predictions.evidence(np.exp(log_sharpening)), MIN_MISTAKE_SHARE)

    bounds = (_MIN_LOG_SHARPENING, np.log(max_sharpening))
    optimum = minimize_scalar(negative_log_likelihood, bounds=bounds, options={"xatol": 0.01})
    return MixtureFit(float(np.exp(optimum.x)), MIN_MISTAKE_SHARE, -optimum.fun)


def mistake_shares_by_rater(evidence: Evidence, overall_share: float, raters: np.ndarray) -> np.ndarray:
    """Returns [n] the share of mistakes of each label's rater, shrunk towards the overall share.

    `raters` [n] has a number for each label's rater. Labels with none (-1) count as one rater's.
    """
    if not (raters >= 0).any():
        return np.full(len(raters), overall_share)
    _, rater = renumber(raters + 1)
    label_counts = np.bincount(rater)
    likelihood_ratios = _likelihood_ratios(evidence)
    shares = np.full(len(label_counts), overall_share)
    for _ in range(_RATER_SHARE_STEPS):
        prior_odds = (shares / (1 - shares))[rater]
        expected_mistakes = np.bincount(rater, prior_odds / (prior_odds + likelihood_ratios))
        shares = (expected_mistakes + _RATER_PRIOR_LABELS * overall_share) / (label_counts + _RATER_PRIOR_LABELS)
        shares = shares.clip(MIN_MISTAKE_SHARE, _MAX_RATER_MISTAKE_SHARE)
    return shares[rater]


def confusion_share(predictions: Predictions) -> float | None:
    """Estimates the share of wrong class labels by fitting a confusion matrix. None if there are too few for that.

    People confuse similar classes, and a mixture whose mistakes fall anywhere takes most of those for right.
    `predictions` has logits [n, 1, classes] and the given classes [n, 1].
    """
    logits = predictions.outputs[:, 0].astype(np.float64)
    given_class = predictions.targets[:, 0].astype(int)
    class_count = logits.shape[1]
    if class_count < 2 or len(given_class) < _MIN_LABELS_PER_CONFUSION * class_count**2:
        return None
    fits = [_fit_confusions(np.exp(log_softmax(logits * sharpening)), given_class) for sharpening in SHARPENINGS]
    _, likeliest_share = max(fits)
    return float(np.clip(likeliest_share, MIN_MISTAKE_SHARE, MAX_MISTAKE_SHARE))


def shift_to_mean_suspicion(evidence: Evidence, mistake_shares: np.ndarray, mean_suspicion: float) -> Evidence:
    """Returns the evidence with one constant added to all log-odds of a mistake, so that suspicions have this mean.

    `mistake_shares` [n] is each label's prior share of mistakes.
    """

    def shifted(shift: float) -> Evidence:
        return evidence._replace(if_wrong=evidence.if_wrong + shift)

    def excess_suspicion(shift: float) -> float:
        return mistake_probabilities(shifted(shift), mistake_shares).mean() - mean_suspicion

    return shifted(brentq(excess_suspicion, -1e3, 1e3))


def _fit_confusions(p_by_head: np.ndarray, given_class: np.ndarray) -> tuple[float, float]:
    """Fits P(given class | true class) by expectation-maximisation, as Dawid and Skene do for raters.

    `p_by_head` [n, classes] is the prior on each true class. Returns the log-likelihood, and the expected share of the
    given classes [n] that are not the true one.
    """
    class_count = p_by_head.shape[1]
    confusion = (1 - _START_MISTAKE_SHARE) * np.eye(class_count) + _START_MISTAKE_SHARE / class_count  # [true, given]
    for _ in range(_CONFUSION_STEPS):
        joint = p_by_head * confusion[:, given_class].T
        p_true_class = joint / joint.sum(1, keepdims=True)
        counts = np.stack([np.bincount(given_class, column, class_count) for column in p_true_class.T]) + 1e-3
        confusion = counts / counts.sum(1, keepdims=True)
    p_given_is_true = p_true_class[np.arange(len(given_class)), given_class]
    return np.log(joint.sum(1)).sum(), 1 - p_given_is_true.mean()


def _likelihood_ratios(evidence: Evidence) -> np.ndarray:
    """Returns [n] P(label | honest) / P(label | mistake). With these, a loop over shares needs no logarithms."""
    return np.exp((evidence.if_right - evidence.if_wrong).astype(np.float64).clip(max=_MAX_LOG_LIKELIHOOD_RATIO))


def _log_likelihood(evidence: Evidence, mistake_share: float) -> float:
    """Returns the log-probability of all the labels under the mixture with this share of mistakes."""
    log_honest = np.log1p(-mistake_share) + evidence.if_right
    log_mistake = np.log(mistake_share) + evidence.if_wrong
    log_either = np.maximum(log_honest, log_mistake) + softplus(-np.abs(log_honest - log_mistake))  # a quick logaddexp
    return float(log_either.sum())
