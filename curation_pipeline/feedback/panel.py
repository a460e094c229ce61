"""Each item's score from all the answers about it, and from a model's prediction where there is one.

An item's score is its prediction plus a normal deviation. A rating is the score plus its rater's bias plus normal
noise, and a comparison follows Bradley and Terry. The variances are estimated from the answers. The posterior is
Laplace's, with the items taken as independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from curation_pipeline.feedback.answers import Answers

_ROUNDS = 6
_FEWEST_REPEATS = 5  # degrees of freedom, for the noise to be told from the items' own deviations
_RATER_PRIOR_ROWS = 20  # a rater's noise is shrunk to the usual one as if by this many answers
_VARIANCES = np.geomspace(1e-3, 4, 37)
_TINY = 1e-9


@dataclass
class Voice:
    """One source in a panel. It sees an item's score times `gain`, and for ratings plus `offset`.

    Fitting fills in each row's `bias` and `noise` (a variance), in the source's own units.
    """

    answers: Answers
    weight: np.ndarray
    gain: float = 1.0
    offset: float = 0.0
    bias: np.ndarray = field(init=False)
    noise: np.ndarray = field(init=False)
    level_variance: float = 0.0  # of all scores together: other raters would be a little kinder or harsher

    def __post_init__(self) -> None:
        self.bias, self.noise = np.zeros(len(self.weight)), np.full(len(self.weight), self.gain**2 / 2)

    def pulls(self, score: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, and for each entry its slope and its curvature in that item's score."""
        answers = self.answers
        if not answers.kind.compares:
            residual = answers.target - self.offset - self.bias - self.gain * score[answers.item]
            precision = self.weight / self.noise
            return -float(precision @ residual**2) / 2, self.gain * precision * residual, self.gain**2 * precision
        row, first, second, share, weight = answers.duels
        lead, weight = self.gain * (score[answers.item[first]] - score[answers.item[second]]), weight * self.weight[row]
        wins, size = expit(lead), len(answers.item)
        slope, curvature = self.gain * weight * (share - wins), self.gain**2 * weight * wins * (1 - wins)
        return (
            float(weight @ (share * lead - np.logaddexp(0, lead))),
            np.bincount(first, slope, size) - np.bincount(second, slope, size),
            np.bincount(first, curvature, size) + np.bincount(second, curvature, size),
        )


class Panel:
    """`score` and `variance` are each item's posterior. With no `prediction`, only the answers count."""

    def __init__(self, voices: Sequence[Voice], items: int, prediction: np.ndarray | None = None) -> None:
        self.voices, self._items = voices, items
        self._prediction = np.zeros(items) if prediction is None else prediction
        self._prior, self._prior_variance = self._prediction, 1.0
        self.score, self.variance = self._prediction.copy(), np.ones(items)
        rated = [voice for voice in voices if not voice.answers.kind.compares]
        for turn in range(_ROUNDS):
            for voice in rated:
                if turn:
                    self._fit_biases(voice)
                self._fit_noise(voice)
            if turn:
                self._fit_prior()
            self._solve()

    def left_out(self, voice: Voice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry: its item's score and variance without that voter's answers, and how many others answered.

        Exact for ratings, and one Newton step for comparisons.
        """
        answers = voice.answers
        _, slope, curvature = voice.pulls(self.score)
        voter = np.repeat(answers.voter, answers.sizes)
        meetings, own = np.unique(voter * self._items + answers.item, return_inverse=True)
        precision = 1 / self.variance[answers.item] - np.bincount(own, curvature)[own]
        variance = 1 / np.maximum(precision, 1 / self._prior_variance)
        others = np.bincount(meetings % self._items, minlength=self._items)[answers.item] - 1
        return self.score[answers.item] - np.bincount(own, slope)[own] * variance, variance, others

    def _pulls(self, score: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        total, slope, curvature = 0.0, np.zeros(self._items), np.zeros(self._items)
        for voice in self.voices:
            likelihood, own_slope, own_curvature = voice.pulls(score)
            total += likelihood
            slope += np.bincount(voice.answers.item, own_slope, self._items)
            curvature += np.bincount(voice.answers.item, own_curvature, self._items)
        return total, slope, curvature

    def _solve(self) -> None:
        start = self.score
        unit = (self._pulls(start)[2] + 1 / self._prior_variance) ** -0.5

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            score = start + step * unit
            likelihood, slope, _ = self._pulls(score)
            away = (score - self._prior) / self._prior_variance
            return float(away @ (score - self._prior)) / 2 - likelihood, (away - slope) * unit

        step = np.zeros(self._items)
        if any(voice.answers.kind.compares for voice in self.voices):
            step = minimize(objective, step, jac=True, method="L-BFGS-B", options={"maxiter": 25, "maxcor": 5}).x
        else:
            step = -objective(step)[1]  # in these units the objective is exactly round
        self.score = start + step * unit
        self.variance = 1 / (self._pulls(self.score)[2] + 1 / self._prior_variance)

    def _fit_prior(self) -> None:
        """How far the prediction can be believed: a line through it, and the variance that is left about that."""
        _, slope, curvature = self._pulls(self.score)
        seen = curvature > _TINY
        if seen.sum() < 3:
            return
        alone, noise = self.score[seen] + slope[seen] / curvature[seen], 1 / curvature[seen]
        weight = 1 / (noise + self._prior_variance)
        centre, level = (np.average(values, weights=weight) for values in (self._prediction[seen], alone))
        centred = self._prediction[seen] - centre
        # Two items' worth of belief in the prediction's own scale steadies a few items' slope.
        belief = 2 * float(weight.mean() * centred.var()) + _TINY
        gain = np.clip(((weight * centred) @ (alone - level) + belief) / (weight @ centred**2 + belief), 0, 3)
        self._prior = level + gain * (self._prediction - centre)
        step = len(alone) // 20_000 + 1
        squares, totals = (alone - self._prior[seen])[::step] ** 2, _VARIANCES[:, None] + noise[::step]
        # The log term keeps the estimate off zero, where the answers would count for nothing and intervals vanish.
        fits = np.log(_VARIANCES) - (np.log(totals) + squares / totals).sum(1)
        self._prior_variance = float(_VARIANCES[fits.argmax()])

    def _fit_biases(self, voice: Voice) -> None:
        answers = voice.answers
        named = answers.rater >= 0
        if len(np.unique(answers.rater[named])) < 2:
            return
        score, variance, _ = self.left_out(voice)
        rater = answers.rater[named]
        precision = (voice.weight / (voice.noise + voice.gain**2 * variance))[named]
        told = np.bincount(rater, precision) + _TINY
        raw = np.bincount(rater, precision * (answers.target - voice.offset - voice.gain * score)[named]) / told
        raw -= np.average(raw, weights=told)
        spread = max(float(np.average(raw**2 - 1 / told, weights=told)), 0.0)
        voice.level_variance = spread / len(raw) / voice.gain**2
        voice.bias[named] = (raw * spread / (spread + 1 / told))[rater]

    def _fit_noise(self, voice: Voice) -> None:
        """From the spread among the answers to one item. Without such repeats, half of what the model misses."""
        answers, counted = voice.answers, (voice.weight > 0) * 1.0
        values, floor = answers.target - voice.offset - voice.bias, 1e-4 * voice.gain**2
        count = np.bincount(answers.item, counted).clip(1)[answers.item]
        freedom = counted * (1 - 1 / count)
        if freedom.sum() < _FEWEST_REPEATS or answers.are_copies:
            missed = counted @ (values - voice.gain * self._prior[answers.item]) ** 2 / max(counted.sum(), 1)
            voice.noise = max(float(missed) / 2, floor) * count  # so that an item's few repeats count as one
            return
        squares = counted * (values - np.bincount(answers.item, counted * values)[answers.item] / count) ** 2
        usual = max(float(squares.sum() / freedom.sum()), floor)
        own = np.bincount(answers.rater + 1, squares) + _RATER_PRIOR_ROWS * usual
        voice.noise = (own / (np.bincount(answers.rater + 1, freedom) + _RATER_PRIOR_ROWS))[answers.rater + 1]


def own_panel(answers: Answers, weight: np.ndarray | None = None) -> tuple[Panel, Voice]:
    """One source's answers by themselves, with no model."""
    weight = np.ones(len(answers)) if weight is None else weight
    if answers.kind.compares:
        voice = Voice(answers, weight)
    else:
        voice = Voice(answers, weight, float(answers.target.std()) or 1.0, float(answers.target.mean()))
    return Panel([voice], int(answers.item.max()) + 1), voice
