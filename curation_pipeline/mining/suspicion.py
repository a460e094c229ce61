"""How likely each training label is to be wrong.

A source's labels are taken as a mixture: right ones follow the out-of-fold prediction, and mistakes do not. The share
of mistakes is estimated, for each rater where there are raters, and the heads are fitted again without the suspects.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from curation_pipeline.feedback.kinds.base import CLASSES, Evidence, Predictions, log_softmax
from curation_pipeline.mining.second_opinions import with_image_effects, with_kernel_opinion
from curation_pipeline.reward.learner import Learner
from curation_pipeline.reward.metrics import by_source
from curation_pipeline.reward.tasks import Task

_REFITS = 2
_SHARPENINGS = (1.0, 1.25, 1.6, 2.0, 2.6, 3.4)
_SHARE_RANGE = (0.005, 0.5)
_RATER_PRIOR_ROWS = 10
_LOWEST_THRESHOLD = 0.3
_FEWEST_ROWS = 10
_ROWS_FOR_EACH_CONFUSION = 10
_MOST_KERNEL_ROWS = 8000


@dataclass
class Assessment:
    """Arrays over all of a task's rows, filled for the training ones."""

    suspicion: np.ndarray
    flagged: np.ndarray
    unsure: np.ndarray
    mistake_share: np.ndarray  # of the row's rater, or of its source
    outputs: np.ndarray


def assess(learner: Learner, raters: np.ndarray, threshold: float | None = None) -> Assessment:
    """`raters` has a number for each row of the task, or -1. With no `threshold`, each source gets its own."""
    task = learner.task
    assessment = _judge(task, learner.held_out_outputs, raters, threshold)
    for _ in range(_REFITS):
        outputs = learner.out_of_fold(task.weight * (1 - assessment.suspicion))
        assessment = _judge(task, outputs, raters, threshold)
    if task.head == CLASSES and _FEWEST_ROWS <= len(task.train) <= _MOST_KERNEL_ROWS:
        assessment = _judge(
            task, with_kernel_opinion(learner, assessment.outputs, assessment.suspicion), raters, threshold
        )
    if any(source.kind.compares for source in task.sources):
        for _ in range(_REFITS):
            trusted = task.weight * (1 - assessment.suspicion)
            assessment = _judge(task, with_image_effects(task, outputs, trusted, learner.seed), raters, threshold)
    return assessment


def _judge(task: Task, outputs: np.ndarray, raters: np.ndarray, threshold: float | None) -> Assessment:
    rows = len(task.source)
    result = Assessment(np.zeros(rows), np.zeros(rows, bool), np.zeros(rows, bool), np.zeros(rows), outputs)
    for source, own in by_source(task, task.train):
        sharpenings = _SHARPENINGS if task.sources[source].kind.has_logits else _SHARPENINGS[:1]
        # Heads trained on noisy labels hedge; the mixture explains that noise, so their outputs may be sharpened.
        sample = own[:: len(own) // 50_000 + 1]
        best = max(sharpenings, key=lambda factor: _fit_mixture(_evidence(task, sample, outputs, factor))[1])
        evidence = _evidence(task, own, outputs, best)
        share = _rater_shares(evidence, _fit_mixture(evidence)[0], raters[own])
        stated = confusion_share(task.predictions(task.batch(sample), outputs)) if task.head == CLASSES else None
        suspicion = _posterior(evidence if stated is None else _scaled_to(stated, evidence, share), share)
        result.suspicion[own], result.unsure[own], result.mistake_share[own] = suspicion, evidence.unsure, share
        result.flagged[own] = (suspicion >= (threshold or _best_threshold(suspicion))) & (len(own) >= _FEWEST_ROWS)
    return result


def _evidence(task: Task, rows: np.ndarray, outputs: np.ndarray, sharpening: float) -> Evidence:
    batches, parts = list(task.batches(rows)), []
    for batch in batches:
        predictions = task.predictions(batch, outputs)
        kind = task.sources[batch.source].kind
        evidence = kind.evidence(predictions._replace(outputs=predictions.outputs * sharpening))
        parts.append(evidence._replace(unsure=evidence.unsure | kind.near_tie(predictions)))
    order = np.argsort(np.concatenate([batch.rows for batch in batches]))
    return Evidence(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def _posterior(evidence: Evidence, share: float | np.ndarray) -> np.ndarray:
    odds = evidence.if_wrong - evidence.if_right + np.log(share / (1 - share))
    # Far out, odds are squeezed instead of rounding to a probability of one, so that the worst still come first.
    odds = np.where(odds > 10, 10 + np.log1p(np.abs(odds - 10)), odds)
    return np.exp(-np.logaddexp(0, -odds))


def _fit_mixture(evidence: Evidence) -> tuple[float, float]:
    """The share of mistakes, by expectation-maximisation, and the labels' log-likelihood under it."""
    share = 0.1
    for _ in range(40):
        share = float(np.clip(_posterior(evidence, share).mean(), *_SHARE_RANGE))
    return share, float(np.logaddexp(np.log1p(-share) + evidence.if_right, np.log(share) + evidence.if_wrong).sum())


def confusion_share(predictions: Predictions) -> float | None:
    """The share of wrong classes, where there are rows enough to estimate which class is taken for which.

    People confuse similar classes, and a mixture whose mistakes fall anywhere takes most of those for right.
    """
    logits, given = predictions.outputs[:, 0].astype(np.float64), predictions.targets[:, 0].astype(int)
    count, rows = logits.shape[1], np.arange(len(given))
    if count < 2 or len(given) < _ROWS_FOR_EACH_CONFUSION * count**2:
        return None
    fits = []
    for sharpening in _SHARPENINGS:
        believed, confusion = np.exp(log_softmax(logits * sharpening)), 0.9 * np.eye(count) + 0.1 / count
        for _ in range(60):
            joint = believed * confusion[:, given].T
            truth = joint / joint.sum(1, keepdims=True)
            counts = np.stack([np.bincount(given, column, count) for column in truth.T]) + 1e-3
            confusion = counts / counts.sum(1, keepdims=True)
        fits.append((np.log(joint.sum(1)).sum(), 1 - truth[rows, given].mean()))
    return float(np.clip(max(fits)[1], *_SHARE_RANGE))


def _scaled_to(total: float, evidence: Evidence, share: np.ndarray) -> Evidence:
    """With the odds of a mistake moved alike for all, so that the suspicions add up to this share."""

    def moved(by: float) -> Evidence:
        return evidence._replace(if_wrong=evidence.if_wrong + by)

    return moved(brentq(lambda by: _posterior(moved(by), share).mean() - total, -1e3, 1e3))


def _rater_shares(evidence: Evidence, overall: float, raters: np.ndarray) -> np.ndarray:
    shares = np.full(len(raters), overall)
    if (raters >= 0).any():
        index = np.unique(raters, return_inverse=True)[1]
        for _ in range(20):
            mistakes = np.bincount(index, _posterior(evidence, shares)) + _RATER_PRIOR_ROWS * overall
            shares = (mistakes / (np.bincount(index) + _RATER_PRIOR_ROWS))[index].clip(_SHARE_RANGE[0], 0.95)
    return shares


def _best_threshold(suspicion: np.ndarray) -> float:
    """The cut with the highest expected F1, if suspicions are the probabilities that they claim to be."""
    ranked = np.sort(suspicion)[::-1]
    expected_f1 = np.cumsum(ranked) / (np.arange(1, len(ranked) + 1) + ranked.sum())
    return max(float(ranked[expected_f1.argmax()]), _LOWEST_THRESHOLD)
