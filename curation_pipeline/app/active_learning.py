"""Which embedded images to ask about next: those that teach the model most, or those that may be the best.

Images are named by their feature rows, which are positions in `ImageFeatures`.
"""

import numpy as np
import torch

from curation_pipeline.app.features import ImageFeatures
from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.label_next.variance_reduction import greedy_variance_reduction

_MAX_CANDIDATES = 700
_MAX_ANSWERED_IMAGES = 2000  # from which to judge what is known already
_NOISE_VARIANCE = 0.3  # of an answer; set low, or the questions would dwell on a few strong directions
# These two are in standard deviations of the answers, as the standard errors are.
_SPREAD_OF_PREDICTIONS = 0.6
_PENALTY_PER_ANSWER = 0.25  # so that the same images are not shown for ever


def most_promising_images(
    features: ImageFeatures,
    standard_scores: np.ndarray,
    answer_counts: np.ndarray,
    allowed: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns up to `count` images with the highest score plus its standard error (an upper confidence bound).

    Each answer that an image has had lowers its score, so that others get their turn.

    Args:
        features: Of all images.
        standard_scores: [images] their scores, with mean 0 and deviation 1.
        answer_counts: [images] how many answers each has had.
        allowed: The feature rows of the images to choose from.
        count: How many to choose.
        rng: For the sample of answered images.
    """
    scores = _SPREAD_OF_PREDICTIONS * standard_scores[allowed] - _PENALTY_PER_ANSWER * answer_counts[allowed]
    best = np.argpartition(-scores, min(len(scores), _MAX_CANDIDATES) - 1)[:_MAX_CANDIDATES]
    candidates = allowed[best]
    standard_errors = _posterior_factor(features, candidates, _some_answered(answer_counts, rng)).norm(dim=1)
    upper_bounds = scores[best] + standard_errors.numpy()
    return candidates[np.argsort(-upper_bounds)[:count]]


def most_informative_images(
    features: ImageFeatures,
    answer_counts: np.ndarray,
    allowed: np.ndarray,
    count: int,
    shown_with: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns up to `count` images whose answers would most reduce the model's uncertainty about the others.

    The candidates are a random sample of the allowed images with the fewest answers. If any candidate has been answered
    already, the uncertainty is not consulted, and the candidates with the fewest answers are returned.

    Args:
        features: Of all images.
        answer_counts: [images] how many answers each has had.
        allowed: The feature rows of the images to choose from. There must be at least one.
        count: How many to choose.
        shown_with: The feature rows of the images that the question has already, which count as answered.
        rng: For the samples.
    """
    # For a comparison take twice as many as are needed, or the same images would meet again in every round.
    is_about_one_image = count + len(shown_with) == 1
    least_answered = _least_answered(allowed, answer_counts, at_least=count if is_about_one_image else 2 * count)
    candidates = rng.choice(least_answered, min(len(least_answered), _MAX_CANDIDATES), replace=False)
    if answer_counts[candidates].any():
        return candidates[np.argsort(answer_counts[candidates], kind="stable")[:count]]

    answered = np.concatenate([_some_answered(answer_counts, rng), shown_with])
    covariance = gram_matrix(_posterior_factor(features, candidates, answered))
    noise = torch.full((len(candidates),), _NOISE_VARIANCE)
    picks, _ = greedy_variance_reduction(covariance, noise, list(range(len(candidates))), count)
    return candidates[picks]


def _least_answered(allowed: np.ndarray, answer_counts: np.ndarray, at_least: int) -> np.ndarray:
    """Returns the allowed images with the fewest answers: `at_least` of them, and all that tie with the last."""
    counts = answer_counts[allowed]
    last = min(at_least, len(allowed)) - 1
    return allowed[counts <= np.partition(counts, last)[last]]


def _some_answered(answer_counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the feature rows of the images that have answers, or of a sample if they are very many."""
    return rng.permutation(np.flatnonzero(answer_counts))[:_MAX_ANSWERED_IMAGES]


def _posterior_factor(features: ImageFeatures, candidates: np.ndarray, answered: np.ndarray) -> torch.Tensor:
    """Returns [candidates, columns]: a factor of the covariance of a linear model's scores, once `answered` are known.

    Times its own transpose it is that covariance. Both arrays hold feature rows. What the answers say plays no part.
    """
    candidate_columns = features.evened_columns(candidates)
    answered_columns = features.evened_columns(answered)
    weight_precision = gram_matrix(answered_columns.T) / _NOISE_VARIANCE + torch.eye(answered_columns.shape[1])
    cholesky_factor = torch.linalg.cholesky(weight_precision)
    return torch.linalg.solve_triangular(cholesky_factor, candidate_columns.T, upper=False).T
