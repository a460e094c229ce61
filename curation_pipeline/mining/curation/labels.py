"""Putting the user's labels in the place of the model's scores and classes, before images are ranked and kept.

An *aspect* is one thing that images are judged for, such as "quality". An *item* is an image under one prompt, or none.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, CONSENSUS_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.arrays import as_numpy, positions_by_group
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.mining.curation.estimates import (
    ItemEstimates,
    estimates_from_consensus,
    estimates_from_ratings,
    to_scale_of_scores,
)
from curation_pipeline.mining.curation.items import LabelledItems, find_same_item, find_same_item_or_image
from curation_pipeline.mining.curation.votes import majority_votes, order_by_votes

# The columns of the table `judgements` that are read here.
LABEL_COLUMNS = ("aspect", "status", "weight", "source", "kind", "image_ids", "prompt", "label", "target")
_MIN_LEAD_OF_WINNER = 1e-3  # over the loser of a vote, in standard deviations of the scores


class LabelledScores(NamedTuple):
    """The scores of a table's rows, with labels in the model's place. Where there is no label, they are the model's.

    Attributes:
        score: float [rows]. The `estimate`, held between the image's lowest and highest rating.
        estimate: float [rows]. The best guess from all the answers and the model, moved so that winners lead their
            losers. It tells equal ratings apart.
        is_labelled: bool [rows]. Whether the row's image has a rating, or was in a comparison.
        votes: The image ids of the winner and the loser of each pair that was compared, by the majority.
    """

    score: np.ndarray
    estimate: np.ndarray
    is_labelled: np.ndarray
    votes: frozenset[tuple[str, str]]

    @classmethod
    def without_labels(cls, model_scores: np.ndarray) -> Self:
        """Returns the model's scores [rows] as they are."""
        return cls(model_scores, model_scores, np.zeros(len(model_scores), bool), frozenset())


@dataclass(frozen=True)
class AspectLabels:
    """What people said about one aspect.

    Attributes:
        judgements: Its usable judgements, with at least the `LABEL_COLUMNS`.
        consensus: Its rows of the table `consensus`, which has one estimate for each judged item. It may be empty.
        sources_on_scale: The feedback sources whose ratings are known to be on the scale of the scores.
    """

    judgements: pa.Table
    consensus: pa.Table
    sources_on_scale: frozenset[str] = frozenset()

    @classmethod
    def from_tables(
        cls,
        aspect: str,
        judgements: pa.Table,
        consensus: pa.Table | None,
        sources_on_scale: frozenset[str] = frozenset(),
    ) -> Self:
        """Picks one aspect's labels from the whole tables. A project that trains no model has no `consensus`."""
        if consensus is None:
            consensus = CONSENSUS_SCHEMA.empty_table()
        is_usable = (pc.field("status") == OK) & (pc.field("weight") > 0) & pc.field("kind").isin(list(KINDS))
        is_of_aspect = pc.field("aspect") == aspect
        return cls(judgements.filter(is_of_aspect & is_usable), consensus.filter(is_of_aspect), sources_on_scale)

    @cached_property
    def ratings(self) -> pa.Table:
        """The judgements that give one image one number. Classes count too, if their feedback gives them `scores`."""
        kinds = [name for name in self._kind_names if KINDS[name].has_scale or KINDS[name].head == CLASSES]
        has_one_number = pc.list_value_length(pc.field("target")) == 1
        has_one_image = pc.list_value_length(pc.field("image_ids")) == 1
        return self._of_kinds(kinds).filter(has_one_number & has_one_image)

    @cached_property
    def comparisons(self) -> pa.Table:
        """The judgements that compare several images: pairs, choices and rankings."""
        return self._of_kinds([name for name in self._kind_names if KINDS[name].compares])

    def compare_only_within_prompts(self, prompts: pa.ChunkedArray, *, on_rating_scale: bool) -> bool:
        """Returns whether nothing has taught the model how the images of different prompts compare.

        Args:
            prompts: The prompt of each scored row, or null.
            on_rating_scale: Whether the model's scores are ratings, which can always be compared.
        """
        if on_rating_scale or pc.count_distinct(prompts).as_py() < 2:
            return False
        if len(self.comparisons):
            most_have_a_prompt = self.comparisons["prompt"].null_count < len(self.comparisons) / 2
            return most_have_a_prompt
        # Another project trained the model. Where most images share a prompt, they were made to be compared.
        rows_per_prompt = pc.value_counts(prompts.drop_null()).field("counts").to_numpy()
        rows_sharing_a_prompt = rows_per_prompt[rows_per_prompt > 1].sum()
        return bool(rows_sharing_a_prompt > len(prompts) / 2)

    def majority_classes(self, image_ids: pa.ChunkedArray, predicted: pa.ChunkedArray) -> pa.ChunkedArray:
        """Returns the class that each image was given most often.

        `predicted` has the model's class for each image. It decides a tie, and stands in for a missing label.
        """
        classifications = self._of_kinds([name for name in self._kind_names if KINDS[name].head == CLASSES])
        given = pa.table({"image_id": pc.list_flatten(classifications["image_ids"]), "class": classifications["label"]})
        counts = given.group_by(["image_id", "class"]).aggregate([([], "count_all")])
        is_predicted = pc.equal(counts["class"], predicted.take(pc.index_in(counts["image_id"], image_ids)))
        commonest_first = counts.append_column("is_predicted", is_predicted).sort_by(
            [("count_all", "descending"), ("is_predicted", "descending"), ("class", "ascending")]
        )
        commonest = commonest_first["class"].take(pc.index_in(image_ids, commonest_first["image_id"]))
        return pc.coalesce(commonest, predicted)

    def apply_to_scores(self, rows: pa.Table, *, on_rating_scale: bool) -> LabelledScores:
        """Returns the rows' scores, with these labels in the model's place wherever an image has some.

        Args:
            rows: Images under their prompts, with an `image_id`, a `prompt` and the model's `score`.
            on_rating_scale: Whether the model's scores are ratings.
        """
        model_scores = rows["score"].to_numpy()
        items = LabelledItems([self.ratings, self.comparisons], rows["image_id"])
        if not len(items):
            return LabelledScores.without_labels(model_scores)

        estimates = self._estimate_items(items, rows, on_rating_scale=on_rating_scale)
        winners, losers = majority_votes(self.comparisons, items)
        min_lead = _MIN_LEAD_OF_WINNER * (model_scores.std() or 1.0)
        ordered = order_by_votes(estimates.estimate, winners, losers, min_lead)
        within_ratings = np.fmin(np.fmax(ordered, estimates.lowest_rating), estimates.highest_rating)

        item_of_row = find_same_item_or_image(rows, items.table)
        is_labelled = item_of_row >= 0
        winner_ids = items.table["image_id"].take(winners).to_pylist()
        loser_ids = items.table["image_id"].take(losers).to_pylist()
        return LabelledScores(
            score=np.where(is_labelled, within_ratings[item_of_row], model_scores),
            estimate=np.where(is_labelled, ordered[item_of_row], model_scores),
            is_labelled=is_labelled,
            votes=frozenset(zip(winner_ids, loser_ids, strict=True)),
        )

    def _estimate_items(self, items: LabelledItems, rows: pa.Table, *, on_rating_scale: bool) -> ItemEstimates:
        """Estimates how good each item is, on the scale of the rows' scores.

        It uses the table `consensus` if that has every item, unless there are ratings and the scores are on another
        scale. Otherwise it averages each item's ratings with its score.
        """
        model_scores = rows["score"].to_numpy()
        item_scores = model_scores[find_same_item_or_image(items.table, rows)]
        consensus_rows = find_same_item(items.table, self.consensus)
        covers_all_items = (consensus_rows >= 0).all()
        suits_the_scale = on_rating_scale or not len(self.ratings)
        if covers_all_items and suits_the_scale:
            return estimates_from_consensus(self.consensus.take(consensus_rows), item_scores)
        ratings = self._ratings_on_scale_of(model_scores, on_rating_scale=on_rating_scale)
        return estimates_from_ratings(items.numbers_in(self.ratings), ratings, item_scores)

    def _ratings_on_scale_of(self, scores: np.ndarray, *, on_rating_scale: bool) -> np.ndarray:
        """Returns float [ratings]: each on the scale of these scores, or NaN for one that cannot be put there."""
        values = as_numpy(pc.list_flatten(self.ratings["target"])).copy()
        for positions in positions_by_group(self.ratings, ["source"]):
            source = self.ratings["source"][int(positions[0])].as_py()
            if source not in self.sources_on_scale:
                values[positions] = to_scale_of_scores(values[positions], scores, on_rating_scale=on_rating_scale)
        return values

    @cached_property
    def _kind_names(self) -> list[str]:
        return pc.unique(self.judgements["kind"]).to_pylist()

    def _of_kinds(self, kinds: list[str]) -> pa.Table:
        return self.judgements.filter(pc.is_in(self.judgements["kind"], pa.array(kinds, pa.string())))


def current_consensus(review_queue: Output | None, judgements: Output) -> pa.Table | None:
    """Returns the table `consensus`, which is stored with `review_queue`; None unless it is of these judgements."""
    if review_queue is None or review_queue.metadata.get("judgements_version") != judgements.table_version():
        return None
    return review_queue.table_or_empty(CONSENSUS_TABLE, CONSENSUS_SCHEMA)
