"""Estimates each item's consensus score from all the answers about it, together with a head that never saw it.

A *task* holds the judgements that one head learns from, as *rows*, and a *source* is one body of them, such as a file
of ratings. An *item* is an image under a prompt. The head's held-out prediction is the prior of a latent score model,
which the ratings and comparisons then update. Both work on the head's *standard scale*, on which ratings have a mean of
zero and a standard deviation of one. The results are mapped back to the *score's scale*: that of the task's first
ratings, or log-odds if it has none.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood
from curation_pipeline.reward.arrays.indexing import distinct, renumber
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, with_shared_bias
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.task import Task

_MAX_FEW_ITEMS = 2000
_FOLDS_FOR_FEW_ITEMS = 20  # with few items, each fold's head gains by missing only a twentieth of them
_MIN_L2 = 0.1


class Consensus(NamedTuple):
    """What is known of each item of a task. All arrays are [items], and all but the first two on the score's scale.

    Attributes:
        answer_count: How many judgements include the item.
        mean: The mean of its ratings as they were typed. In a task without ratings, the share of comparisons it won.
        scaled_mean: The mean of its ratings on the score's scale. In a task without ratings, the same as `mean`.
        predicted: Its score by a head that never saw it.
        score: The consensus: the posterior mode, given the prediction and the answers. Higher is better.
        deviation: The posterior standard deviation of that.
        lowest: Its lowest rating, or NaN if it has none.
        highest: Its highest rating, or NaN if it has none.
    """

    answer_count: np.ndarray
    mean: np.ndarray
    scaled_mean: np.ndarray
    predicted: np.ndarray
    score: np.ndarray
    deviation: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


def find_consensus(learner: Learner, raters: np.ndarray, trust: np.ndarray) -> Consensus:
    """Returns the consensus on every item of a task. Every split takes part, since nothing is trained on the result.

    Args:
        learner: The task (the ratings and comparisons that one head learns from) with its features.
        raters: [rows] the number of each row's rater, or -1.
        trust: [rows] a factor on each row's weight, which is low for unreliable raters.
    """
    task = learner.task
    item_count = len(task.items)
    weights = task.weight * trust
    rows = task.without_outliers(np.arange(len(task.source)))
    predicted, fold_fits = _cross_fitted_scores(learner, rows, weights)
    calibration = torch.stack([fit.calibration.values for fit in fold_fits]).mean(0).numpy()
    sources = [_likelihood_of(task, group, raters, weights, calibration) for group in _group_by_scale(task, rows)]
    model = LatentScoreModel(sources, item_count, predicted)

    centre, unit = _centre_and_unit(task, task.scales.reference_source)
    rating_sources = [source for source in sources if source.answers.kind.has_scale]
    if rating_sources:
        rated_item = np.concatenate([source.answers.item for source in rating_sources])
        ratings = np.concatenate([(source.answers.target - source.offset) / source.gain for source in rating_sources])
        mean = _mean_as_typed(task, rows)
        scaled_mean = centre + unit * _mean_by_item(rated_item, ratings, item_count)
        lowest, highest = centre + unit * _extremes_by_item(rated_item, ratings, item_count)
    else:
        mean = scaled_mean = _share_won(sources, item_count)
        lowest, highest = np.full((2, item_count), np.nan)
    shared_variance = max(source.level_variance for source in sources)
    return Consensus(
        answer_count=np.bincount(task.item[task.entries_of(rows)], minlength=item_count),
        mean=mean,
        scaled_mean=scaled_mean,
        predicted=centre + unit * predicted,
        score=centre + unit * model.score,
        deviation=unit * np.sqrt(model.variance + shared_variance),
        lowest=lowest,
        highest=highest,
    )


def _cross_fitted_scores(learner: Learner, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, list[LinearFit]]:
    """Returns [items] each item's standard score by a head fitted to the rows outside its fold, and those heads.

    `weights` is [rows of the task]. Sources that are only for evaluation (their `ratio` is 0) are not fitted to.
    """
    task = learner.task
    is_source_trained_on = np.array([source.ratio != 0 for source in task.sources])
    rows = rows[is_source_trained_on[task.source[rows]]]
    has_few_items = len(task.items) < _MAX_FEW_ITEMS
    all_splits = learner.restricted_to(rows, _FOLDS_FOR_FEW_ITEMS if has_few_items else None)
    if has_few_items:
        # The principal axes of few training items do not span the held-out ones, and a fit to those could then
        # diverge.
        all_splits.design = learner.design.in_axes_of_all_items
    all_splits.regularisation = replace(learner.regularisation, l2=max(learner.regularisation.l2, _MIN_L2))

    folds = all_splits.folds
    # Under the same axes and folds, fits may start from the learner's heads: they saw nothing that these must not.
    can_warm_start = task.is_large and not has_few_items and np.array_equal(folds.fold, learner.folds.fold)
    fits = with_shared_bias(all_splits.weighted_fold_fits(weights, learner.fold_fits if can_warm_start else None))
    scores = np.zeros(len(task.items))
    for fold, fit in enumerate(fits):
        items = distinct(task.item[folds.fold == fold])
        scores[items] = all_splits.design.outputs(items, fit.weights)[:, 0, 0].numpy()
    return scores, fits


def _group_by_scale(task: Task, rows: np.ndarray) -> list[np.ndarray]:
    """Divides the rows by source, but keeps together the ratings of sources that share a scale.

    Alone, a small file that the head predicts badly would be taken for noise.
    """
    groups: dict[str | int, list[np.ndarray]] = {}
    for source_index, source_rows in split_by_source(task, rows):
        source = task.sources[source_index]
        key = source.scale_name if source.kind.has_scale else source_index
        groups.setdefault(key, []).append(source_rows)
    return [np.concatenate(parts) for parts in groups.values()]


def _likelihood_of(
    task: Task, rows: np.ndarray, raters: np.ndarray, weights: np.ndarray, calibration: np.ndarray
) -> SourceLikelihood:
    """Returns the likelihood of rows that are on one scale, as a function of standard scores.

    `raters` and `weights` are [rows of the task]. `calibration` [scales, 2] has the log of the gain, and the offset,
    that lead from the head's score to each scale's standardised ratings or log-odds.
    """
    source_index = int(task.source[rows[0]])
    scale_number = task.scales.numbers[source_index]
    is_heads_own_scale = scale_number == 0
    log_gain, offset = (0.0, 0.0) if is_heads_own_scale else calibration[scale_number].tolist()
    centre, unit = _centre_and_unit(task, source_index)
    if np.ptp(task.source[rows]):
        # Among several sources each has raters of its own, and one that names none counts as one rater.
        _, raters = renumber((raters + 1) * len(task.sources) + task.source)
    answers = answers_of(task, rows, raters)
    return SourceLikelihood(answers, weights[rows], gain=unit * np.exp(log_gain), offset=centre + unit * offset)


def _centre_and_unit(task: Task, source_index: int) -> tuple[float, float]:
    """Returns a source's rating at a standard score of zero, and its rise for each unit. (0, 1) without ratings."""
    scale = task.scales.linear[source_index]
    if not scale:
        return 0.0, 1.0
    return scale.ratings[0], scale.ratings[1] - scale.ratings[0]


def _mean_as_typed(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns [items] the mean of each one's ratings as they were typed, or NaN for an item with no rating.

    A mean of stars and percentages would be nonsense. So only ratings with the range of the item's first source count.
    """
    mean = np.full(len(task.items), np.nan)
    for source_index, source_rows in split_by_source(task, rows):
        kind = task.sources[source_index].kind
        if not kind.has_scale:
            continue
        rows_in_range = rows[_has_same_range(task, source_index)[task.source[rows]]]
        entries = task.offsets[rows_in_range]
        mean_in_range = _mean_by_item(task.item[entries], task.target[entries, 0], len(task.items))
        if isinstance(kind, Rating):
            mean_in_range = kind.mirror_if_lower_is_better(mean_in_range)
        items = task.item[task.offsets[source_rows]]
        new_items = items[np.isnan(mean[items])]
        mean[new_items] = mean_in_range[new_items]
    return mean


def _has_same_range(task: Task, source_index: int) -> np.ndarray:
    """Returns bool [sources]: whether each is this source, or has ratings in the same range."""
    first_of_range = task.sources[source_index].first_of_range
    if first_of_range is None:
        return np.arange(len(task.sources)) == source_index
    return np.array([source.first_of_range == first_of_range for source in task.sources])


def _share_won(sources: list[SourceLikelihood], item_count: int) -> np.ndarray:
    """Returns [items] the share of its pairwise contests that each item won, or NaN if it was in none."""
    contestants = []
    win_shares = []
    for source in sources:
        pairs = source.answers.pairwise
        contestants += [source.answers.item[pairs.first], source.answers.item[pairs.second]]
        win_shares += [pairs.win_share, 1 - pairs.win_share]
    return _mean_by_item(np.concatenate(contestants), np.concatenate(win_shares), item_count)


def _mean_by_item(item: np.ndarray, values: np.ndarray, item_count: int) -> np.ndarray:
    """Returns [items] the mean of each item's values, or NaN if it has none. `item` and `values` are [n]."""
    counts = np.bincount(item, minlength=item_count)
    return np.where(counts, np.bincount(item, values, item_count) / counts.clip(1), np.nan)


def _extremes_by_item(item: np.ndarray, values: np.ndarray, item_count: int) -> np.ndarray:
    """Returns [2, items] each item's lowest and highest value, or NaN if it has none. `item` and `values` are [n]."""
    extremes = np.full((2, item_count), np.nan)
    np.fmin.at(extremes[0], item, values)
    np.fmax.at(extremes[1], item, values)
    return extremes
