"""Fits one feedback file's ratings as a mixture of honest ones and mistakes, given a held-out prediction of each.

With a share e of mistakes, of which a share b are backwards, a rating has the probability

    (1 - e) * P(rating | prediction)                 honest: it spreads around the prediction
    + e * (1 - b) * P(rating)                        arbitrary: it is some other image's rating
    + e * b * P(mirrored rating | prediction)        backwards: the ends of the scale were swapped

An arbitrary rating falls where all the ratings do, so rarity alone is no evidence of a mistake. Only a scale of steps,
such as stars, is ever taken to be read backwards.

The fitted *parameters* are those of the noise model for P(rating | prediction), followed by logit(b) and logit(e).
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, softmax

from curation_pipeline.feedback.kinds.base import Evidence
from curation_pipeline.feedback.kinds.mixture import (
    CLEAR_LOG_LIKELIHOOD_GAIN,
    MAX_MISTAKE_SHARE,
    MIN_MISTAKE_SHARE,
    PRIOR_LABEL_COUNT,
    PRIOR_LOG_ODDS_OF_MISTAKES,
    PRIOR_MISTAKE_SHARE,
    Hypothesis,
    average_hypotheses,
    mistake_log_odds,
    share_log_prior,
)
from curation_pipeline.feedback.kinds.rating_noise import (
    EFFECTIVELY_INFINITE,
    Gradient,
    NoiseModel,
    logistic_model,
    logistic_residuals,
    ordered_logit_model,
)
from curation_pipeline.feedback.rating_steps import discrete_steps

_MAX_FITTED_RATINGS = 20_000
_MIN_HARMFUL_ERROR = 1.0  # on a continuous scale, in its standard deviations; a slip that lands nearer does no harm
_BACKWARDS_PRIOR_DEVIATION = 2.0  # of the normal prior on logit(b)
_BACKWARDS_LOGIT_BOUNDS = (-4.0, 4.0)
_NEVER_BACKWARDS_LOGIT_BOUNDS = (-10.0, -10.0)
_START_MISTAKE_SHARE = 0.1


class RatingLikelihood(NamedTuple):
    """What the fitted mixture says of n ratings.

    Attributes:
        evidence: Each rating's log-probability if it is honest, and if it is a mistake.
        mistake_share: The estimated share of mistakes.
        p_harmful: [n], if the rating is a mistake, the probability that it missed the honest value. An arbitrary
            rating can be right by luck.
        is_predictive: Whether the predictions explain the ratings far better than their frequencies alone do.
    """

    evidence: Evidence
    mistake_share: float
    p_harmful: np.ndarray
    is_predictive: bool = False


def rating_likelihood(
    predicted: np.ndarray,
    ratings: np.ndarray,
    spread: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    known_log_odds: np.ndarray | None = None,
    prior_log_odds: float = PRIOR_LOG_ODDS_OF_MISTAKES,
) -> RatingLikelihood:
    """Weighs each of n ratings as honest or a mistake.

    The mixture is fitted twice, with next to no mistakes and with as many as fit best. These two *hypotheses* are
    averaged by their posterior probabilities. If the ratings or the predictions are constant, there is no evidence.

    Args:
        predicted: [n], a prediction of each rating that was made without that rating. Its scale does not matter.
        ratings: [n].
        spread: [n], how far each prediction may be off, relative to the others. By default all are alike.
        weight: [n], how much each rating counts in the fit. By default 1.
        known_log_odds: [n], log-odds of a mistake that are known from elsewhere, such as a reviewer's decision.
        prior_log_odds: The log-odds, before the ratings are seen, that there are more than next to no mistakes.
    """
    count = len(ratings)
    never_unsure = np.zeros(count, bool)
    if not (np.ptp(ratings) and np.ptp(predicted)):
        no_evidence = Evidence(np.zeros(count), np.zeros(count), never_unsure)
        return RatingLikelihood(no_evidence, MIN_MISTAKE_SHARE, np.ones(count))
    weight = np.ones(count) if weight is None else weight
    known_log_odds = np.zeros(count) if known_log_odds is None else known_log_odds
    spread = np.ones(count) if spread is None else spread / np.median(spread)
    predicted = (predicted - predicted.mean()) / predicted.std()
    steps = discrete_steps(ratings)
    if steps is None:
        model = logistic_model(predicted, ratings, spread)
    else:
        model = ordered_logit_model(predicted, ratings, spread, steps)
    fitted_rows = slice(None, None, count // _MAX_FITTED_RATINGS + 1)

    hypotheses = []
    p_harmful_by_hypothesis = []
    gains_over_marginal = []
    for has_mistakes in (False, True):
        log_weight, parameters = _fit_mixture(
            model, fitted_rows, weight[fitted_rows], known_log_odds[fitted_rows], has_mistakes=has_mistakes
        )
        if has_mistakes:
            log_weight += prior_log_odds
        (log_honest, log_arbitrary, log_backwards), _ = _joint_log_probabilities(model, parameters, slice(None))
        log_mistake = np.logaddexp(log_arbitrary, log_backwards)
        mistake_share = float(expit(parameters[-1]))
        evidence = Evidence(
            if_right=log_honest - np.log1p(-mistake_share),
            if_wrong=log_mistake - np.log(mistake_share) + known_log_odds,
            unsure=never_unsure,
        )
        hypotheses.append(Hypothesis(evidence, mistake_share, log_weight))
        gains_over_marginal.append(weight @ (np.logaddexp(log_honest, log_mistake) - model.log_marginal))
        if steps is None:
            p_harmful = _p_far_from_honest(parameters, predicted, ratings, spread)
        else:
            # An arbitrary rating is harmful unless the honest one is the same. The middle step is its own mirror image.
            is_middle_step = 2 * np.searchsorted(steps, ratings) == len(steps) - 1
            p_harmful_arbitrary = np.exp(log_arbitrary - log_mistake) * -np.expm1(evidence.if_right)
            p_harmful = p_harmful_arbitrary + np.where(is_middle_step, 0, np.exp(log_backwards - log_mistake))
        p_harmful_by_hypothesis.append(p_harmful)

    evidence, mistake_share = average_hypotheses(hypotheses)
    return RatingLikelihood(
        evidence,
        mistake_share,
        _mean_given_a_mistake(hypotheses, p_harmful_by_hypothesis).clip(0, 1),
        is_predictive=bool(max(gains_over_marginal) > 2 * CLEAR_LOG_LIKELIHOOD_GAIN),
    )


def _p_far_from_honest(
    parameters: np.ndarray, predicted: np.ndarray, ratings: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Returns [n] the probability that an honest rating would be over one standard deviation from each given one.

    It is for a continuous scale, whose noise is logistic. All arrays but `parameters` are [n].
    """
    standardised = (ratings - ratings.mean()) / ratings.std()
    residual, width = logistic_residuals(parameters, predicted, standardised, spread)
    return 1 - expit(residual + _MIN_HARMFUL_ERROR / width) + expit(residual - _MIN_HARMFUL_ERROR / width)


def _mean_given_a_mistake(hypotheses: list[Hypothesis], values: list[np.ndarray]) -> np.ndarray:
    """Averages `values`, an array [n] for each hypothesis, by how likely each is if that rating is a mistake."""
    log_weights = [
        hypothesis.log_weight + log_expit(mistake_log_odds(hypothesis.evidence, hypothesis.mistake_share))
        for hypothesis in hypotheses
    ]
    return (softmax(log_weights, axis=0) * values).sum(0)


def _joint_log_probabilities(
    model: NoiseModel, parameters: np.ndarray, rows: slice
) -> tuple[np.ndarray, tuple[Gradient, Gradient]]:
    """Returns [3, rows] the log-probability of each rating together with its being honest, arbitrary, or backwards.

    Also returns the gradients of the honest and the backwards log-density in the noise model's parameters.
    """
    noise_parameters = parameters[:-2]
    backwards_logit, mistake_logit = parameters[-2:]
    log_honest, honest_gradient = model.honest(noise_parameters, rows)
    if model.backwards:
        log_backwards, backwards_gradient = model.backwards(noise_parameters, rows)
    else:
        log_backwards = log_honest - EFFECTIVELY_INFINITE
        backwards_gradient = honest_gradient
    log_priors = np.array(
        [
            log_expit(-mistake_logit),
            log_expit(mistake_logit) + log_expit(-backwards_logit),
            log_expit(mistake_logit) + log_expit(backwards_logit),
        ]
    )
    log_joint = np.stack([log_honest, model.log_marginal[rows], log_backwards]) + log_priors[:, None]
    return log_joint, (honest_gradient, backwards_gradient)


def _fit_mixture(
    model: NoiseModel, rows: slice, weight: np.ndarray, known_log_odds: np.ndarray, *, has_mistakes: bool
) -> tuple[float, np.ndarray]:
    """Finds the maximum a posteriori parameters by L-BFGS-B, for a slice of the ratings. The arrays are [rows].

    Without `has_mistakes` the share of mistakes is held at its minimum. Returns the log-likelihood plus the
    parameters' log-prior, and the parameters.
    """
    may_be_backwards = has_mistakes and model.backwards is not None

    def negative_log_posterior(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_joint, (honest_gradient, backwards_gradient) = _joint_log_probabilities(model, parameters, rows)
        log_joint[1:] += known_log_odds
        log_likelihoods = np.logaddexp.reduce(log_joint)
        # Each rating's weight times the posterior probability of its being honest, arbitrary or backwards.
        as_honest, as_arbitrary, as_backwards = weight * np.exp(log_joint - log_likelihoods)
        expected_mistakes = as_arbitrary.sum() + as_backwards.sum()
        backwards_logit = parameters[-2]
        mistake_share = expit(parameters[-1])

        log_posterior = float(weight @ log_likelihoods)
        d_noise = honest_gradient(as_honest) + backwards_gradient(as_backwards)
        d_backwards_logit = as_backwards.sum() - expected_mistakes * expit(backwards_logit)
        d_mistake_logit = expected_mistakes - weight.sum() * mistake_share
        if has_mistakes:
            log_posterior += share_log_prior(mistake_share)
            d_mistake_logit += PRIOR_LABEL_COUNT * (PRIOR_MISTAKE_SHARE - mistake_share)
        if may_be_backwards:
            log_posterior -= (backwards_logit / _BACKWARDS_PRIOR_DEVIATION) ** 2 / 2
            d_backwards_logit -= backwards_logit / _BACKWARDS_PRIOR_DEVIATION**2
        return -log_posterior, -np.append(d_noise, [d_backwards_logit, d_mistake_logit])

    backwards_bounds = _BACKWARDS_LOGIT_BOUNDS if may_be_backwards else _NEVER_BACKWARDS_LOGIT_BOUNDS
    max_share = MAX_MISTAKE_SHARE if has_mistakes else MIN_MISTAKE_SHARE
    bounds = [*model.bounds, backwards_bounds, (logit(MIN_MISTAKE_SHARE), logit(max_share))]
    start = np.append(model.start, [0, logit(_START_MISTAKE_SHARE)]).clip(*np.transpose(bounds))
    optimum = minimize(negative_log_posterior, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    return -optimum.fun, optimum.x
