"""How honest ratings spread about a prediction, on each type of scale, and the share that does not.

Two values and a few ordered steps follow an ordered logit, whose cut points are fitted, so that a rare value is
expected to be rare. A continuous scale follows a logistic density. A mistake is some other image's rating: it falls
where the ratings at large do, so rarity alone is no evidence of one. On steps it may also be the scale read backwards.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, softmax

from curation_pipeline.feedback.kinds.base import Evidence
from curation_pipeline.feedback.kinds.mixture import (
    CLEAR_GAIN,
    LEAST_SHARE,
    MISTAKES_LOG_ODDS,
    MOST_SHARE,
    PRIOR_ROWS,
    PRIOR_SHARE,
    Account,
    average_accounts,
    mistake_log_odds,
    share_log_prior,
)
from curation_pipeline.feedback.rating_steps import discrete_steps

_MOST_FITTED = 20_000
_CLEARLY_OFF = 1.0  # on a continuous scale, in its standard deviations; a slip that lands nearer does no harm
_BINS = 40
_FAR = 1e4
_BACKWARDS_SPREAD = 2.0  # of the prior on the log-odds that a mistake is of the backwards sort

_Gradient = Callable[[np.ndarray], np.ndarray]  # from the rows' weights to the summed gradient in the parameters
_Density = Callable[[np.ndarray, slice], tuple[np.ndarray, _Gradient]]  # from parameters and rows to log-probabilities
_Bounds = list[tuple[float, float]]


class RatingLikelihood(NamedTuple):
    evidence: Evidence
    share: float  # of mistakes
    astray: np.ndarray  # for each row: if it is a mistake, the probability that it missed the honest value
    is_telling: bool = False  # whether the predictions explain the ratings far better than their frequencies alone


class _Scale(NamedTuple):
    honest: _Density
    backwards: _Density | None  # of a rating given with the scale's ends swapped
    anywhere: np.ndarray  # for each row, the log-probability of its value among all ratings
    start: np.ndarray
    bounds: _Bounds


def rating_likelihood(
    predicted: np.ndarray,
    given: np.ndarray,
    spread: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    hints: np.ndarray | None = None,
    prior_log_odds: float = MISTAKES_LOG_ODDS,
) -> RatingLikelihood:
    """Weighs each of n ratings as honest or a mistake. All arrays are [n].

    `predicted` knew nothing of the rating in its row. `spread` is how far it may be off, beside other rows. `hints`
    are log-odds of a mistake that are known from elsewhere, and `prior_log_odds` those that there are any to speak of.
    """
    nothing = np.zeros(len(given))
    weight = nothing + 1 if weight is None else weight
    hints = nothing if hints is None else hints
    if not (np.ptp(given) and np.ptp(predicted)):
        return RatingLikelihood(Evidence(nothing, nothing, nothing > 0), LEAST_SHARE, nothing + 1)
    spread = nothing + 1 if spread is None else spread / np.median(spread)
    predicted, steps = (predicted - predicted.mean()) / predicted.std(), discrete_steps(given)
    scale = _continuous(predicted, given, spread) if steps is None else _stepped(predicted, given, spread, steps)
    sample = slice(None, None, len(given) // _MOST_FITTED + 1)

    accounts, astray, gains = [], [], []
    for has_mistakes in (False, True):
        log_weight, values = _fit(scale, sample, weight[sample], hints[sample], has_mistakes=has_mistakes)
        if has_mistakes:
            log_weight += prior_log_odds
        (honest, anywhere, backwards), _ = _joint_densities(scale, values, slice(None))
        share = float(expit(values[-1]))
        wrong = np.logaddexp(anywhere, backwards)
        evidence = Evidence(honest - np.log1p(-share), wrong - np.log(share) + hints, nothing > 0)
        accounts.append(Account(evidence, share, log_weight))
        gains.append(weight @ (np.logaddexp(honest, wrong) - scale.anywhere))
        if steps is None:
            off, width = _off_the_line(values, predicted, (given - given.mean()) / given.std(), spread)
            astray.append(1 - expit(off + _CLEARLY_OFF / width) + expit(off - _CLEARLY_OFF / width))
        else:
            on_the_middle_step = 2 * np.searchsorted(steps, given) == len(steps) - 1
            missed_by_chance = np.exp(anywhere - wrong) * -np.expm1(evidence.if_right)
            astray.append(missed_by_chance + np.where(on_the_middle_step, 0, np.exp(backwards - wrong)))

    # Each account has a say in where a mistake fell, as far as it is that account's mistake.
    blame = [account.log_weight + log_expit(mistake_log_odds(account.evidence, account.share)) for account in accounts]
    mean_astray = (softmax(blame, axis=0) * astray).sum(0).clip(0, 1)
    return RatingLikelihood(*average_accounts(accounts), mean_astray, is_telling=bool(max(gains) > 2 * CLEAR_GAIN))


def _joint_densities(scale: _Scale, values: np.ndarray, rows: slice) -> tuple[np.ndarray, list[_Gradient]]:
    """[3, rows]: the log-probability of each rating together with its being honest, arbitrary, or backwards.

    The last two values are the log-odds that a mistake is of the backwards sort, and the log-odds of a mistake.
    """
    (honest, of_honest), (turned, mistaken) = scale.honest(values[:-2], rows), values[-2:]
    backwards, of_backwards = scale.backwards(values[:-2], rows) if scale.backwards else (honest - _FAR, of_honest)
    priors = log_expit([-mistaken, mistaken, mistaken]) + np.append(0, log_expit([-turned, turned]))
    return np.stack([honest, scale.anywhere[rows], backwards]) + priors[:, None], [of_honest, of_backwards]


def _fit(
    scale: _Scale, rows: slice, weight: np.ndarray, hints: np.ndarray, *, has_mistakes: bool
) -> tuple[float, np.ndarray]:
    """Returns the penalised log-likelihood and parameters of the best account with mistakes, or with next to none."""
    may_be_backwards = has_mistakes and scale.backwards is not None

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        densities, (of_honest, of_backwards) = _joint_densities(scale, values, rows)
        densities[1:] += hints
        by_row = np.logaddexp.reduce(densities)
        honest, anywhere, backwards = weight * np.exp(densities - by_row)
        wrong = anywhere.sum() + backwards.sum()
        turned, share = values[-2], expit(values[-1])
        total = float(weight @ by_row)
        by_turned = backwards.sum() - wrong * expit(turned)
        by_share = wrong - weight.sum() * share
        if has_mistakes:
            total += share_log_prior(share)
            by_share += PRIOR_ROWS * (PRIOR_SHARE - share)
        if may_be_backwards:
            total -= (turned / _BACKWARDS_SPREAD) ** 2 / 2
            by_turned -= turned / _BACKWARDS_SPREAD**2
        return -total, -np.append(of_honest(honest) + of_backwards(backwards), [by_turned, by_share])

    turned_bounds = (-4.0, 4.0) if may_be_backwards else (-10.0, -10.0)
    share_bounds = (logit(LEAST_SHARE), logit(MOST_SHARE if has_mistakes else LEAST_SHARE))
    bounds = [*scale.bounds, turned_bounds, share_bounds]
    start = np.append(scale.start, [0, logit(0.1)]).clip(*np.transpose(bounds))
    found = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    return -found.fun, found.x


def _stepped(predicted: np.ndarray, given: np.ndarray, spread: np.ndarray, steps: np.ndarray) -> _Scale:
    """The parameters are the slope, the first cut point, and the logs of the gaps between cut points."""
    given_step = np.searchsorted(steps, given)
    usual = np.bincount(given_step) / len(given)

    def density(step: np.ndarray, values: np.ndarray, rows: slice) -> tuple[np.ndarray, _Gradient]:
        gaps, own = np.exp(values[2:]), step[rows]
        cuts = np.concatenate([[-_FAR], values[1] + np.cumsum([0, *gaps]), [_FAR]])
        low, high = ((cuts[own + side] - values[0] * predicted[rows]) / spread[rows] for side in (0, 1))
        width = -np.expm1(low - high)

        def gradient(weight: np.ndarray) -> np.ndarray:
            pinch = (1 - width) / width
            by_high, by_low = (weight * v / spread[rows] for v in (expit(-high) + pinch, -expit(low) - pinch))
            by_cut = (np.bincount(own + 1, by_high, len(cuts)) + np.bincount(own, by_low, len(cuts)))[1:-1]
            from_here = np.cumsum(by_cut[::-1])[::-1]
            return np.concatenate([[-(by_high + by_low) @ predicted[rows], from_here[0]], from_here[1:] * gaps])

        return log_expit(high) + log_expit(-low) + np.log(width), gradient

    cuts = 2 * logit(np.cumsum(usual)[:-1])
    start = np.concatenate([[2.0, cuts[0]], np.log(np.diff(cuts))])
    # An image may always lie between two steps, so however good the model, one step off stays within honest spread.
    bounds: _Bounds = [(0, 15), (-60, 60), *[(-6, np.log(6.0))] * (len(steps) - 2)]
    honest, backwards = partial(density, given_step), partial(density, len(steps) - 1 - given_step)
    return _Scale(honest, backwards, np.log(usual)[given_step], start, bounds)


def _continuous(predicted: np.ndarray, given: np.ndarray, spread: np.ndarray) -> _Scale:
    """The parameters are the line's slope and level, and the log of the spread with its own slope."""
    given = (given - given.mean()) / given.std()

    def density(values: np.ndarray, rows: slice) -> tuple[np.ndarray, _Gradient]:
        own = predicted[rows]
        off, scale = _off_the_line(values, own, given[rows], spread[rows])

        def gradient(weight: np.ndarray) -> np.ndarray:
            pull = np.tanh(off / 2)
            by_centre, by_scale = weight * pull / scale, weight * (pull * off - 1)
            return np.array([by_centre @ own, by_centre.sum(), by_scale.sum(), by_scale @ own.clip(-3, 3)])

        return log_expit(off) + log_expit(-off) - np.log(scale), gradient

    counts, edges = np.histogram(given, _BINS)
    centres, width = (edges[1:] + edges[:-1]) / 2, max(len(given) ** -0.2, edges[1] - edges[0])
    smoothed = np.exp(-0.5 * ((centres[:, None] - centres) / width) ** 2) @ counts / (len(given) * width * 2.507)
    bounds: _Bounds = [(0, 3), (-3, 3), (np.log(0.03), 1), (-0.7, 0.7)]
    return _Scale(density, None, np.log(np.interp(given, centres, smoothed)), np.array([0.8, 0, -1.4, 0]), bounds)


def _off_the_line(
    values: np.ndarray, predicted: np.ndarray, given: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many of its logistic widths each standardised rating lies from the fitted line, and that width."""
    width = spread * np.exp(values[2] + values[3] * predicted.clip(-3, 3))
    return (given - values[0] * predicted - values[1]) / width, width
