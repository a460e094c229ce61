"""Ordering one aspect's scored images: by the user's labels where there are some, and otherwise by the model.

An *aspect* is what is judged, such as quality. A *cut* keeps the rows above some score or percentile.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA
from curation_pipeline.feedback.arrays import as_numpy
from curation_pipeline.mining.curation.labels import AspectLabels, LabelledScores
from curation_pipeline.reward.arrays.percentiles import rank_percentiles


@dataclass(frozen=True)
class ImageRanking:
    """The order in which scored rows are kept. A *pool* is a set of rows whose scores can be compared.

    Attributes:
        rows: Images under their prompts, with an `image_id`, a `prompt` and the model's `score`. That is null for a
            row with no score, which comes last, and has NaN for every number here.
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
        is_scored = as_numpy(rows["score"].is_valid())
        scored_rows = rows if is_scored.all() else rows.filter(is_scored)
        labelled = labels.apply_to_scores(scored_rows, on_rating_scale=on_rating_scale)
        score, estimate = np.full((2, len(rows)), np.nan)
        is_labelled = np.zeros(len(rows), bool)
        score[is_scored] = labelled.score
        estimate[is_scored] = labelled.estimate
        is_labelled[is_scored] = labelled.is_labelled
        within_prompts = labels.compare_only_within_prompts(scored_rows["prompt"], on_rating_scale=on_rating_scale)
        return cls(rows, LabelledScores(score, estimate, is_labelled, labelled.votes), within_prompts)

    @classmethod
    def without_labels(cls, rows: pa.Table) -> Self:
        """Ranks the rows by the model's scores alone."""
        return cls(rows, LabelledScores.without_labels(as_numpy(rows["score"])), within_prompts=False)

    def with_scores(self, scores: LabelledScores) -> Self:
        """Returns the ranking of the same rows by other scores."""
        return self if scores is self.scores else replace(self, scores=scores)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """bool [rows]: whether each row has a score."""
        return ~np.isnan(self.scores.score)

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
        keys = np.column_stack([score, tie_break])
        percentile = np.full(len(score), np.nan)
        percentile[self.is_scored] = rank_percentiles(keys[self.is_scored], self.pool[self.is_scored])
        return percentile

    @cached_property
    def score_for_cut(self) -> np.ndarray:
        """float [rows]: a score that one threshold can cut. Within prompts, it is the lead over the prompt's median."""
        score = self.scores.score
        if not self.within_prompts:
            return score
        sorted_in_pools = score[np.lexsort((score, self.pool))]  # with each pool's unscored rows at its end
        pool_sizes = np.bincount(self.pool)
        pool_starts = np.cumsum(pool_sizes) - pool_sizes
        scored_counts = np.bincount(self.pool[self.is_scored], minlength=len(pool_sizes))
        lower_middles = sorted_in_pools[pool_starts + (scored_counts - 1) // 2]
        upper_middles = sorted_in_pools[pool_starts + scored_counts // 2]
        medians = (lower_middles + upper_middles) / 2
        return score - medians[self.pool]

    @cached_property
    def best_first(self) -> np.ndarray:
        """int [rows]: the rows' positions, by falling percentile, then `score_for_cut`, then estimate."""
        keys = [-self.scores.estimate, -self.score_for_cut]
        if self.within_prompts:  # in one pool, the other two keys give the order of the percentiles
            keys.append(-self.percentile)
        return np.lexsort(keys)

    def as_ranked(self, positions: np.ndarray) -> pa.Table:
        """Returns these rows as rows of `curated_images`: with the scores and percentiles that they are ranked by."""
        rows = self.rows.take(positions)
        columns = {field.name: pa.nulls(len(rows), field.type) for field in CURATED_IMAGES_SCHEMA}
        columns |= {name: rows[name] for name in columns if name in rows.column_names}
        columns["score"] = pa.array(self.scores.score[positions], from_pandas=True)  # which turns NaN into null
        columns["percentile"] = pa.array(self.percentile[positions], from_pandas=True)
        return pa.table(columns, CURATED_IMAGES_SCHEMA)


def without_scores(files: pa.Table) -> pa.Table:
    """Returns rows to rank for these rows of `raw_images`, with a null for each `score`."""
    rows = files.select(["image_id", "source", "path", "prompt"])
    return rows.append_column("score", pa.nulls(len(rows), pa.float64()))


def scores_are_ratings(aspect: str, scores_metadata: Mapping[str, Any], labels: AspectLabels) -> bool:
    """Returns whether the model's scores for an aspect are on a rating scale, such as 1 to 5 stars.

    The metadata of `image_scores` lists such aspects. A table of an earlier release has no list, and then the scores
    count as ratings if the labels include any.
    """
    if "rated" in scores_metadata:
        return aspect in scores_metadata["rated"]
    return len(labels.ratings) > 0
