"""Finds raters who do not look at the images, by comparing each with the other raters of the same items.

No model takes part. A rater's *skill* is the slope of their answers on what the other raters lead one to expect, scaled
so that the median rater has 1. Honest raters differ in skill, so skills are fitted as a mixture of two normal
distributions: the honest raters around 1, and the *blind* ones, who do not look, around 0. Habits such as always
choosing the left image add to the evidence that a rater is blind.

The answers are those of one *source*, such as a feedback file. A *row* is one answer, and an *item* is an image under a
prompt. An item's *latent score* is its quality as estimated from all the answers about it. Raters are numbered from 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import fit_latent_scores

MIN_COMPARED_ANSWERS = 10  # to judge a rater by
UNRELIABLE_THRESHOLD = 0.9  # the probability of being blind from which a rater is marked as unreliable
BLIND_DISCOUNT = 0.95  # the share of their weight that the answers of a surely blind rater lose

_ROUNDS = 3
_MIN_COMPARED_TO_REPORT = 3  # answers, for a rater's agreement and bias to be given
_MIN_JUDGED_RATERS = 3  # of two who disagree, either may be right
_MIXTURE_ITERATIONS = 30
_MIN_BLIND_SHARE = 0.02  # of the raters
_MAX_BLIND_SHARE = 0.3
_MIN_HONEST_SKILL_DEVIATION = 0.25
_HONEST_LEFT_SHARE_DEVIATION = 0.08  # of an honest rater's share of votes for the first image
_MAX_USUAL_SIDE_LEAN = 0.25  # of the median rater's share of such votes, from a half
_DOMINANT_ANSWER_SHARE = 0.6  # of all answers; always giving a value as common as this says nothing of a rater
_CONSTANT_ANSWERS_PER_LOG_ODDS = 5
_MAX_UNEXPLAINED_SHARE = 0.25  # of how a rater's images differ from the average, for one level to explain them
_SCATTER_BINS = 8
_TINY = 1e-12


class RaterStatistics(NamedTuple):
    """Arrays [raters], with NaN where a value does not apply or the other raters cannot tell.

    The fields' names are also those of stored columns.
    """

    compared: np.ndarray  # how many of their answers are about items that others judged too
    agreement: np.ndarray  # for ratings the correlation with the others; otherwise the share of answers on their side
    bias: np.ndarray  # for ratings, how far above the others they rate the same items
    left_share: np.ndarray  # for pairs, their share of votes for the first image
    blind: np.ndarray  # the probability that their answers do not follow the others' at all


class _Comparison(NamedTuple):
    """Each answer y beside the answer x that the other raters lead one to expect, both centred.

    A rater's slope is sum(x * y) / sum(x * x). Both terms are zero for an answer that no other rater's bears on.
    """

    xy: np.ndarray  # [rows]
    xx: np.ndarray  # [rows]
    agreement: np.ndarray  # [raters]
    bias: np.ndarray  # [raters]


def judge_raters(answers: SourceAnswers) -> RaterStatistics:
    """Compares each rater with the others, in a source of ratings, classes or comparisons where every row has a rater.

    It works in rounds, so that raters who look blind count for less when the others are judged. A rater with too few
    answers to compare, or whose images are all alike by the others' ratings, gets NaN for `blind`.
    """
    rater = answers.rater
    left_share, side_log_odds = _side_preference(answers)
    habit_log_odds = side_log_odds if answers.kind.compares else _constant_answer_log_odds(answers)
    is_exempt = _rates_a_uniform_batch(answers)
    p_blind = np.zeros(rater.max() + 1)
    for _ in range(_ROUNDS):
        p_blind_before = np.nan_to_num(p_blind)
        comparison = _compare_with_others(answers, 1 - BLIND_DISCOUNT * p_blind_before[rater])
        compared = np.bincount(rater, comparison.xx > 0).astype(int)
        is_judged = (compared >= MIN_COMPARED_ANSWERS) & ~is_exempt
        p_blind = _blind_probabilities(comparison, rater, is_judged, habit_log_odds)
        if np.array_equal(np.nan_to_num(p_blind), p_blind_before):
            break  # another round would weigh the answers as this one did
    is_reported = compared >= _MIN_COMPARED_TO_REPORT
    return RaterStatistics(
        compared=compared,
        agreement=np.where(is_reported, comparison.agreement, np.nan),
        bias=np.where(is_reported, comparison.bias, np.nan),
        left_share=left_share,
        blind=p_blind,
    )


def other_raters_class_votes(answers: SourceAnswers, weight: np.ndarray) -> np.ndarray:
    """Returns float32 [rows, classes]: the other raters' votes on each row's item. Each has its `weight` [rows]."""
    given_class = answers.target.astype(int)
    votes = np.zeros((len(answers), given_class.max() + 1), np.float32)
    for class_index in range(votes.shape[1]):
        votes[:, class_index] = answers.sum_over_other_raters(weight * (given_class == class_index))
    return votes.clip(0)


def _compare_with_others(answers: SourceAnswers, weight: np.ndarray) -> _Comparison:
    """Sets each answer beside the other raters' answers, which count by `weight` [rows]."""
    if answers.kind.compares:
        return _compare_preferences(answers, weight)
    if answers.kind.head == CLASSES:
        return _compare_classes(answers, weight)
    return _compare_ratings(answers, weight)


def _compare_ratings(answers: SourceAnswers, weight: np.ndarray) -> _Comparison:
    """Sets each rating beside its item's latent score without that rater, both centred on the rater's own mean."""
    model, source = fit_latent_scores(answers, weight)
    others = model.leave_rater_out(source)
    rater = answers.rater
    is_shared = others.other_rater_counts > 0

    def mean_by_rater(values: np.ndarray) -> np.ndarray:
        return _mean_by_rater(rater, values, is_shared)

    standardised = (answers.target - source.offset) / source.gain
    given = np.where(is_shared, standardised - mean_by_rater(standardised)[rater], 0)
    expected = np.where(is_shared, others.score - mean_by_rater(others.score)[rater], 0)
    given_variance = mean_by_rater(given**2)
    deviation_product = np.sqrt(given_variance * mean_by_rater(expected**2))
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.where(deviation_product > 1e-9, mean_by_rater(given * expected) / deviation_product, np.nan)
    if len(np.unique(answers.target)) > 2:
        # Using a narrow part of the scale is no fault. The constant keeps a nearly constant rater from being blown up.
        given = given / np.sqrt(given_variance + 0.05)[rater]
    bias = mean_by_rater(answers.target - _other_raters_mean(answers, weight))
    return _Comparison(xy=given * expected, xx=expected**2, agreement=correlation, bias=bias)


def _compare_preferences(answers: SourceAnswers, weight: np.ndarray) -> _Comparison:
    """Sets each pair's outcome beside its Bradley-Terry probability without that rater, both less a half."""
    model, source = fit_latent_scores(answers, weight)
    others = model.leave_rater_out(source)
    pairs = answers.pairwise
    is_shared = (others.other_rater_counts[pairs.first] > 0) & (others.other_rater_counts[pairs.second] > 0)
    expected = np.where(is_shared, expit(others.score[pairs.first] - others.score[pairs.second]) - 0.5, 0)
    given = pairs.win_share - 0.5

    rater_count = answers.rater.max() + 1
    agreeing = np.bincount(answers.rater[pairs.row], pairs.weight * (expected * given > 0), rater_count)
    decided = np.bincount(answers.rater[pairs.row], pairs.weight * (expected * given != 0), rater_count)
    return _Comparison(
        xy=np.bincount(pairs.row, pairs.weight * expected * given, len(answers)),
        xx=np.bincount(pairs.row, pairs.weight * expected * expected, len(answers)),
        agreement=np.where(decided > 0, agreeing / np.maximum(decided, _TINY), np.nan),
        bias=np.full(rater_count, np.nan),
    )


def _compare_classes(answers: SourceAnswers, weight: np.ndarray) -> _Comparison:
    """Sets each one-hot class beside the other raters' shares of votes, both less the classes' overall frequencies."""
    votes = other_raters_class_votes(answers, weight)
    given_class = answers.target.astype(int)
    rows = np.arange(len(given_class))
    frequencies = np.bincount(given_class) / len(given_class)
    vote_totals = votes.sum(1, keepdims=True)
    is_shared = vote_totals[:, 0] > 1e-3
    # One more vote, spread by the frequencies, keeps a single other rater from being taken as the truth.
    expected = np.where(is_shared[:, None], (votes - vote_totals * frequencies) / (vote_totals + 1), 0)
    is_leading = votes >= votes.max(1, keepdims=True) - 1e-6
    agreement = _mean_by_rater(answers.rater, is_leading[rows, given_class] / is_leading.sum(1), is_shared)
    return _Comparison(
        xy=expected[rows, given_class] - expected @ frequencies,
        xx=(expected**2).sum(1),
        agreement=agreement,
        bias=np.full(len(agreement), np.nan),
    )


def _side_preference(answers: SourceAnswers) -> tuple[np.ndarray, np.ndarray]:
    """Returns each rater's share of votes for the first of two images, and the log-odds of being blind that it adds.

    Both are [raters]. Unless every row compares two images, they are NaN and zero.
    """
    rater_count = answers.rater.max() + 1
    no_evidence = np.zeros(rater_count)
    if not answers.kind.compares or (answers.sizes != 2).any():
        return np.full(rater_count, np.nan), no_evidence
    rater = answers.rater[answers.pairwise.row]
    vote_counts = np.bincount(rater, minlength=rater_count).clip(1)
    left_share = np.bincount(rater, answers.pairwise.win_share, rater_count) / vote_counts
    has_enough_votes = vote_counts >= MIN_COMPARED_ANSWERS
    typical_share = np.median(left_share[has_enough_votes]) if has_enough_votes.any() else 0
    if abs(typical_share - 0.5) > _MAX_USUAL_SIDE_LEAN:
        return left_share, no_evidence  # the file's order is not the screen's: it may always name the winner first
    binomial_variance = 0.25 / vote_counts
    log_p_if_honest = _log_normal(
        left_share, typical_share, np.sqrt(_HONEST_LEFT_SHARE_DEVIATION**2 + binomial_variance)
    )
    # Half of the blind raters are taken to hit both sides as anyone does, and half to favour one by any amount.
    return left_share, np.logaddexp(0, -log_p_if_honest) - np.log(2)


def _constant_answer_log_odds(answers: SourceAnswers) -> np.ndarray:
    """Returns [raters] what giving one and the same answer throughout adds to the log-odds of being blind.

    It is zero for a rater whose answers vary, or whose one answer is what most answers are anyway.
    """
    value_index = np.unique(answers.target, return_inverse=True)[1]
    rater_count = answers.rater.max() + 1
    lowest = np.full(rater_count, len(value_index))
    highest = np.zeros(rater_count, int)
    np.minimum.at(lowest, answers.rater, value_index)
    np.maximum.at(highest, answers.rater, value_index)
    frequencies = np.bincount(value_index) / len(value_index)
    is_suspicious = (lowest == highest) & (frequencies[highest] < _DOMINANT_ANSWER_SHARE)
    return np.where(is_suspicious, np.bincount(answers.rater) / _CONSTANT_ANSWERS_PER_LOG_ODDS, 0)


def _rates_a_uniform_batch(answers: SourceAnswers) -> np.ndarray:
    """Returns bool [raters]: whether the others rate all of a rater's images near that rater's mean, far from average.

    One star for each of a batch of spoilt images says nothing of whether the rater looks.
    """
    rater = answers.rater
    if not answers.kind.has_scale:
        return np.zeros(rater.max() + 1, bool)
    every_row = np.ones(len(answers))
    is_shared = answers.other_rater_counts > 0
    others_mean = _other_raters_mean(answers, every_row)
    rater_mean = _mean_by_rater(rater, answers.target, every_row)[rater]
    spread_around_rater_mean = _mean_by_rater(rater, (others_mean - rater_mean) ** 2, is_shared)
    spread_around_overall_mean = _mean_by_rater(rater, (others_mean - answers.target.mean()) ** 2, is_shared)
    return spread_around_rater_mean < _MAX_UNEXPLAINED_SHARE * spread_around_overall_mean


def _blind_probabilities(
    comparison: _Comparison, rater: np.ndarray, is_judged: np.ndarray, habit_log_odds: np.ndarray
) -> np.ndarray:
    """Returns [raters] the probability that each is blind. It is NaN for all if the raters cannot judge each other.

    Args:
        comparison: Each answer beside what the other raters expect.
        rater: [rows], the rater of each answer.
        is_judged: bool [raters], those who can be judged. The others get NaN.
        habit_log_odds: [raters], the log-odds of being blind that always choosing one side or one value adds.
    """
    p_blind = np.full(len(is_judged), np.nan)
    if is_judged.sum() < _MIN_JUDGED_RATERS:
        return p_blind
    xy = comparison.xy
    xx = comparison.xx
    xx_by_rater = np.bincount(rater, xx) + _TINY
    slope = np.bincount(rater, xy) / xx_by_rater
    typical_slope = float(np.median(slope[is_judged]))
    if typical_slope <= 0 or typical_slope * xx_by_rater[is_judged].sum() < 3 * np.sqrt(xy @ xy):
        return p_blind  # the raters do not agree with each other by three standard errors

    # The standard error of each rater's skill if they are honest, and if they are blind.
    xy_variance = _xy_variance(xy, xx, typical_slope)
    honest_error = np.sqrt(np.bincount(rater, xy_variance) + _TINY) / xx_by_rater / typical_slope
    blind_error = np.maximum(np.sqrt(np.bincount(rater, xy**2)) / xx_by_rater / typical_slope, honest_error)
    p_blind[is_judged] = _fit_skill_mixture(
        slope[is_judged] / typical_slope, honest_error[is_judged], blind_error[is_judged], habit_log_odds[is_judged]
    )
    return p_blind


def _xy_variance(xy: np.ndarray, xx: np.ndarray, typical_slope: float) -> np.ndarray:
    """Returns [rows] the variance that each answer's xy has if its rater is a typical one.

    Answers about which the others are surer scatter differently, so the scatter is measured in bins of xx.
    """
    order = np.argsort(xx)
    bins = np.zeros(len(xx), int)
    bins[order] = np.cumsum(xx[order]) / xx.sum() * (_SCATTER_BINS - 1e-6)
    scatter_by_bin = np.bincount(bins, (xy - typical_slope * xx) ** 2) / np.maximum(np.bincount(bins, xx), _TINY)
    return xx * scatter_by_bin[bins]


def _fit_skill_mixture(
    skill: np.ndarray, honest_error: np.ndarray, blind_error: np.ndarray, habit_log_odds: np.ndarray
) -> np.ndarray:
    """Returns the probability that each rater is blind. All arrays are [judged raters].

    `honest_error` and `blind_error` are the standard errors of a rater's `skill` in either case.
    Expectation-maximisation fits the share of blind raters, and how far the honest ones differ in skill.
    """
    # Beyond 0 and 1 the wider of the two normals would win, whichever way the rater lies. So the log-odds are taken
    # at the nearer end, and continued from there in a straight line.
    clipped_skill = skill.clip(0, 1)
    blind_share = _MIN_BLIND_SHARE
    skill_deviation = _MIN_HONEST_SKILL_DEVIATION
    for _ in range(_MIXTURE_ITERATIONS):
        honest_deviation = np.hypot(skill_deviation, honest_error)
        log_odds = _log_normal(clipped_skill, 0, blind_error) - _log_normal(clipped_skill, 1, honest_deviation)
        log_odds += (clipped_skill - skill) / honest_deviation**2
        p_blind = expit(log_odds + habit_log_odds + np.log(blind_share / (1 - blind_share)))

        blind_share = float(np.clip(p_blind.mean(), _MIN_BLIND_SHARE, _MAX_BLIND_SHARE))
        skill_variance = np.average((skill - 1) ** 2 - honest_error**2, weights=1 - p_blind + _TINY)
        skill_deviation = max(max(float(skill_variance), 0) ** 0.5, _MIN_HONEST_SKILL_DEVIATION)
    return p_blind


def _log_normal(value: np.ndarray, mean: float | np.floating, deviation: np.ndarray) -> np.ndarray:
    """Returns the normal log-density. Importing scipy.stats for it would take longer than judging the raters."""
    return -(((value - mean) / deviation) ** 2) / 2 - np.log(np.sqrt(2 * np.pi)) - np.log(deviation)


def _mean_by_rater(rater: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Returns [raters] the weighted mean of each one's values [rows], or zero for a rater with no weight."""
    return np.bincount(rater, values * weight) / np.maximum(np.bincount(rater, weight), _TINY)


def _other_raters_mean(answers: SourceAnswers, weight: np.ndarray) -> np.ndarray:
    """Returns [rows] the weighted mean of the other raters' ratings of each row's item, or zero if there are none."""
    total_weight = answers.sum_over_other_raters(weight)
    return answers.sum_over_other_raters(weight * answers.target) / np.maximum(total_weight, _TINY)
