"""Each item's score from all the answers about it, and from a model's prediction where there is one.

An item's score is its prediction plus a normal deviation. A rating is the score plus its rater's bias plus normal
noise, and a comparison follows Bradley and Terry. The variances are estimated from the answers. The posterior is
Laplace's, with the items taken as independent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.bias import Residuals, fit_biases

_ROUNDS = 6
_FEWEST_REPEATS = 5  # degrees of freedom, for the noise to be told from the items' own deviations
_RATER_PRIOR_ROWS = 20  # a rater's noise is shrunk to the usual one as if by this many answers
_VARIANCES = np.geomspace(1e-3, 4, 37)
_TINY = 1e-9
_DUELS_AT_ONCE = 8192


@dataclass
class SourceLikelihood:
    """One source in a panel. It sees an item's score times `gain`, and for ratings plus `offset`.

    Fitting fills in each row's `bias` and `noise` (a variance), in the source's own units.
    """

    answers: SourceAnswers
    weight: np.ndarray
    gain: float = 1.0
    offset: float = 0.0
    bias: np.ndarray = field(init=False)
    noise: np.ndarray = field(init=False)
    level_variance: float = 0.0  # of all scores together: other raters would be a little kinder or harsher

    def __post_init__(self) -> None:
        self.bias, self.noise = np.zeros(len(self.weight)), np.full(len(self.weight), self.gain**2 / 2)

    def pulls(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns for each entry the slope and the curvature of the log-likelihood in its item's score."""
        answers = self.answers
        if not answers.kind.compares:
            precision = self.weight / self.noise
            return self.gain * precision * self._residual(score), self.gain**2 * precision
        (_, first, second, share, _), (one, other, weight) = answers.pairwise, self._duels
        wins, size = expit(self.gain * (score[one] - score[other])), len(answers.item)
        slope, curvature = self.gain * weight * (share - wins), self.gain**2 * weight * wins * (1 - wins)
        return (
            np.bincount(first, slope, size) - np.bincount(second, slope, size),
            np.bincount(first, curvature, size) + np.bincount(second, curvature, size),
        )

    def likelihood(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the log-likelihood, and its slope in each item's score."""
        if not self.answers.kind.compares:
            residual, precision = self._residual(score), self.weight / self.noise
            by_item = np.bincount(self.answers.item, self.gain * precision * residual, len(score))
            return -float(precision @ residual**2) / 2, by_item
        total, slope = 0.0, np.empty(len(self.answers.pairwise.row))
        for part, lead in self._leads(score):
            share, weight = self.answers.pairwise.win_share[part], self._duels[2][part]
            # One exponential serves both results, in a fraction of the time of `logaddexp` and `expit`.
            favourite = 1 / (1 + np.exp(-np.abs(lead)))
            total += weight @ (share * lead - np.maximum(lead, 0) + np.log(favourite))
            slope[part] = weight * (share - 0.5 - np.copysign(favourite - 0.5, lead))
        one, other, _ = self._duels
        return float(total), self.gain * (np.bincount(one, slope, len(score)) - np.bincount(other, slope, len(score)))

    def curvature(self, score: np.ndarray) -> np.ndarray:
        """Returns the curvature of the log-likelihood in each item's score."""
        if not self.answers.kind.compares:
            return np.bincount(self.answers.item, self.pulls(score)[1], len(score))
        one, other, weight = self._duels
        bend = np.empty(len(weight))
        for part, lead in self._leads(score):
            odds = np.exp(-np.abs(lead))
            bend[part] = weight[part] * odds / (1 + odds) ** 2
        return self.gain**2 * (np.bincount(one, bend, len(score)) + np.bincount(other, bend, len(score)))

    def _residual(self, score: np.ndarray) -> np.ndarray:
        return self.answers.target - self.offset - self.bias - self.gain * score[self.answers.item]

    @cached_property
    def _duels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each duel's two items and its weight."""
        row, first, second, _, weight = self.answers.pairwise
        item = self.answers.item.astype(np.intp, copy=False)
        return item[first], item[second], weight * self.weight[row]

    def _leads(self, score: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields by how much each duel's first item leads, in parts that stay in the processor's cache."""
        one, other, _ = self._duels
        for start in range(0, len(one), _DUELS_AT_ONCE):
            part = slice(start, start + _DUELS_AT_ONCE)
            yield part, self.gain * (score.take(one[part]) - score.take(other[part]))


class LatentScoreModel:
    """`score` and `variance` are each item's posterior. With no `prediction`, only the answers count."""

    def __init__(self, voices: Sequence[SourceLikelihood], items: int, prediction: np.ndarray | None = None) -> None:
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
            if rated or not turn:
                self._measure_curvature()
            if turn:
                self._fit_prior()
            self._solve()

    def leave_rater_out(self, voice: SourceLikelihood) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry: its item's score and variance without that voter's answers, and how many others answered.

        The result is exact for ratings, and takes one Newton step for comparisons.
        """
        answers = voice.answers
        slope, curvature = voice.pulls(self.score)
        own, others = answers.meetings
        precision = 1 / self.variance[answers.item] - np.bincount(own, curvature)[own]
        variance = 1 / np.maximum(precision, 1 / self._prior_variance)
        return self.score[answers.item] - np.bincount(own, slope)[own] * variance, variance, others

    def _likelihood(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        found = [voice.likelihood(score) for voice in self.voices]
        return sum(total for total, _ in found), sum((slope for _, slope in found), np.zeros(self._items))

    def _solve(self) -> None:
        start = self.score
        unit = (self._curvature + 1 / self._prior_variance) ** -0.5

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            score = start + step * unit
            likelihood, slope = self._likelihood(score)
            away = (score - self._prior) / self._prior_variance
            return float(away @ (score - self._prior)) / 2 - likelihood, (away - slope) * unit

        step = np.zeros(self._items)
        if any(voice.answers.kind.compares for voice in self.voices):
            step = minimize(objective, step, jac=True, method="L-BFGS-B", options={"maxiter": 25, "maxcor": 5}).x
        else:
            step = -objective(step)[1]  # in these units the objective is exactly round
        self.score = start + step * unit
        self._measure_curvature()
        self.variance = 1 / (self._curvature + 1 / self._prior_variance)

    def _measure_curvature(self) -> None:
        self._curvature = sum((voice.curvature(self.score) for voice in self.voices), np.zeros(self._items))

    def _fit_prior(self) -> None:
        """How far the prediction can be believed: a line through it, and the variance that is left about that."""
        slope, curvature = self._likelihood(self.score)[1], self._curvature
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
        squares, noise = (alone - self._prior[seen])[::step] ** 2, noise[::step].copy()
        misfits = [(np.log(total) + squares / total).sum() for total in (noise + value for value in _VARIANCES)]
        # The log term keeps the estimate off zero, where the answers would count for nothing and intervals vanish.
        fits = np.log(_VARIANCES) - misfits
        self._prior_variance = float(_VARIANCES[fits.argmax()])

    def _fit_biases(self, voice: SourceLikelihood) -> None:
        answers = voice.answers
        named = answers.rater >= 0
        raters = len(np.unique(answers.rater[named]))
        if raters < 2:
            return
        score, variance, others = self.leave_rater_out(voice)
        prior = self._prior[answers.item]
        models_part = variance / self._prior_variance
        residuals = Residuals(
            rater=answers.rater,
            residual=answers.target - voice.offset - voice.gain * score,
            precision=voice.weight / (voice.noise + voice.gain**2 * variance),
            is_shared=others > 0,
            lean=voice.gain * models_part * (prior - prior.mean()),
        )
        voice.bias[named], bias_variance = fit_biases(Residuals(*(values[named] for values in residuals)))
        voice.level_variance = bias_variance / raters / voice.gain**2

    def _fit_noise(self, voice: SourceLikelihood) -> None:
        """The noise is the spread among an item's answers, or without repeats half of what the model misses."""
        answers, counted = voice.answers, (voice.weight > 0) * 1.0
        values, floor = answers.target - voice.offset - voice.bias, 1e-4 * voice.gain**2
        count = np.bincount(answers.item, counted).clip(1)[answers.item]
        freedom = counted * (1 - 1 / count)
        if freedom.sum() < _FEWEST_REPEATS or answers.repeats_are_copies:
            missed = counted @ (values - voice.gain * self._prior[answers.item]) ** 2 / max(counted.sum(), 1)
            voice.noise = max(float(missed) / 2, floor) * count  # so that an item's few repeats count as one
            return
        squares = counted * (values - np.bincount(answers.item, counted * values)[answers.item] / count) ** 2
        usual = max(float(squares.sum() / freedom.sum()), floor)
        own = np.bincount(answers.rater + 1, squares) + _RATER_PRIOR_ROWS * usual
        voice.noise = (own / (np.bincount(answers.rater + 1, freedom) + _RATER_PRIOR_ROWS))[answers.rater + 1]


def fit_latent_scores(
    answers: SourceAnswers, weight: np.ndarray | None = None
) -> tuple[LatentScoreModel, SourceLikelihood]:
    """Fits a panel to one source's answers by themselves, with no model."""
    weight = np.ones(len(answers)) if weight is None else weight
    if answers.kind.compares:
        voice = SourceLikelihood(answers, weight)
    else:
        voice = SourceLikelihood(answers, weight, float(answers.target.std()) or 1.0, float(answers.target.mean()))
    return LatentScoreModel([voice], int(answers.item.max()) + 1), voice
