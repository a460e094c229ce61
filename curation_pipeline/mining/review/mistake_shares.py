"""Fits the share of mistakes among labels that are not ratings, and turns a share into suspicions."""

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

SHARPENINGS = (1.0, 1.25, 1.6, 2.0, 2.6, 3.4)
_SHARE_RANGE = (MIN_MISTAKE_SHARE, MAX_MISTAKE_SHARE)
_RATER_PRIOR_ROWS = 10
_ROWS_FOR_EACH_CONFUSION = 10


class Witness:
    """The outputs for sorted rows of one source, gathered once to be asked about many times."""

    def __init__(self, task: Task, rows: np.ndarray, outputs: np.ndarray, hints: np.ndarray) -> None:
        self._hints = hints[rows]
        batches, self._kind = list(batches_of(task, rows)), task.sources[task.source[rows[0]]].kind
        self._predictions = [batch.predictions(outputs) for batch in batches]
        self._order = np.argsort(np.concatenate([batch.rows for batch in batches]), kind="stable")
        self._near_tie = np.concatenate([self._kind.near_tie(own) for own in self._predictions])[self._order]

    def evidence(self, sharpening: float) -> Evidence:
        """The evidence on each row's label, in their order, with the outputs multiplied by `sharpening`."""
        parts = [self._kind.evidence(own._replace(outputs=own.outputs * sharpening)) for own in self._predictions]
        if_right, if_wrong, unsure = (np.concatenate(column)[self._order] for column in zip(*parts, strict=True))
        return Evidence(if_right, if_wrong + self._hints, unsure | self._near_tie)


def posterior(evidence: Evidence, share: float | np.ndarray) -> np.ndarray:
    """[n]: the probability that each label is a mistake, where this share of all are."""
    odds = mistake_log_odds(evidence, share)
    # Far out, odds are squeezed instead of rounding to a probability of one, so that the worst still come first.
    far = np.flatnonzero(odds > 10)
    odds[far] = 10 + np.log1p(odds[far] - 10)
    return expit(odds)


def _odds_of_right(evidence: Evidence) -> np.ndarray:
    """[n]: how many times as likely each label is if it is right. Loops over shares need no logarithm with these."""
    return np.exp((evidence.if_right - evidence.if_wrong).astype(np.float64).clip(max=600))


class MixtureFit(NamedTuple):
    sharpening: float
    share: float  # of mistakes
    log_weight: float


def fit_mixture(evidence: Evidence) -> tuple[float, float]:
    """Returns the likeliest share of mistakes, by expectation-maximisation, and its log-likelihood plus log-prior."""
    share, odds = 0.1, _odds_of_right(evidence)
    for _ in range(40):
        prior = share / (1 - share)
        mistakes = prior * float(np.reciprocal(prior + odds).sum()) + PRIOR_LABEL_COUNT * PRIOR_MISTAKE_SHARE
        share = min(max(mistakes / (len(odds) + PRIOR_LABEL_COUNT), MIN_MISTAKE_SHARE), MAX_MISTAKE_SHARE)
    return share, _likelihood(evidence, share) + share_log_prior(share)


def fit_clean(witness: Witness, most_sharpening: float) -> MixtureFit:
    """Returns the best account with next to no mistakes."""

    def cost(log_factor: float) -> float:
        return -_likelihood(witness.evidence(np.exp(log_factor)), MIN_MISTAKE_SHARE)

    found = minimize_scalar(cost, bounds=(-2, np.log(most_sharpening)), options={"xatol": 0.01})
    return MixtureFit(float(np.exp(found.x)), MIN_MISTAKE_SHARE, -found.fun)


def _likelihood(evidence: Evidence, share: float) -> float:
    right, wrong = np.log1p(-share) + evidence.if_right, np.log(share) + evidence.if_wrong
    return float((np.maximum(right, wrong) + softplus(-np.abs(right - wrong))).sum())


def confusion_share(predictions: Predictions) -> float | None:
    """The share of wrong classes, where there are rows enough to estimate which class is taken for which.

    People confuse similar classes, and a mixture whose mistakes fall anywhere takes most of those for right.
    """
    logits, given = predictions.outputs[:, 0].astype(np.float64), predictions.targets[:, 0].astype(int)
    count, rows = logits.shape[1], np.arange(len(given))
    if count < 2 or len(given) < _ROWS_FOR_EACH_CONFUSION * count**2:
        return None
    fits = []
    for sharpening in SHARPENINGS:
        believed, confusion = np.exp(log_softmax(logits * sharpening)), 0.9 * np.eye(count) + 0.1 / count
        for _ in range(60):
            joint = believed * confusion[:, given].T
            truth = joint / joint.sum(1, keepdims=True)
            counts = np.stack([np.bincount(given, column, count) for column in truth.T]) + 1e-3
            confusion = counts / counts.sum(1, keepdims=True)
        fits.append((np.log(joint.sum(1)).sum(), 1 - truth[rows, given].mean()))
    return float(np.clip(max(fits)[1], *_SHARE_RANGE))


def scaled_to(total: float, evidence: Evidence, share: np.ndarray) -> Evidence:
    """With the odds of a mistake moved alike for all, so that the suspicions add up to this share."""

    def moved(by: float) -> Evidence:
        return evidence._replace(if_wrong=evidence.if_wrong + by)

    return moved(brentq(lambda by: posterior(moved(by), share).mean() - total, -1e3, 1e3))


def rater_shares(evidence: Evidence, overall: float, raters: np.ndarray) -> np.ndarray:
    """[n]: the share of mistakes of each row's rater, shrunk towards the `overall` one."""
    if not (raters >= 0).any():
        return np.full(len(raters), overall)
    index, odds = renumber(raters + 1)[1], _odds_of_right(evidence)
    counts = np.bincount(index)
    shares = np.full(len(counts), overall)
    for _ in range(20):
        prior = (shares / (1 - shares))[index]
        mistakes = np.bincount(index, prior / (prior + odds)) + _RATER_PRIOR_ROWS * overall
        shares = (mistakes / (counts + _RATER_PRIOR_ROWS)).clip(MIN_MISTAKE_SHARE, 0.95)
    return shares[index]
