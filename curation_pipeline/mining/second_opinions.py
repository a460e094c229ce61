"""What other judgements say of a label, beyond an out-of-fold linear head. No label is ever evidence for itself."""

import numpy as np
import torch

from curation_pipeline.feedback.answers import Answers
from curation_pipeline.feedback.kinds.base import log_softmax
from curation_pipeline.feedback.panel import Panel, Voice
from curation_pipeline.feedback.raters import other_raters_classes
from curation_pipeline.reward.learner import Learner
from curation_pipeline.reward.metrics import by_source
from curation_pipeline.reward.tasks import Task

_EFFECT_VARIANCE = 2.0  # in squared log-odds
_EFFECT_FOLDS = 10


def with_other_ratings(answers: Answers, predicted: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each rating: what its rater would be expected to say, by the head and the other raters, and the spread."""
    if np.bincount(answers.item).max() < 2 and len(np.unique(answers.rater)) < 2:
        return predicted.astype(np.float64), np.ones(len(answers))
    voice = Voice(answers, trust, float(answers.target.std()) or 1.0, float(answers.target.mean()))
    by_item = np.bincount(answers.item, predicted) / np.bincount(answers.item).clip(1)
    score, variance, _ = Panel([voice], len(by_item), (by_item - voice.offset) / voice.gain).left_out(voice)
    return voice.offset + voice.bias + voice.gain * score, np.sqrt(voice.noise + voice.gain**2 * variance)


def with_other_classes(task: Task, outputs: np.ndarray, raters: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Adds the other raters' votes for an image to the head's probabilities, which count as two votes."""
    outputs = outputs.copy()
    for _, rows in by_source(task, task.train):
        votes, entries = other_raters_classes(task.answers(rows, raters), trust[rows]), task.offsets[rows]
        belief = 2 * np.exp(log_softmax(outputs[entries, 0]))
        belief[:, : votes.shape[1]] += votes
        outputs[entries, 0] = log_softmax(np.log(belief + 1e-9))
    return outputs


def with_image_effects(task: Task, outputs: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Moves each image's score by how it fared in its other comparisons, which an out-of-fold head never sees."""
    rows = task.train[np.array([source.kind.compares for source in task.sources])[task.source[task.train]]]
    entries = task.entries_of(rows)
    if not len(rows) or np.bincount(task.item[entries]).max() < 2:
        return outputs
    folds, moved = np.random.default_rng(seed).integers(_EFFECT_FOLDS, size=len(rows)), outputs.copy()
    for fold in range(_EFFECT_FOLDS):
        effects = _fit_effects(task, rows[folds != fold], outputs, weights)
        own = task.entries_of(rows[folds == fold])
        moved[own, 0, 0] += effects.numpy()[task.item[own]]
    return moved


@torch.enable_grad()
def _fit_effects(task: Task, rows: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> torch.Tensor:
    meetings = np.bincount(task.item[task.entries_of(rows)], minlength=len(task.items))
    unit = torch.from_numpy((0.15 * meetings + 1 / _EFFECT_VARIANCE) ** -0.5).float()
    free = torch.zeros(len(task.items), requires_grad=True)
    parts = [
        (
            task.sources[b.source],
            torch.from_numpy(outputs[b.entries][:, :, 0]),
            torch.from_numpy(task.item[b.entries]),
            task.standard_labels(b, task.linear_scales),
            torch.from_numpy(weights[b.rows]),
        )
        for b in task.batches(rows)
    ]
    optimiser = torch.optim.LBFGS([free], max_iter=10, history_size=5, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimiser.zero_grad()
        effects = free * unit
        total = effects.square().sum(dtype=torch.float64) / (2 * _EFFECT_VARIANCE)
        for source, scores, items, labels, weight in parts:
            shifted = scores + effects.index_select(0, items.flatten()).view_as(scores)
            total = total + (source.kind.loss(shifted, *labels, source.kind.losses[0]) * weight).sum()
        total.backward()
        return total.detach()

    optimiser.step(objective)
    return (free * unit).detach()


def with_kernel_opinion(learner: Learner, outputs: np.ndarray, suspicion: np.ndarray) -> np.ndarray:
    """Blends in kernel ridge regression on the classes, each row left out in turn.

    It follows a class's curved shape, and its squared loss is not pulled about by wrong labels as a logistic one is.
    """
    task = learner.task
    entries = task.offsets[task.train]
    features = learner.design.rows(task.item[entries])[:, 0]
    given = task.target[entries, 0].astype(int)
    one_hot = torch.eye(task.outputs)[given]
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
