"""Estimates a latent score for each item (an image under a prompt) from all the ratings and comparisons of it.

The model is hierarchical:

    score[item]   ~ Normal(a line through a head's prediction for the item, prior variance)
    rating        ~ Normal(offset + gain * score[item] + bias[rater], noise[rater])
    P(a beats b)  = sigmoid(gain * (score[a] - score[b]))                              (Bradley-Terry)

A *head* is a model that predicts a score from the image. A *source* is the answers of one feedback file, and each has
its own gain and offset, which are given. The line, the variances and the biases are estimated from the answers
(empirical Bayes), in turn with the scores. The posterior of the scores is a Laplace approximation that takes the items
as independent. *Curvature* here is minus the second derivative of a log-likelihood.

A *row* is one answer, and an *entry* is one of its images, so for ratings the two are the same. Comparisons of any size
are broken up into *pairs* of entries.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from curation_pipeline.core.compute.blas_threads import one_blas_thread
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.bias import Residuals, fit_biases

_ROUNDS = 6
_MIN_DEGREES_OF_FREEDOM = 5  # among repeated ratings, for the noise to be told from the items' own deviations
_NOISE_PRIOR_ANSWERS = 20  # a rater's noise is shrunk towards the usual noise as if by this many answers
_MIN_NOISE = 1e-4  # a variance, in the units of the score
_PRIOR_VARIANCE_GRID = np.geomspace(1e-3, 4, 37)
_MIN_ITEMS_TO_FIT_PRIOR = 3
_MAX_ITEMS_TO_FIT_VARIANCE = 20_000
_MAX_PRIOR_SLOPE = 3
_PAIRS_PER_BLOCK = 8192  # so that a block stays in the processor's cache
_TINY = 1e-9


class _ItemPairs(NamedTuple):
    """The numbers of the two items in each of a source's pairs, and the pair's weight. All arrays are [pairs]."""

    first: np.ndarray
    second: np.ndarray
    weight: np.ndarray  # the pair's weight times its row's


class LeftOutEstimate(NamedTuple):
    """What is known of each entry's item without the answers of that entry's rater. All arrays are [entries]."""

    score: np.ndarray
    variance: np.ndarray
    other_rater_counts: np.ndarray  # how many other raters judged the item


@dataclass
class SourceLikelihood:
    """The likelihood of one source's answers as a function of the items' scores [items].

    `LatentScoreModel` fills in the last three attributes as it fits.

    Attributes:
        answers: The source's ratings or comparisons.
        weight: [rows], how much each answer counts.
        gain: How many units of this source's ratings, or of its log-odds, one unit of score makes.
        offset: For ratings, the rating that a score of zero stands for.
        bias: [rows], the bias of each rating's rater, in the source's units.
        noise: [rows], the variance of each rating, in the source's units.
        level_variance: The variance that all scores share, since other raters would be a little kinder or harsher.
    """

    answers: SourceAnswers
    weight: np.ndarray
    gain: float = 1.0
    offset: float = 0.0
    bias: np.ndarray = field(init=False)
    noise: np.ndarray = field(init=False)
    level_variance: float = 0.0

    def __post_init__(self) -> None:
        self.bias = np.zeros(len(self.weight))
        self.noise = np.full(len(self.weight), self.gain**2 / 2)

    def derivatives_by_entry(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what each entry adds to the gradient and to the curvature in its item's score. Both are [entries]."""
        if not self.answers.kind.compares:
            precision = self.weight / self.noise
            return self.gain * precision * self._residuals(score), self.gain**2 * precision
        outcomes = self.answers.pairwise
        pairs = self._item_pairs
        p_first_wins = expit(self.gain * (score[pairs.first] - score[pairs.second]))
        gradient = self.gain * pairs.weight * (outcomes.win_share - p_first_wins)
        curvature = self.gain**2 * pairs.weight * p_first_wins * (1 - p_first_wins)
        entry_count = len(self.answers.item)
        return (
            np.bincount(outcomes.first, gradient, entry_count) - np.bincount(outcomes.second, gradient, entry_count),
            np.bincount(outcomes.first, curvature, entry_count) + np.bincount(outcomes.second, curvature, entry_count),
        )

    def log_likelihood(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the log-likelihood of the answers up to a constant, and its gradient [items] in the scores."""
        if not self.answers.kind.compares:
            residuals = self._residuals(score)
            precision = self.weight / self.noise
            gradient = np.bincount(self.answers.item, self.gain * precision * residuals, len(score))
            return -float(precision @ residuals**2) / 2, gradient
        pairs = self._item_pairs
        total = 0.0
        d_margin = np.empty(len(pairs.weight))
        for block, margin in self._margins_in_blocks(score):
            win_share = self.answers.pairwise.win_share[block]
            weight = pairs.weight[block]
            # One exponential serves both results, in a fraction of the time of `logaddexp` and `expit`.
            p_leader_wins = 1 / (1 + np.exp(-np.abs(margin)))
            total += weight @ (win_share * margin - np.maximum(margin, 0) + np.log(p_leader_wins))
            d_margin[block] = weight * (win_share - 0.5 - np.copysign(p_leader_wins - 0.5, margin))
        by_item = np.bincount(pairs.first, d_margin, len(score)) - np.bincount(pairs.second, d_margin, len(score))
        return float(total), self.gain * by_item

    def curvature(self, score: np.ndarray) -> np.ndarray:
        """Returns [items] the curvature of the log-likelihood in each item's score."""
        if not self.answers.kind.compares:
            _, by_entry = self.derivatives_by_entry(score)
            return np.bincount(self.answers.item, by_entry, len(score))
        pairs = self._item_pairs
        by_pair = np.empty(len(pairs.weight))
        for block, margin in self._margins_in_blocks(score):
            odds = np.exp(-np.abs(margin))
            by_pair[block] = pairs.weight[block] * odds / (1 + odds) ** 2
        by_item = np.bincount(pairs.first, by_pair, len(score)) + np.bincount(pairs.second, by_pair, len(score))
        return self.gain**2 * by_item

    def _residuals(self, score: np.ndarray) -> np.ndarray:
        """Returns [rows] each rating less what its item's score and its rater's bias lead one to expect."""
        return self.answers.target - self.offset - self.bias - self.gain * score[self.answers.item]

    @cached_property
    def _item_pairs(self) -> _ItemPairs:
        outcomes = self.answers.pairwise
        item = self.answers.item.astype(np.intp, copy=False)
        return _ItemPairs(item[outcomes.first], item[outcomes.second], outcomes.weight * self.weight[outcomes.row])

    def _margins_in_blocks(self, score: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields a slice of the pairs at a time, with the log-odds that each one's first item wins."""
        pairs = self._item_pairs
        for start in range(0, len(pairs.first), _PAIRS_PER_BLOCK):
            block = slice(start, start + _PAIRS_PER_BLOCK)
            yield block, self.gain * (score.take(pairs.first[block]) - score.take(pairs.second[block]))


class LatentScoreModel:
    """The posterior of each item's score, given the answers of some sources. Creating it fits it.

    Args:
        sources: The likelihood of each source. Their biases and noise are fitted in place.
        item_count: How many items the sources' item numbers refer to.
        prediction: [items], a head's prediction of each score. Without it, only the answers count.

    Attributes:
        score: [items], the posterior mode.
        variance: [items], the posterior variance.
    """

    def __init__(
        self, sources: Sequence[SourceLikelihood], item_count: int, prediction: np.ndarray | None = None
    ) -> None:
        self._sources = sources
        self._item_count = item_count
        self._prediction = np.zeros(item_count) if prediction is None else prediction
        self._prior_mean = self._prediction
        self._prior_variance = 1.0
        self.score = self._prediction.copy()
        self.variance = np.ones(item_count)

        # Biases and the prior are judged against scores, so they wait until a first round has given some.
        rating_sources = [source for source in sources if not source.answers.kind.compares]
        for source in rating_sources:
            self._fit_noise(source)
        self._update_curvature()
        self._fit_scores()
        for _ in range(_ROUNDS - 1):
            for source in rating_sources:
                self._fit_biases(source)
                self._fit_noise(source)
            if rating_sources:  # their noise has changed
                self._update_curvature()
            self._fit_prior()
            self._fit_scores()

    def leave_rater_out(self, source: SourceLikelihood) -> LeftOutEstimate:
        """Returns, for each entry of a source, its item's posterior without that rater's answers about the item.

        The result is exact for ratings, and takes one Newton step for comparisons.
        """
        answers = source.answers
        group = answers.rater_and_item
        gradient, curvature = source.derivatives_by_entry(self.score)
        precision = 1 / self.variance[answers.item] - np.bincount(group, curvature)[group]
        variance = 1 / np.maximum(precision, 1 / self._prior_variance)
        score = self.score[answers.item] - np.bincount(group, gradient)[group] * variance
        return LeftOutEstimate(score, variance, answers.other_rater_counts)

    def _log_likelihood(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the log-likelihood of all sources' answers, and its gradient [items]."""
        total = 0.0
        gradient = np.zeros(self._item_count)
        for source in self._sources:
            source_total, source_gradient = source.log_likelihood(score)
            total += source_total
            gradient += source_gradient
        return total, gradient

    def _update_curvature(self) -> None:
        """Sets `_curvature` [items] to that of all sources' log-likelihood at the present scores."""
        self._curvature = sum((source.curvature(self.score) for source in self._sources), np.zeros(self._item_count))

    def _fit_scores(self) -> None:
        """Moves `score` to the posterior mode under the present prior, biases and noise, and updates `variance`."""
        start = self.score
        # The solver steps in posterior standard deviations, in which the objective is about equally curved all round.
        step_unit = (self._curvature + 1 / self._prior_variance) ** -0.5

        def negative_log_posterior(step: np.ndarray) -> tuple[float, np.ndarray]:
            score = start + step * step_unit
            log_likelihood, gradient = self._log_likelihood(score)
            from_prior = score - self._prior_mean
            penalty_gradient = from_prior / self._prior_variance
            penalty = float(penalty_gradient @ from_prior) / 2
            return penalty - log_likelihood, (penalty_gradient - gradient) * step_unit

        no_step = np.zeros(self._item_count)
        if any(source.answers.kind.compares for source in self._sources):
            options = {"maxiter": 25, "maxcor": 5}
            with one_blas_thread():
                step = minimize(negative_log_posterior, no_step, jac=True, method="L-BFGS-B", options=options).x
        else:
            # With only ratings the Hessian is the identity, so one step against the gradient reaches the optimum.
            _, gradient = negative_log_posterior(no_step)
            step = -gradient
        self.score = start + step * step_unit
        self._update_curvature()
        self.variance = 1 / (self._curvature + 1 / self._prior_variance)

    def _fit_prior(self) -> None:
        """Sets the prior's mean [items] to a line through the prediction, and its variance to what that line misses."""
        has_answers = self._curvature > _TINY
        if has_answers.sum() < _MIN_ITEMS_TO_FIT_PRIOR:
            return
        # Each item's score by its answers alone (one Newton step on the likelihood), and that estimate's variance.
        _, gradient = self._log_likelihood(self.score)
        observed = self.score[has_answers] + gradient[has_answers] / self._curvature[has_answers]
        observed_variance = 1 / self._curvature[has_answers]

        # Weighted least squares. Two items' worth of belief in a slope of one steadies the slope of a few items.
        weight = 1 / (observed_variance + self._prior_variance)
        mean_prediction = np.average(self._prediction[has_answers], weights=weight)
        mean_observed = np.average(observed, weights=weight)
        centred = self._prediction[has_answers] - mean_prediction
        shrinkage = 2 * float(weight.mean() * centred.var()) + _TINY
        slope = ((weight * centred) @ (observed - mean_observed) + shrinkage) / (weight @ centred**2 + shrinkage)
        self._prior_mean = mean_observed + np.clip(slope, 0, _MAX_PRIOR_SLOPE) * (self._prediction - mean_prediction)
        self._prior_variance = _likeliest_prior_variance(observed - self._prior_mean[has_answers], observed_variance)

    def _fit_biases(self, source: SourceLikelihood) -> None:
        """Sets a rating source's `bias` and `level_variance`, by how each rater differs from what others expect."""
        answers = source.answers
        has_rater = answers.rater >= 0
        rater_count = len(np.unique(answers.rater[has_rater]))
        if rater_count < 2:
            return
        others = self.leave_rater_out(source)
        prior_mean = self._prior_mean[answers.item]
        share_from_prior = others.variance / self._prior_variance
        residuals = Residuals(
            rater=answers.rater,
            residual=answers.target - source.offset - source.gain * others.score,
            precision=source.weight / (source.noise + source.gain**2 * others.variance),
            is_shared=others.other_rater_counts > 0,
            model_shift=source.gain * share_from_prior * (prior_mean - prior_mean.mean()),
        )
        source.bias[has_rater], bias_variance = fit_biases(Residuals(*(values[has_rater] for values in residuals)))
        source.level_variance = bias_variance / rater_count / source.gain**2

    def _fit_noise(self, source: SourceLikelihood) -> None:
        """Sets a rating source's `noise`: each rater's variance around the mean ratings of their items.

        Without repeated ratings, noise cannot be told from what the prediction misses. It is then taken as half of the
        ratings' mean squared distance from the prior's mean.
        """
        answers = source.answers
        ratings = answers.target - source.offset - source.bias
        min_noise = _MIN_NOISE * source.gain**2
        counted = (source.weight > 0).astype(float)
        ratings_of_item = np.bincount(answers.item, counted).clip(1)[answers.item]
        degrees_of_freedom = counted * (1 - 1 / ratings_of_item)
        if degrees_of_freedom.sum() < _MIN_DEGREES_OF_FREEDOM or answers.repeats_are_copies:
            errors = ratings - source.gain * self._prior_mean[answers.item]
            mean_squared_error = counted @ errors**2 / max(counted.sum(), 1)
            # Times the number of ratings, so that an item's few repeats count as one.
            source.noise = max(float(mean_squared_error) / 2, min_noise) * ratings_of_item
            return
        item_means = np.bincount(answers.item, counted * ratings)[answers.item] / ratings_of_item
        squares = counted * (ratings - item_means) ** 2
        usual_noise = max(float(squares.sum() / degrees_of_freedom.sum()), min_noise)
        rater = answers.rater + 1  # rows with no rater share the number zero
        squares_by_rater = np.bincount(rater, squares) + _NOISE_PRIOR_ANSWERS * usual_noise
        source.noise = (squares_by_rater / (np.bincount(rater, degrees_of_freedom) + _NOISE_PRIOR_ANSWERS))[rater]


def _likeliest_prior_variance(residuals: np.ndarray, noise: np.ndarray) -> float:
    """Returns the variance v on a grid under which residuals [n] ~ Normal(0, v + noise [n]) are likeliest.

    A weak prior favours a larger v. Of very many residuals, an evenly spaced sample is used.
    """
    stride = len(residuals) // _MAX_ITEMS_TO_FIT_VARIANCE + 1
    squares = residuals[::stride] ** 2
    noise = noise[::stride].copy()  # contiguous, which is quicker to pass over
    deviances = []
    for variance in _PRIOR_VARIANCE_GRID:
        total_variance = noise + variance
        deviances.append((np.log(total_variance) + squares / total_variance).sum())
    # The log term keeps the estimate off zero, where the answers would count for nothing and intervals vanish.
    penalised_fits = np.log(_PRIOR_VARIANCE_GRID) - deviances
    return float(_PRIOR_VARIANCE_GRID[penalised_fits.argmax()])


def standardised_likelihood(answers: SourceAnswers, weight: np.ndarray) -> SourceLikelihood:
    """Returns the likelihood of one source, with scores in log-odds, or in standard deviations of its ratings."""
    if answers.kind.compares:
        return SourceLikelihood(answers, weight)
    return SourceLikelihood(
        answers, weight, gain=float(answers.target.std()) or 1.0, offset=float(answers.target.mean())
    )


def fit_latent_scores(
    answers: SourceAnswers, weight: np.ndarray | None = None
) -> tuple[LatentScoreModel, SourceLikelihood]:
    """Fits the items' scores to one source's answers alone, with no prediction. `weight` is [rows], by default 1.

    Returns the fitted model, and the source's likelihood, which holds its raters' biases and noise.
    """
    source = standardised_likelihood(answers, np.ones(len(answers)) if weight is None else weight)
    return LatentScoreModel([source], int(answers.item.max()) + 1), source
