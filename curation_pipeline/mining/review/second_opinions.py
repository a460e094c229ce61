"""What other judgements say of a label, beyond an out-of-fold linear head. No label is ever evidence for itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.feedback.kinds.base import log_softmax
from curation_pipeline.feedback.kinds.mixture import CLEAR_LOG_LIKELIHOOD_GAIN
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood
from curation_pipeline.feedback.raters.reliability import other_raters_class_votes
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.lbfgs import minimise
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.repeats import MergedRows
from curation_pipeline.reward.fitting.summed_loss import summed_loss
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.batches import Batch, batches_of
from curation_pipeline.reward.tasks.folds import folds_from_keys
from curation_pipeline.reward.tasks.sources import Source
from curation_pipeline.reward.tasks.task import Task

_EFFECT_VARIANCE = 2.0  # in squared log-odds
_EFFECT_FOLDS, _EFFECT_STEPS = 10, 10
_HEAD_VOTES, _SLIPS = np.geomspace(0.5, 64, 15), np.linspace(0.02, 0.3, 8)


def with_other_ratings(
    answers: SourceAnswers, predicted: np.ndarray, trust: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each rating: what its rater would be expected to say, by the head and the other raters, and the spread."""
    if np.bincount(answers.item).max() < 2 and len(np.unique(answers.rater)) < 2:
        return predicted.astype(np.float64), np.ones(len(answers))
    voice = SourceLikelihood(answers, trust, float(answers.target.std()) or 1.0, float(answers.target.mean()))
    by_item = np.bincount(answers.item, predicted) / np.bincount(answers.item).clip(1)
    score, variance, _ = LatentScoreModel([voice], len(by_item), (by_item - voice.offset) / voice.gain).leave_rater_out(
        voice
    )
    return voice.offset + voice.bias + voice.gain * score, np.sqrt(voice.noise + voice.gain**2 * variance)


def with_other_classes(task: Task, outputs: np.ndarray, raters: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Joins the other raters' votes for an image to the head's probabilities, in the way that fits the labels better.

    In a matter of taste, the votes are the image's own split of opinion, and the head counts as some more of them.
    In a matter of fact, an image has one class, and every vote is that class or now and then a slip.
    """
    outputs = outputs.copy()
    for _, rows in split_by_source(task, task.train):
        answers, entries = answers_of(task, rows, raters), task.offsets[rows]
        votes, cast = np.zeros((len(rows), task.output_count)), other_raters_class_votes(answers, trust[rows])
        votes[:, : cast.shape[1]] = cast
        outputs[entries, 0] = _joined(log_softmax(outputs[entries, 0]), votes, answers.target.astype(int))
    return outputs


def _joined(log_p: np.ndarray, votes: np.ndarray, given: np.ndarray) -> np.ndarray:
    usual, own = np.bincount(given, minlength=votes.shape[1]).clip(1) / len(given), (np.arange(len(given)), given)

    def as_taste(head_votes: float) -> np.ndarray:
        return log_softmax(np.log(votes + head_votes * np.exp(log_p) + 1e-9))

    def as_fact(slips: float, sharpening: float) -> np.ndarray:
        return log_softmax(sharpening * log_p + votes * np.log1p((1 - slips) / (slips * usual)))

    taste, head_votes = max((as_taste(n)[own].sum(), n) for n in _HEAD_VOTES)
    fact, *best = max(
        (np.log((1 - slips) * np.exp(as_fact(slips, factor)[own]) + slips * usual[given]).sum(), slips, factor)
        for slips in _SLIPS
        for factor in (1.0, 3.0)
    )
    return as_fact(*best) if fact > taste + CLEAR_LOG_LIKELIHOOD_GAIN else as_taste(head_votes)


def with_image_effects(task: Task, outputs: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Moves each image's score by how it fared in its other comparisons, which an out-of-fold head never sees."""
    rows = task.train[np.array([source.kind.compares for source in task.sources])[task.source[task.train]]]
    entries = task.entries_of(rows)
    if not len(rows) or np.bincount(task.item[entries]).max() < 2:
        return outputs
    # By each row's key, so that it keeps its fold as other rows come and go.
    folds = folds_from_keys(task.row_keys[rows], _EFFECT_FOLDS, seed)
    moved = outputs.copy()
    fold_of = np.full(len(task.source), -1)
    fold_of[rows] = folds
    batches = [_Comparisons.of(task, batch, outputs, weights, fold_of) for batch in batches_of(task, rows)]
    for fold in range(_EFFECT_FOLDS):
        effects = _fit_effects(task, [own.outside(fold) for own in batches])
        own = task.entries_of(rows[folds == fold])
        moved[own, 0, 0] += effects.numpy()[task.item[own]]
    return moved


class _Comparisons(NamedTuple):
    """A batch, with the scores [n, images] that the effects are added to and each row's fold [n]."""

    source: Source
    rows: MergedRows
    scores: torch.Tensor
    fold: np.ndarray

    @classmethod
    def of(cls, task: Task, batch: Batch, outputs: np.ndarray, weights: np.ndarray, fold: np.ndarray) -> "_Comparisons":
        labels = batch.standard_labels(task.scales.linear)
        rows = MergedRows(task.item[batch.entries], *labels, torch.from_numpy(weights[batch.rows]))
        return cls(task.sources[batch.source], rows, torch.from_numpy(outputs[batch.entries, 0, 0]), fold[batch.rows])

    def outside(self, fold: int) -> "_Comparisons":
        kept = np.flatnonzero(self.fold != fold)
        scores, *rest = (torch.from_numpy(own.numpy().take(kept, 0)) for own in (self.scores, *self.rows[1:]))
        return _Comparisons(self.source, MergedRows(self.rows.items.take(kept, 0), *rest), scores, self.fold[kept])


def _fit_effects(task: Task, batches: Sequence[_Comparisons]) -> torch.Tensor:
    """[items]: what to add to each one's score, in log-odds."""
    met = np.concatenate([own.rows.items[own.rows.valid.numpy()] for own in batches])
    unit = torch.from_numpy((0.15 * np.bincount(met, minlength=len(task.items)) + 1 / _EFFECT_VARIANCE) ** -0.5).float()
    terms = [
        summed_loss(own.source.kind, own.source.kind.losses[0], own.rows, own.scores)
        for own in batches
        if len(own.fold)
    ]

    @torch.enable_grad()
    def objective(point: torch.Tensor) -> tuple[float, torch.Tensor]:
        effects = (point * unit).requires_grad_()
        total = effects.square().sum(dtype=torch.float64) / (2 * _EFFECT_VARIANCE)
        total = total + sum(term(effects[:, None, None]) for term in terms)
        return total.item(), torch.autograd.grad(total, effects)[0] * unit

    start = torch.zeros(len(task.items))
    return minimise(objective, start, _EFFECT_STEPS, is_large=task.is_large) * unit


def with_kernel_opinion(learner: Learner, outputs: np.ndarray, suspicion: np.ndarray) -> np.ndarray:
    """Blends in kernel ridge regression on the classes, each row left out in turn.

    It follows a class's curved shape, and its squared loss is not pulled about by wrong labels as a logistic one is.
    """
    task = learner.task
    entries = task.offsets[task.train]
    features = learner.design.rows(task.item[entries])[:, 0]
    given = task.target[entries, 0].astype(int)
    one_hot = torch.eye(task.output_count)[given]
    kernel = torch.cdist(features, features).square_().mul_(-0.25).exp_()
    kernel.diagonal().add_(torch.from_numpy(0.3 / (1 - suspicion[task.train]).clip(0.02)).float())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    left_out = (one_hot - inverse @ one_hot / inverse.diagonal()[:, None]).numpy()
    outputs = outputs.copy()
    outputs[entries, 0] = 0.75 * _calibrated(left_out, given) + 0.25 * _calibrated(outputs[entries, 0], given)
    return outputs


def _calibrated(logits: np.ndarray, given: np.ndarray) -> np.ndarray:
    rows = np.arange(len(given))
    return logits * max(np.geomspace(0.1, 30, 40), key=lambda factor: log_softmax(logits * factor)[rows, given].sum())
