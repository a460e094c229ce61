"""Bayesian linear regression on ratings, comparisons and classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from curation_pipeline.app.taste.features import ImageFeatures

_PENALTIES = 2.0 ** np.arange(-4, 6, 0.5)
_PRIOR_SPREAD = 0.4
_RATINGS_OF_AN_AVERAGE_IMAGE = 12
_OF_A_DIFFERENCE = 0.5  # about the mean vote, from -1 to 1, for a lead of one standard deviation


class TrainingRows(NamedTuple):
    """Answers as arrays. A comparison has a `second` image and a target of 1, or 0 for a tie.

    The winner is `first`, and a choice among K is K - 1 comparisons.
    """

    first: np.ndarray  # rows
    second: np.ndarray  # rows, or -1
    target: np.ndarray  # [n, outputs]; one-hot for classes
    scale: np.ndarray  # ratings that share this number are on one scale; -1 for a comparison
    answer: np.ndarray  # which answer it is from

    def take(self, wanted: np.ndarray) -> "TrainingRows":
        return TrainingRows(*(own[wanted] for own in self))


class PriorScore(NamedTuple):
    """A standardised score for every row, and the weight that it has until the answers say otherwise."""

    values: np.ndarray
    weight: float
    may_know_answers: bool = False  # true of a checkpoint, which a run trains on the same ones


@dataclass(frozen=True)
class Regression:
    """What is fitted: the features, with the priors as more columns.

    `middle` is the rating on scale 0 that an average image is taken to have. It is for ratings that add to labels from
    elsewhere, and so may all be of bad images. Without it, the rated images are taken to be average.
    """

    features: ImageFeatures
    priors: Sequence[PriorScore] = ()
    middle: float | None = None

    @property
    def ratings_of_an_average_image(self) -> np.ndarray:
        """Made-up ratings that stand for `middle`, half of them a step above it and half a step below."""
        if self.middle is None:
            return np.zeros(0)
        return self.middle + np.resize([1.0, -1.0], _RATINGS_OF_AN_AVERAGE_IMAGE)

    def columns(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [self.features.columns[rows], *(_PRIOR_SPREAD * own.values[rows] for own in self.priors)]
        )

    def start(self, outputs: int) -> np.ndarray:
        weights = np.r_[np.zeros(self.features.columns.shape[1]), [own.weight / _PRIOR_SPREAD for own in self.priors]]
        return weights[:, None].repeat(outputs, 1)

    def equations(self, lessons: TrainingRows) -> tuple[np.ndarray, np.ndarray]:
        """Inputs [n, columns], and what the start leaves of the targets. Each `scale` is standardised."""
        inputs = self.columns(lessons.first).astype(float)
        targets = lessons.target.astype(float)
        paired = lessons.second >= 0
        inputs[paired] = _OF_A_DIFFERENCE * (inputs[paired] - self.columns(lessons.second[paired]))
        scales = lessons.scale
        if (scales == 0).any():
            made_up = self.ratings_of_an_average_image
            inputs = np.vstack([inputs, np.zeros((len(made_up), inputs.shape[1]))])
            targets = np.vstack([targets, made_up[:, None].repeat(targets.shape[1], 1)])
            scales = np.append(scales, np.zeros(len(made_up), int))
        for scale in np.unique(scales[scales >= 0]):
            on_scale = scales == scale
            centred = targets[on_scale] - targets[on_scale].mean(0)
            spread = np.sqrt(np.square(centred).sum(1).mean())
            if spread > 1e-9:
                inputs[on_scale] -= inputs[on_scale].mean(0)
                targets[on_scale] = centred / spread
            else:  # one value throughout, such as a first few likes, says nothing yet
                inputs[on_scale] = targets[on_scale] = 0
        return inputs, targets - inputs @ self.start(targets.shape[1])

    def class_bias(self, lessons: TrainingRows, weights: np.ndarray) -> np.ndarray:
        """[outputs]: what makes a common class likelier. A score needs none."""
        if weights.shape[1] == 1 or not len(lessons.first):
            return np.zeros(weights.shape[1])
        spread = np.sqrt(lessons.target.var(0).sum()).clip(1e-6)
        return lessons.target.mean(0) / spread - self.columns(lessons.first).mean(0) @ weights

    def weights(self, lessons: TrainingRows, penalty: float) -> np.ndarray:
        """[columns, outputs]. With fewer lessons than columns, the smaller system is solved."""
        inputs, left = self.equations(lessons)
        if len(inputs) < inputs.shape[1]:
            change = inputs.T @ np.linalg.solve(inputs @ inputs.T + penalty * np.eye(len(inputs)), left)
        else:
            change = np.linalg.solve(inputs.T @ inputs + penalty * np.eye(inputs.shape[1]), inputs.T @ left)
        return self.start(left.shape[1]) + change


@dataclass(frozen=True)
class TasteHead:
    problem: Regression
    penalty: float
    outputs: np.ndarray  # [rows, outputs]
    _doubt: np.ndarray  # [columns, columns]: times its own transpose, the weights' covariance

    @classmethod
    def fit(cls, problem: Regression, lessons: TrainingRows) -> Self:
        """The penalty is the likeliest under the answers, with a weak pull toward 1 while they are few."""
        inputs, left = problem.equations(lessons)
        strengths, axes = np.linalg.eigh(inputs.T @ inputs)
        strengths, along = strengths.clip(0), axes.T @ inputs.T @ left
        explained = (np.square(along).sum(1) / (strengths + _PENALTIES[:, None])).sum(1)
        noise = (np.square(left).sum() - explained).clip(1e-9) / max(left.size, 1)
        cost = left.size * np.log(noise) + left.shape[1] * np.log1p(strengths / _PENALTIES[:, None]).sum(1)
        best = int(np.argmin(cost + 2 * np.log(_PENALTIES) ** 2))
        shrunk = strengths + _PENALTIES[best]
        weights = problem.start(left.shape[1]) + axes @ (along / shrunk[:, None])
        width = problem.features.columns.shape[1]
        outputs = problem.features.columns @ weights[:width].astype(np.float32)
        outputs += problem.class_bias(lessons, weights)
        for prior, own in zip(problem.priors, weights[width:], strict=True):
            outputs += _PRIOR_SPREAD * prior.values[:, None] * own
        return cls(problem, float(_PENALTIES[best]), outputs, axes * np.sqrt(max(noise[best], 0.1) / shrunk))

    def deviation(self, rows: np.ndarray) -> np.ndarray:
        """How unsure the head is of each row's score."""
        return np.linalg.norm(self.problem.columns(rows) @ self._doubt, axis=1)
