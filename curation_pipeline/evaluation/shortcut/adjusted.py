"""Measuring a model with the effect of a fact taken out, for where too few pairs of images share that fact.

A *fact* is something known of an image without looking at it, such as its generator. `Points` are the labelled images
of one source's held-out judgements. A `Figure` is a metric's value with its 95% interval.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from curation_pipeline.evaluation.headlines import PAIRS_ADJUSTED, SRCC_ADJUSTED
from curation_pipeline.evaluation.pairs import Pairs, Points, credit_for, pairs_of_equal_values
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.figures.resampled import mean_rank_correlation_function

_MIN_DEGREES_OF_FREEDOM = 10
_ROUNDING_ERROR = 1e-5  # a residual below this share of the values' spread counts as zero


def adjusted_vote_accuracy(points: Points, fact: np.ndarray, scores: np.ndarray) -> Figure | None:
    """Returns how often the scores tell which way a vote went, where the fact cannot.

    It takes two votes between the same two values of the fact, which went opposite ways: generator A beat B in one, and
    B beat A in the other. The scores are right if they favour each generator more in the vote that it won.

    Args:
        points: The images of comparisons.
        fact: [points], a number for each one's value of the fact.
        scores: [points], the model's scores.

    Returns:
        None if there are no such votes.
    """
    votes = points.all_pairs
    winner, loser = votes.take(fact[votes.first] != fact[votes.second])
    lower_value = np.minimum(fact[winner], fact[loser])
    higher_value = np.maximum(fact[winner], fact[loser])
    matchup = lower_value * (fact.max() + 1) + higher_value  # one number for each unordered pair of values

    one_vote, other_vote = pairs_of_equal_values(matchup)
    went_opposite_ways = fact[winner[one_vote]] != fact[winner[other_vote]]
    if not went_opposite_ways.any():
        return None
    one_vote = one_vote[went_opposite_ways]
    other_vote = other_vote[went_opposite_ways]

    # Whatever the scores give for the fact alone adds to one winner's margin, and takes as much from the other's.
    winners_margin = scores[winner].astype(np.float64) - scores[loser]
    credit = credit_for(winners_margin[one_vote] + winners_margin[other_vote])
    votes_used = len(np.union1d(one_vote, other_vote))
    effective_size = min(votes_used, points.effective_size(votes))
    return points.mean_credit(PAIRS_ADJUSTED, credit, Pairs(winner[one_vote], winner[other_vote]), effective_size)


def adjusted_rank_correlation(points: Points, fact: np.ndarray, scores: np.ndarray) -> Figure | None:
    """Returns the partial rank correlation of scores and ratings, given the prompt and the fact.

    An effect of each prompt and of each value of the fact is fitted by least squares, to the scores and to the ratings.
    What is left of the two is then correlated.

    Args:
        points: Rated images.
        fact: [points], a number for each one's value of the fact.
        scores: [points], the model's scores.

    Returns:
        None if too little is left of the ratings.
    """
    images_with_same_prompt = np.bincount(points.prompt)[points.prompt]
    kept = np.flatnonzero(images_with_same_prompt > 1)  # the effect of its prompt would explain a lone image fully
    fitted_effects = len(np.unique(points.prompt[kept])) + len(np.unique(fact[kept])) - 1
    degrees_of_freedom = len(kept) - fitted_effects
    if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
        return None

    design = sparse.hstack([_one_hot(points.prompt), _one_hot(fact)], format="csr")[kept]
    rating_residuals = _residuals(design, points.label[kept])
    score_residuals = _residuals(design, scores[kept].astype(np.float64))
    if not rating_residuals.any():
        return None
    if not score_residuals.any():
        return Figure(SRCC_ADJUSTED, 0.0, 0.0, 0.0, len(kept))

    correlation = mean_rank_correlation_function([score_residuals], rating_residuals)
    return points.bootstrap(lambda counts: {SRCC_ADJUSTED: correlation(counts)}, points.unit[kept], degrees_of_freedom)


def _one_hot(codes: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _residuals(design: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Returns what a least-squares fit on `design` [n, effects] leaves unexplained of `values` [n]."""
    effects = lsqr(design, values, atol=1e-12, btol=1e-12)[0]
    residuals = values - design @ effects
    return np.where(np.abs(residuals) > _ROUNDING_ERROR * values.std(), residuals, 0)
