"""Raters, judged against the other raters of the same items. No model takes part.

A rater's *skill* is how closely their answers follow the others', 1 for the typical rater and 0 for one who does not
look. Honest raters differ in it, so the verdict weighs two accounts: one of the honest crowd, or no skill at all.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import fit_latent_scores

MIN_COMPARED_ANSWERS = 10
UNRELIABLE_THRESHOLD = 0.9
_ROUNDS = 3
_BLIND_SHARE_RANGE = (0.02, 0.3)
_LEAST_HONEST_SPREAD = 0.25  # of skill
_SIDE_SPREAD = 0.08  # of an honest rater's share of votes for the first image
_MOST_UNEXPLAINED = 0.25  # of how a rater's images differ from the average, for their one level to explain it
_BINS = 8
_TINY = 1e-12


class RaterStatistics(NamedTuple):
    """Each array has a value for each rater, which is NaN where it does not apply or the others cannot tell."""

    compared: np.ndarray  # how many of their answers are about items that others judged too
    agreement: np.ndarray
    bias: np.ndarray
    left_share: np.ndarray
    blind: np.ndarray  # the probability that their answers do not follow the others' at all


class _Meetings(NamedTuple):
    """For each row: what it said times what the others expected, and the square of the latter. Both are centred."""

    product: np.ndarray
    square: np.ndarray
    agreement: np.ndarray  # by rater
    bias: np.ndarray  # by rater


def judge_raters(answers: SourceAnswers) -> RaterStatistics:
    """Judges a source of ratings, classes or comparisons in which every row has a rater."""
    rater = answers.rater
    meet = _compared if answers.kind.compares else _classified if answers.kind.head == CLASSES else _rated
    left_share, one_sided = _sides(answers)
    habit = one_sided if answers.kind.compares else _one_note(answers)
    rightly_alike = _rightly_alike(answers)
    blind = np.zeros(rater.max() + 1)
    for _ in range(_ROUNDS):
        doubt = np.nan_to_num(blind)
        meetings = meet(answers, 1 - 0.95 * doubt[rater])
        compared = np.bincount(rater, meetings.square > 0).astype(int)
        blind = _blindness(meetings, rater, (compared >= MIN_COMPARED_ANSWERS) & ~rightly_alike, habit)
        if np.array_equal(np.nan_to_num(blind), doubt):
            break  # another round would weigh the answers as this one did
    agreement, bias = (np.where(compared > 2, values, np.nan) for values in meetings[2:])
    return RaterStatistics(compared, agreement, bias, left_share, blind)


def other_raters_class_votes(answers: SourceAnswers, weight: np.ndarray) -> np.ndarray:
    """Returns [rows, classes]: the other raters' votes for each class of the row's item."""
    given, items = answers.target.astype(int), int(answers.item.max()) + 1
    own = np.unique(answers.voter * items + answers.item, return_inverse=True)[1]
    votes = np.zeros((len(answers), given.max() + 1), np.float32)
    for name in range(votes.shape[1]):
        cast = weight * (given == name)
        votes[:, name] = np.bincount(answers.item, cast)[answers.item] - np.bincount(own, cast)[own]
    return votes.clip(0)


def _log_normal(value: np.ndarray, mean: float | np.floating, deviation: np.ndarray) -> np.ndarray:
    """The normal log-density. Importing scipy.stats for it would take longer than judging the raters."""
    return -(((value - mean) / deviation) ** 2) / 2 - np.log(np.sqrt(2 * np.pi)) - np.log(deviation)


def _mean_by(rater: np.ndarray, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return np.bincount(rater, values * counted) / np.maximum(np.bincount(rater, counted), _TINY)


def _others_mean(answers: SourceAnswers, weight: np.ndarray) -> np.ndarray:
    """[rows]: the mean of the other raters' ratings of each row's item, or zero where there are none."""
    meeting, _ = answers.meetings

    def others_sum(values: np.ndarray) -> np.ndarray:
        return np.bincount(answers.item, values)[answers.item] - np.bincount(meeting, values)[meeting]

    return others_sum(weight * answers.target) / np.maximum(others_sum(weight), _TINY)


def _rated(answers: SourceAnswers, weight: np.ndarray) -> _Meetings:
    panel, voice = fit_latent_scores(answers, weight)
    score, _, others = panel.leave_rater_out(voice)
    rater, met = answers.rater, others > 0
    given, expected = (answers.target - voice.offset) / voice.gain, score
    bias = _mean_by(rater, answers.target - _others_mean(answers, weight), met)
    given, expected = (met * (values - _mean_by(rater, values, met)[rater]) for values in (given, expected))
    variance, others_variance = (_mean_by(rater, values**2, met) for values in (given, expected))
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = np.sqrt(variance * others_variance)
        agreement = np.where(spread > 1e-9, _mean_by(rater, given * expected, met) / spread, np.nan)
    if len(np.unique(answers.target)) > 2:
        given = given / np.sqrt(variance + 0.05)[rater]  # using a narrow part of the scale is no fault
    return _Meetings(given * expected, expected**2, agreement, bias)


def _compared(answers: SourceAnswers, weight: np.ndarray) -> _Meetings:
    panel, voice = fit_latent_scores(answers, weight)
    score, _, others = panel.leave_rater_out(voice)
    row, first, second, share, own_weight = answers.pairwise
    expected = np.where((others[first] > 0) & (others[second] > 0), expit(score[first] - score[second]) - 0.5, 0)
    product, square = (np.bincount(row, own_weight * expected * v, len(answers)) for v in (share - 0.5, expected))
    alike, told = (
        np.bincount(answers.rater[row], own_weight * counted, answers.rater.max() + 1)
        for counted in (expected * (share - 0.5) > 0, expected * (share - 0.5) != 0)
    )
    return _Meetings(product, square, np.where(told > 0, alike / np.maximum(told, _TINY), np.nan), told * np.nan)


def _classified(answers: SourceAnswers, weight: np.ndarray) -> _Meetings:
    votes, given = other_raters_class_votes(answers, weight), answers.target.astype(int)
    usual, total = np.bincount(given) / len(given), votes.sum(1, keepdims=True)
    met, rows = total[:, 0] > 1e-3, np.arange(len(given))
    expected = met[:, None] * (votes - total * usual) / (total + 1)
    leading = votes >= votes.max(1, keepdims=True) - 1e-6
    agreement = _mean_by(answers.rater, leading[rows, given] / leading.sum(1), met)
    return _Meetings(expected[rows, given] - expected @ usual, (expected**2).sum(1), agreement, agreement * np.nan)


def _sides(answers: SourceAnswers) -> tuple[np.ndarray, np.ndarray]:
    """Each rater's share of votes for the first of two images, and the log-odds that this adds to a blind rater's."""
    nothing = np.zeros(answers.rater.max() + 1)
    if not answers.kind.compares or (answers.sizes != 2).any():
        return nothing * np.nan, nothing
    rater, left = answers.rater[answers.pairwise.row], answers.pairwise.win_share
    votes = np.bincount(rater, minlength=len(nothing)).clip(1)
    share = np.bincount(rater, left, len(nothing)) / votes
    typical = np.median(share[votes >= MIN_COMPARED_ANSWERS]) if (votes >= MIN_COMPARED_ANSWERS).any() else 0
    if abs(typical - 0.5) > 0.25:
        return share, nothing  # the file's order is not the screen's: it may always name the winner first
    honest = _log_normal(share, typical, np.sqrt(_SIDE_SPREAD**2 + 0.25 / votes))
    # Half of the blind raters are taken to hit both sides as anyone does, and half to favour one by any amount.
    return share, np.logaddexp(0, -honest) - np.log(2)


def _one_note(answers: SourceAnswers) -> np.ndarray:
    """For each rater, log-odds for having given one answer throughout, unless that is most answers anyway."""
    value, raters = np.unique(answers.target, return_inverse=True)[1], answers.rater.max() + 1
    lowest, highest = np.full(raters, len(value)), np.zeros(raters, int)
    np.minimum.at(lowest, answers.rater, value)
    np.maximum.at(highest, answers.rater, value)
    usual = (np.bincount(value) / len(value))[highest]
    return np.where((lowest == highest) & (usual < 0.6), np.bincount(answers.rater) / 5, 0)


def _rightly_alike(answers: SourceAnswers) -> np.ndarray:
    """For each rater: whether their images are much alike and unlike the rest, at the level at which they rate them.

    One star for each of a batch of spoilt images says nothing of whether the rater looks.
    """
    rater, everything = answers.rater, np.ones(len(answers))
    if not answers.kind.has_scale:
        return np.zeros(rater.max() + 1, bool)
    met = answers.meetings[1] > 0
    others = _others_mean(answers, everything)
    level = _mean_by(rater, answers.target, everything)[rater]
    from_level = _mean_by(rater, (others - level) ** 2, met)
    from_average = _mean_by(rater, (others - answers.target.mean()) ** 2, met)
    return from_level < _MOST_UNEXPLAINED * from_average


def _blindness(meetings: _Meetings, rater: np.ndarray, judged: np.ndarray, habit: np.ndarray) -> np.ndarray:
    """`habit` is the log-odds that always choosing one side, or one value, adds."""
    product, square = meetings[:2]
    told, unknown = np.bincount(rater, square) + _TINY, np.full(len(judged), np.nan)
    if judged.sum() < 3:
        return unknown  # of two who disagree, either may be right
    slope = np.bincount(rater, product) / told
    typical = float(np.median(slope[judged]))
    if typical <= 0 or typical * told[judged].sum() < 3 * np.sqrt(product @ product):
        return unknown  # the raters do not clearly agree with each other at all
    # Answers about which the others are surer scatter otherwise, so the scatter is measured in bins of that.
    order, bins = np.argsort(square), np.zeros(len(square), int)
    bins[order] = np.cumsum(square[order]) / square.sum() * (_BINS - 1e-6)
    scatter = np.bincount(bins, (product - typical * square) ** 2) / np.maximum(np.bincount(bins, square), _TINY)
    error = np.sqrt(np.bincount(rater, square * scatter[bins]) + _TINY) / told / typical
    blind_error = np.maximum(np.sqrt(np.bincount(rater, product**2)) / told / typical, error)
    skill, error, blind_error = slope[judged] / typical, error[judged], blind_error[judged]
    between = skill.clip(0, 1)  # beyond the two accounts, the wider one would win whichever way the rater lies
    share, spread = _BLIND_SHARE_RANGE[0], _LEAST_HONEST_SPREAD
    for _ in range(30):
        width = np.hypot(spread, error)
        evidence = _log_normal(between, 0, blind_error) - _log_normal(between, 1, width) + (between - skill) / width**2
        blind = expit(evidence + habit[judged] + np.log(share / (1 - share)))
        share = float(np.clip(blind.mean(), *_BLIND_SHARE_RANGE))
        excess = np.average((skill - 1) ** 2 - error**2, weights=1 - blind + _TINY)
        spread = max(max(float(excess), 0) ** 0.5, _LEAST_HONEST_SPREAD)
    unknown[judged] = blind
    return unknown
