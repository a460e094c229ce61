"""Ordering one aspect's scored images: by the user's labels where there are some, and otherwise by the model.

An *aspect* is what is judged, such as quality. A *cut* keeps the rows above some score or percentile.
"""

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
    """The order in which scored rows are kept. A *pool* is a set of rows whose scores can be compared.

    Attributes:
        rows: Images under their prompts, with an `image_id`, a `prompt` and the model's `score`.
        scores: The rows' scores, with the user's labels in the model's place. Beside its `score`, each row has an
            `estimate`, which is not held within the range of its ratings, and so tells equal ratings apart.
        within_prompts: Whether each prompt's rows are a pool of their own. Otherwise all rows are one pool.
    """

    rows: pa.Table
    scores: LabelledScores
    within_prompts: bool

    @classmethod
    def from_labels(cls, rows: pa.Table, labels: AspectLabels, *, on_rating_scale: bool) -> Self:
        """Ranks the rows under these labels. `on_rating_scale` says whether the model's scores are ratings."""
        within_prompts = labels.compare_only_within_prompts(rows["prompt"], on_rating_scale=on_rating_scale)
        return cls(rows, labels.apply_to_scores(rows, on_rating_scale=on_rating_scale), within_prompts)

    @cached_property
    def pool(self) -> np.ndarray:
        """int [rows]: the number of each row's pool, from 0."""
        if not self.within_prompts:
            return np.zeros(len(self.rows), int)
        return pc.index_in(self.rows["prompt"], pc.unique(self.rows["prompt"])).to_numpy()

    @cached_property
    def percentile(self) -> np.ndarray:
        """float [rows]: each row's rank within its pool, from 0 to 100. Equal rows share their mean rank.

        The estimate, which also draws on the model, tells equal ratings apart, except for the lowest and the highest
        label. So a cut takes all the likes or none, and no dislike is kept for being the best of the dislikes.
        """
        score, estimate, is_labelled, _ = self.scores
        lowest_label = score[is_labelled].min(initial=np.inf)
        highest_label = score[is_labelled].max(initial=-np.inf)
        has_extreme_label = is_labelled & np.isin(score, [lowest_label, highest_label])
        tie_break = np.where(has_extreme_label, score, estimate)
        return rank_percentiles(np.column_stack([score, tie_break]), self.pool)

    @cached_property
    def score_for_cut(self) -> np.ndarray:
        """float [rows]: a score that one threshold can cut. Within prompts, it is the lead over the prompt's median."""
        score = self.scores.score
        if not self.within_prompts:
            return score
        sorted_in_pools = score[np.lexsort((score, self.pool))]
        pool_sizes = np.bincount(self.pool)
        pool_starts = np.cumsum(pool_sizes) - pool_sizes
        lower_middles = sorted_in_pools[pool_starts + (pool_sizes - 1) // 2]
        upper_middles = sorted_in_pools[pool_starts + pool_sizes // 2]
        medians = (lower_middles + upper_middles) / 2
        return score - medians[self.pool]

    @cached_property
    def best_first(self) -> np.ndarray:
        """int [rows]: the rows' positions, by falling percentile, then `score_for_cut`, then estimate."""
        return np.lexsort((-self.scores.estimate, -self.score_for_cut, -self.percentile))


def scores_are_ratings(aspect: str, scores_metadata: Mapping[str, Any], labels: AspectLabels) -> bool:
    """Returns whether the model's scores for an aspect are on a rating scale, such as 1 to 5 stars.

    The metadata of `image_scores` lists such aspects. A table of an earlier release has no list, and then the scores
    count as ratings if the labels include any.
    """
    if "rated" in scores_metadata:
        return aspect in scores_metadata["rated"]
    return len(labels.ratings) > 0
