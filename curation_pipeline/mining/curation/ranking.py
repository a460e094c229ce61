"""One aspect's scored rows in the order in which they are kept, by the user's labels and else by the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.mining.curation.labels import AspectLabels, LabelledScores
from curation_pipeline.reward.arrays.percentiles import rank_percentiles


@dataclass(frozen=True)
class ImageRanking:
    """All arrays are [rows]. A *pool* is a set of rows whose scores compare: one prompt's, or all."""

    rows: pa.Table  # with an `image_id`, a `prompt` and the model's `score`
    scores: LabelledScores
    within_prompts: bool

    @classmethod
    def from_labels(cls, rows: pa.Table, labels: AspectLabels, *, on_rating_scale: bool) -> Self:
        """`is_rated` says whether the model's scores are on a rating scale."""
        within_prompts = labels.compare_within_prompts(rows["prompt"], on_rating_scale=on_rating_scale)
        return cls(rows, labels.scores(rows, on_rating_scale=on_rating_scale), within_prompts)

    @cached_property
    def pool(self) -> np.ndarray:
        if not self.within_prompts:
            return np.zeros(len(self.rows), int)
        return pc.index_in(self.rows["prompt"], pc.unique(self.rows["prompt"])).to_numpy()

    @cached_property
    def percentile(self) -> np.ndarray:
        """From 0 to 100, within the row's pool. Equal rows share their mean rank.

        The consensus tells equal ratings apart, except at the two ends of the scale: a cut takes all the likes or
        none, and no dislike is kept for being the best of its kind.
        """
        score, estimate, is_labelled, _ = self.scores
        labelled = score[is_labelled]
        at_an_end = is_labelled & np.isin(score, [labelled.min(initial=np.inf), labelled.max(initial=-np.inf)])
        keys = np.column_stack([score, np.where(at_an_end, score, estimate)])
        return rank_percentiles(keys, self.pool)

    @cached_property
    def score_for_cut(self) -> np.ndarray:
        """A score that one threshold can cut. Within prompts, it is the lead over the prompt's median."""
        score = self.scores.score
        if not self.within_prompts:
            return score
        ordered = score[np.lexsort((score, self.pool))]
        sizes = np.bincount(self.pool)
        starts = np.cumsum(sizes) - sizes
        medians = (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2
        return score - medians[self.pool]

    @cached_property
    def best_first(self) -> np.ndarray:
        """The positions of the rows."""
        return np.lexsort((-self.scores.estimate, -self.score_for_cut, -self.percentile))


def scores_are_ratings(aspect: str, about: Mapping[str, Any], labels: AspectLabels) -> bool:
    """Whether the aspect's scores are on a rating scale. `about` is the metadata of `image_scores`."""
    return aspect in about["rated"] if "rated" in about else bool(len(labels.ratings))
