"""The ceiling: how high a model's figure could go, given how far the raters disagree among themselves.

A *figure* is a metric's value with its interval. An `EvaluationSet` is the held-out judgements of one source of
feedback, on which a model is measured. They are *rows* of a *task*, which holds all that one head learns from. An
*entry* is one image of one row, and an *item* is a distinct image under its prompt.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.kinds.correlation import rank_correlation
from curation_pipeline.feedback.raters.answers import is_rating_or_comparison
from curation_pipeline.feedback.raters.latent_scores import fit_latent_scores
from curation_pipeline.feedback.raters.reliability import other_raters_class_votes
from curation_pipeline.reward.figures.evaluation_set import PLCC_MEANS, SRCC_MEANS, EvaluationSet, MeanLabels
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.figures.resampled import one_at_a_time
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.task import Task

# How each ceiling is found, for the column `protocol`.
_FROM_SPREAD = "estimated from the spread of each image's ratings: what a model that knew the true means would reach"
_FROM_TIES = "what a perfect order would reach, given how many of the labels tie"
_FROM_OTHER_RATERS = "each answer predicted from the other raters' answers about its images; low where those are few"

_MAX_STATED_CEILING_FROM_TIES = 0.9  # a higher one is not worth mentioning
_MIN_OTHER_RATERS = 2  # to predict an answer from
_MIN_SHARE_WITH_OTHER_RATERS = 0.8  # of the judgements
_MIN_REPEATED_RATINGS = 10
_MIN_COMPARISONS_PER_IMAGE = 10  # for the median image, if scores from comparisons are to stand as the truth


class Ceiling(NamedTuple):
    """A ceiling in each metric for which it can be told, and a phrase on how it was found."""

    figures: list[Figure]
    protocol: str


class _RatingStatistics(NamedTuple):
    """Each array is [rated images]."""

    mean: np.ndarray
    mean_bias: np.ndarray  # of the raters who rated the image
    squared_residuals: np.ndarray  # summed over its ratings, once the raters' biases are taken out
    rating_count: np.ndarray


class SourceAnswers:
    """All the answers of one source of feedback, in every split, and what they say of the raters' agreement."""

    def __init__(self, task: Task, source: int, raters: np.ndarray) -> None:
        """`raters` is [rows of the task]: a number for each judgement's rater, or -1 where none is named."""
        self._task = task
        self._rows = task.without_outliers(np.flatnonzero(task.source == source))
        self._entries = task.entries_of(self._rows)
        self._answers = answers_of(task, self._rows, raters)
        # A true score for each image, fitted together with each rater's bias.
        self._latent_model = None
        if self._has_several_opinions():
            self._latent_model, self._likelihood = fit_latent_scores(self._answers)

    def ceiling(self, eval_set: EvaluationSet) -> Ceiling:
        """Returns the ceiling on these judgements. It has no figure if too few people answered the same questions."""
        if not eval_set.kind.has_scale:
            return Ceiling(self._ceiling_from_other_raters(eval_set), _FROM_OTHER_RATERS)
        if eval_set.mean_ratings:
            return Ceiling(self._ceiling_from_spread(eval_set, eval_set.mean_ratings), _FROM_SPREAD)
        return Ceiling(_ceiling_from_ties(eval_set), _FROM_TIES)

    def bradley_terry_scores(self, eval_set: EvaluationSet) -> MeanLabels | None:
        """Returns the score that all of the source's votes imply for each image of the set.

        None unless a chain of comparisons links every two of those images, and the typical image was in many.
        """
        answers = self._answers
        if not answers.kind.compares:
            return None
        _, comparison_counts = np.unique(answers.item, return_counts=True)
        if np.median(comparison_counts) < _MIN_COMPARISONS_PER_IMAGE:
            return None

        item_count = len(self._task.items)
        first = answers.item[answers.pairwise.first]
        second = answers.item[answers.pairwise.second]
        compared = coo_array((np.ones(len(first), bool), (first, second)), shape=(item_count, item_count))
        _, component_of_item = connected_components(compared, directed=False)
        entries = self._task.entries_of(eval_set.rows)
        items, first_position = np.unique(self._task.item[entries], return_index=True)
        if len(np.unique(component_of_item[items])) > 1:
            return None
        latent_model = self._latent_model or fit_latent_scores(answers)[0]
        return MeanLabels(entries[first_position], latent_model.score[items], items)

    def _has_several_opinions(self) -> bool:
        """Whether these are ratings or comparisons in which several people judged the same image."""
        answers = self._answers
        has_repeated_image = np.bincount(answers.item).max() > 1
        if not (has_repeated_image and is_rating_or_comparison(answers.kind, answers.sizes)):
            return False
        # Comparisons with no rater and no repeat may all be one person's, or derived from scores.
        return bool(answers.kind.has_scale or self._task.questions.has_repeats or (answers.rater >= 0).any())

    def _ceiling_from_other_raters(self, eval_set: EvaluationSet) -> list[Figure]:
        """For comparisons and classes: measures the other raters' answers as if they were a model's outputs.

        Returns the one main figure, or none if too many judgements have fewer than two other raters to go by.
        """
        task = self._task
        outputs = task.empty_outputs()  # [entries, 1, outputs], where an entry is one image of one judgement
        other_raters = np.zeros(len(task.item))  # [entries]: how many others judged the image
        if self._latent_model:
            scores, _, rater_counts = self._latent_model.leave_rater_out(self._likelihood)
            outputs[self._entries, 0, 0] = scores
            other_raters[self._entries] = rater_counts
        elif eval_set.kind.head == CLASSES and task.questions.has_repeats:
            votes = other_raters_class_votes(self._answers, np.ones(len(self._rows)))  # [answers, classes]
            tie_break = np.random.default_rng(0).random(votes.shape) / 2  # a tie would count as wrong
            outputs[self._entries, 0, : votes.shape[1]] = votes + tie_break
            other_raters[self._entries] = votes.sum(1)

        fewest_by_row = np.minimum.reduceat(other_raters, task.offsets[:-1])
        can_be_predicted = fewest_by_row[eval_set.rows] >= _MIN_OTHER_RATERS
        if can_be_predicted.mean() < _MIN_SHARE_WITH_OTHER_RATERS:
            return []
        return [eval_set.headline_figure([outputs])]

    def _ceiling_from_spread(self, eval_set: EvaluationSet, means: MeanLabels) -> list[Figure]:
        """For repeated ratings: estimates how well the images' true means would correlate with the observed `means`.

        Returns Spearman's and Pearson's correlation, or neither if the repeats are too few, or are mere copies.
        """
        if not self._latent_model or self._answers.repeats_are_copies:
            return []
        _, image_of_rating = np.unique(self._task.questions.of_row[eval_set.rows], return_inverse=True)
        count = np.bincount(image_of_rating)
        if (count - 1).sum() < _MIN_REPEATED_RATINGS:
            return []
        positions = np.searchsorted(self._rows, eval_set.rows)
        ratings = self._answers.target[positions]
        rater_bias = self._likelihood.bias[positions]
        mean_bias = np.bincount(image_of_rating, rater_bias) / count
        residuals = ratings - rater_bias - (means.value - mean_bias)[image_of_rating]
        statistics = _RatingStatistics(means.value, mean_bias, np.bincount(image_of_rating, residuals**2), count)
        return eval_set.bootstrap(one_at_a_time(partial(_attainable_correlations, statistics)), means)


def _ceiling_from_ties(eval_set: EvaluationSet) -> list[Figure]:
    """For single ratings: returns the rank correlation of a perfect order, if ties hold that well below 1.

    Where a few images are liked and all others are not, no score can correlate highly with the labels.
    """
    task = eval_set.task
    ratings = np.sort(task.target[task.offsets[eval_set.rows], 0])
    best = rank_correlation(np.arange(len(ratings)), ratings)
    if eval_set.headline_metric == "srcc" and best < _MAX_STATED_CEILING_FROM_TIES:
        return [Figure("srcc", best, None, None, len(ratings))]
    return []


def _attainable_correlations(statistics: _RatingStatistics, drawn: np.ndarray) -> dict[str, float]:
    """Returns how true means would correlate with observed ones, over the images at the positions `drawn`.

    That is the square root of the means' reliability, as in classical test theory. The noise in a mean is its raters'
    scatter, and the bias of those who happened to rate the image.
    """
    mean, mean_bias, squared_residuals, count = (values[drawn] for values in statistics)
    degrees_of_freedom = (count - 1).sum()
    if not (mean.var() and degrees_of_freedom):
        return dict.fromkeys((SRCC_MEANS, PLCC_MEANS), math.nan)
    variance_of_a_rating = squared_residuals.sum() / degrees_of_freedom
    noise_variance = variance_of_a_rating * (1 / count).mean() + mean_bias.var()
    reliability = max(1 - noise_variance / mean.var(ddof=1), 0)
    pearson = math.sqrt(reliability)
    spearman = 6 / math.pi * math.asin(pearson / 2)  # as for normally distributed values
    return {SRCC_MEANS: spearman, PLCC_MEANS: pearson}
