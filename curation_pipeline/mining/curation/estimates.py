"""Estimating from people's labels how good each labelled item is. An *item* is an image under one prompt, or none."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline.feedback.rating_scales import RatingSet, find_ranges


class ItemEstimates(NamedTuple):
    """Arrays [items], on the scale of the model's scores. The two ratings are NaN for an item that has none."""

    estimate: np.ndarray
    lowest_rating: np.ndarray
    highest_rating: np.ndarray


def estimates_from_consensus(consensus: pa.Table, model_scores: np.ndarray) -> ItemEstimates:
    """Returns the raters' consensus as the estimate.

    The *consensus* is an item's score as estimated from all the answers about it. If it comes from votes alone, it is
    given the mean and the spread of the model's scores.

    Args:
        consensus: The row of the table `consensus` for each item.
        model_scores: float [items], the checkpoint's scores.
    """
    estimate = consensus["consensus"].to_numpy()
    lowest = consensus["lowest_rating"].to_numpy()
    highest = consensus["highest_rating"].to_numpy()
    is_from_votes_alone = np.isnan(lowest).all()
    if is_from_votes_alone and np.ptp(estimate):
        # Log-odds have no fixed level or unit, and the checkpoint's are not those of the heads behind the consensus.
        estimate = model_scores.mean() + (estimate - estimate.mean()) * model_scores.std() / estimate.std()
    return ItemEstimates(estimate, lowest, highest)


def estimates_from_ratings(rated_items: np.ndarray, ratings: np.ndarray, model_scores: np.ndarray) -> ItemEstimates:
    """Returns the mean of each item's ratings as the estimate, with the model's score counted as one more rating.

    Args:
        rated_items: int [ratings], the item that each rating is about, as an index into `model_scores`, or -1.
        ratings: float [ratings], on the scale of the scores, or NaN.
        model_scores: float [items], the checkpoint's scores.
    """
    item_count = len(model_scores)
    is_usable = (rated_items >= 0) & ~np.isnan(ratings)
    rated_items = rated_items[is_usable]
    ratings = ratings[is_usable]
    lowest = np.full(item_count, np.nan)
    highest = np.full(item_count, np.nan)
    np.fmin.at(lowest, rated_items, ratings)
    np.fmax.at(highest, rated_items, ratings)
    totals = model_scores + np.bincount(rated_items, weights=ratings, minlength=item_count)
    counts = 1 + np.bincount(rated_items, minlength=item_count)
    return ItemEstimates(totals / counts, lowest, highest)


def to_scale_of_scores(ratings: np.ndarray, scores: np.ndarray, *, on_rating_scale: bool) -> np.ndarray:
    """Returns one source's ratings [ratings] on the scale of the model's `scores` [rows], with NaN for wild outliers.

    They stay as they are if the scores are ratings too (`on_rating_scale`) and cover about the same range. Otherwise
    they are stretched linearly over the range of the scores, or are all NaN if they are all equal.
    """
    low, high = outlier_bounds(ratings)
    ratings = np.where((ratings >= low) & (ratings <= high), ratings, np.nan)
    if on_rating_scale and _have_the_same_range(scores, ratings[~np.isnan(ratings)]):
        return ratings
    lowest = np.nanmin(ratings)
    highest = np.nanmax(ratings)
    if lowest == highest:
        return np.full(len(ratings), np.nan)  # one value on an unknown scale says nothing
    return scores.min() + np.ptp(scores) * (ratings - lowest) / (highest - lowest)


def _have_the_same_range(scores: np.ndarray, ratings: np.ndarray) -> bool:
    """Returns whether the two would be taken for one scale if they were the ratings of two feedback files."""
    usual_scores = scores.clip(*np.quantile(scores, [0.1, 0.9]))  # a few predictions lie beyond the scale
    no_items = np.empty(0, int)
    range_of_scores, range_of_ratings = find_ranges([RatingSet(no_items, usual_scores), RatingSet(no_items, ratings)])
    return range_of_scores == range_of_ratings == 0
