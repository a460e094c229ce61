"""Scores and classes that follow the user's labels. What is kept, cut or paired is decided by these.

An *item* is a labelled image under one prompt, or under none.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, CONSENSUS_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.arrays import as_numpy, list_sizes, offsets_from_sizes, positions_by_group
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline.feedback.rating_scales import RatingSet, find_ranges

LABEL_COLUMNS = ("aspect", "status", "weight", "source", "kind", "image_ids", "prompt", "label", "target")
_LEAST_LEAD = 1e-3  # of a vote's winner over its loser, in standard deviations of the scores


class LabelledScores(NamedTuple):
    """Arrays [rows] for a table of scores. Where an image has no label, both values are the model's score."""

    score: np.ndarray  # the consensus, held within the image's ratings and in the order of its votes
    estimate: np.ndarray  # the consensus as it is, which tells equal ratings apart
    is_labelled: np.ndarray
    votes: frozenset[tuple[str, str]]  # the ids of a winner and a loser, by the majority of their comparisons


@dataclass(frozen=True)
class AspectLabels:
    """What people said about one aspect."""

    answers: pa.Table  # the usable judgements, with the `LABEL_COLUMNS`
    consensus: pa.Table
    sources_on_scale: frozenset[str] = frozenset()  # those whose ratings are known to be on the scores' scale

    @classmethod
    def from_tables(
        cls,
        aspect: str,
        judgements: pa.Table,
        consensus: pa.Table | None,
        sources_on_scale: frozenset[str] = frozenset(),
    ) -> Self:
        """From the tables `judgements` and `consensus`. A project that trains no model has no consensus."""
        if consensus is None:
            consensus = CONSENSUS_SCHEMA.empty_table()
        is_usable = (pc.field("status") == OK) & (pc.field("weight") > 0) & pc.field("kind").isin(list(KINDS))
        is_of_aspect = pc.field("aspect") == aspect
        return cls(judgements.filter(is_of_aspect & is_usable), consensus.filter(is_of_aspect), sources_on_scale)

    @cached_property
    def ratings(self) -> pa.Table:
        """Classes that have `scores` are ratings too."""
        kinds = [name for name in self._kinds if KINDS[name].has_scale or KINDS[name].head == CLASSES]
        is_one_number = (pc.list_value_length(pc.field("target")) == 1) & (
            pc.list_value_length(pc.field("image_ids")) == 1
        )
        return self._of_kinds(kinds).filter(is_one_number)

    @cached_property
    def comparisons(self) -> pa.Table:
        return self._of_kinds([name for name in self._kinds if KINDS[name].compares])

    def compare_within_prompts(self, prompts: pa.ChunkedArray, *, on_rating_scale: bool) -> bool:
        """Whether nothing has taught the model how the images of different prompts compare.

        `prompts` are those of the scored rows, and `is_rated` says whether the scores are on a rating scale.
        """
        if on_rating_scale or pc.count_distinct(prompts).as_py() < 2:
            return False
        if len(self.comparisons):
            return self.comparisons["prompt"].null_count < len(self.comparisons) / 2
        # Another project trained the model. Where most images share a prompt, they were made to be compared.
        counts = pc.value_counts(prompts.drop_null()).field("counts").to_numpy()
        return bool(counts[counts > 1].sum() > len(prompts) / 2)

    def majority_classes(self, image_ids: pa.ChunkedArray, predicted: pa.ChunkedArray) -> pa.ChunkedArray:
        """Each image's commonest label. The `predicted` class decides a tie, and stands in for a missing label."""
        answers = self._of_kinds([name for name in self._kinds if KINDS[name].head == CLASSES])
        given = pa.table({"image_id": pc.list_flatten(answers["image_ids"]), "class": answers["label"]})
        counts = given.group_by(["image_id", "class"]).aggregate([([], "count_all")])
        is_predicted = pc.equal(counts["class"], predicted.take(pc.index_in(counts["image_id"], image_ids)))
        counts = counts.append_column("is_predicted", is_predicted).sort_by(
            [("count_all", "descending"), ("is_predicted", "descending"), ("class", "ascending")]
        )
        return pc.coalesce(counts["class"].take(pc.index_in(image_ids, counts["image_id"])), predicted)

    def scores(self, rows: pa.Table, *, on_rating_scale: bool) -> LabelledScores:
        """For `rows` with an `image_id`, a `prompt` and the model's `score`, which `is_rated` if on a rating scale."""
        model = rows["score"].to_numpy()
        items = _Items(pa.concat_tables([_entries(self.ratings), _entries(self.comparisons)]), rows["image_id"])
        if not items.count:
            return LabelledScores(model, model, np.zeros(len(rows), bool), frozenset())
        item_scores = model[_nearest_rows(items.table, rows)]
        agreed = _matching_rows(items.table, self.consensus)
        if (agreed >= 0).all() and (on_rating_scale or not len(self.ratings)):
            estimate, lowest, highest = _from_consensus(self.consensus.take(agreed), item_scores)
        else:
            values = self._scaled_ratings(model, on_rating_scale=on_rating_scale)
            estimate, lowest, highest = _from_ratings(items.of(self.ratings), values, item_scores)
        winners, losers = _majorities(self.comparisons, items)
        ordered = _in_order_of_votes(estimate, winners, losers, _LEAST_LEAD * (model.std() or 1.0))
        bounded = np.fmin(np.fmax(ordered, lowest), highest)
        item = _nearest_rows(rows, items.table)
        is_labelled = item >= 0
        ids = items.table["image_id"]
        return LabelledScores(
            np.where(is_labelled, bounded[item], model),
            np.where(is_labelled, ordered[item], model),
            is_labelled,
            frozenset(zip(ids.take(winners).to_pylist(), ids.take(losers).to_pylist(), strict=True)),
        )

    def _scaled_ratings(self, scores: np.ndarray, *, on_rating_scale: bool) -> np.ndarray:
        """[ratings]: on the scale of these scores, and NaN for one that cannot be put there."""
        values = as_numpy(pc.list_flatten(self.ratings["target"])).copy()
        for rows in positions_by_group(self.ratings, ["source"]):
            if self.ratings["source"][int(rows[0])].as_py() not in self.sources_on_scale:
                values[rows] = _on_scale_of_scores(values[rows], scores, on_rating_scale=on_rating_scale)
        return values

    @cached_property
    def _kinds(self) -> list[str]:
        return pc.unique(self.answers["kind"]).to_pylist()

    def _of_kinds(self, kinds: list[str]) -> pa.Table:
        return self.answers.filter(pc.is_in(self.answers["kind"], pa.array(kinds, pa.string())))


def current_consensus(review_queue: Output | None, judgements: Output) -> pa.Table | None:
    """The table `consensus`, unless it was made from other judgements than these."""
    if review_queue is None or review_queue.metadata.get("judgements_version") != judgements.table_version():
        return None
    return review_queue.table_or_empty(CONSENSUS_TABLE, CONSENSUS_SCHEMA)


class _Items:
    """The distinct images and prompts of some entries, without those whose image is not among `scored_ids`."""

    def __init__(self, entries: pa.Table, scored_ids: pa.ChunkedArray) -> None:
        scored = entries.filter(pc.is_in(entries["image_id"], scored_ids))
        self.table = scored.group_by(["image_id", "prompt"], use_threads=False).aggregate([])
        self.count = len(self.table)

    def of(self, answers: pa.Table) -> np.ndarray:
        """[entries]: the item of each image of each answer, or -1."""
        return _matching_rows(_entries(answers), self.table)


def _entries(answers: pa.Table) -> pa.Table:
    """An `image_id` and a `prompt` for each image of each answer."""
    lists = answers["image_ids"]
    parents = np.repeat(np.arange(len(answers)), list_sizes(lists))
    return pa.table({"image_id": pc.list_flatten(lists), "prompt": answers["prompt"].take(parents)})


def _matching_rows(wanted: pa.Table, known: pa.Table) -> np.ndarray:
    """[wanted]: the first row of `known` with the same image and prompt, or -1."""

    def keys(table: pa.Table) -> pa.ChunkedArray:
        image = pc.index_in(table["image_id"], known["image_id"]).cast(pa.int64())
        return pc.add(pc.multiply(image, len(known)), pc.index_in(table["prompt"], known["prompt"]))

    return as_numpy(pc.index_in(keys(wanted), keys(known)).fill_null(-1))


def _nearest_rows(wanted: pa.Table, known: pa.Table) -> np.ndarray:
    """The same, or else a row of that image under another prompt: a label holds for the image under any caption."""
    exact = _matching_rows(wanted, known)
    by_image = as_numpy(pc.index_in(wanted["image_id"], known["image_id"]).fill_null(-1))
    return np.where(exact >= 0, exact, by_image)


def _from_consensus(consensus: pa.Table, item_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's consensus, lowest rating and highest rating. Ratings are NaN for an item that has none."""
    estimate, lowest, highest = (
        consensus[name].to_numpy() for name in ("consensus", "lowest_rating", "highest_rating")
    )
    if np.isnan(lowest).all() and np.ptp(estimate):
        # Log-odds have no fixed level or unit, and the checkpoint's are not those of the heads behind the consensus.
        estimate = item_scores.mean() + (estimate - estimate.mean()) * item_scores.std() / estimate.std()
    return estimate, lowest, highest


def _from_ratings(
    item: np.ndarray, values: np.ndarray, item_scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same from each rating's item and value: the mean of an item's ratings, with the model's score as one more."""
    count = len(item_scores)
    is_known = (item >= 0) & ~np.isnan(values)
    item = item[is_known]
    values = values[is_known]
    lowest, highest = np.full((2, count), np.nan)
    np.fmin.at(lowest, item, values)
    np.fmax.at(highest, item, values)
    totals = item_scores + np.bincount(item, values, count)
    return totals / (1 + np.bincount(item, minlength=count)), lowest, highest


def _on_scale_of_scores(ratings: np.ndarray, scores: np.ndarray, *, on_rating_scale: bool) -> np.ndarray:
    """One source's ratings as they are, if they fit the scores' scale. Otherwise stretched over the scores' range."""
    low, high = outlier_bounds(ratings)
    ratings = np.where((ratings >= low) & (ratings <= high), ratings, np.nan)
    if on_rating_scale and _share_a_range(scores, ratings[~np.isnan(ratings)]):
        return ratings
    least, most = np.nanmin(ratings), np.nanmax(ratings)
    if least == most:
        return np.full(len(ratings), np.nan)  # one value on an unknown scale says nothing
    return scores.min() + np.ptp(scores) * (ratings - least) / (most - least)


def _share_a_range(scores: np.ndarray, ratings: np.ndarray) -> bool:
    usual_scores = scores.clip(*np.quantile(scores, [0.1, 0.9]))  # a few predictions lie beyond the scale
    no_items = np.empty(0, int)
    return find_ranges([RatingSet(no_items, usual_scores), RatingSet(no_items, ratings)]) == [0, 0]


def _majorities(comparisons: pa.Table, items: _Items) -> tuple[np.ndarray, np.ndarray]:
    """The winning and the losing item of each pair that people compared, unless their answers cancel out."""
    wins = coo_array((items.count, items.count)).tocsr()
    for rows in positions_by_group(comparisons, ["kind"]):
        answers = comparisons.take(rows)
        item = items.of(answers)
        offsets = offsets_from_sizes(list_sizes(answers["image_ids"]))
        targets = as_numpy(pc.list_flatten(answers["target"]))
        pairwise = SourceAnswers(
            KINDS[answers["kind"][0].as_py()], offsets, item, targets, np.full(len(rows), -1)
        ).pairwise
        first, second = item[pairwise.first], item[pairwise.second]
        is_known = (first >= 0) & (second >= 0)
        wins += coo_array((pairwise.win_share[is_known] - 0.5, (first[is_known], second[is_known])), shape=wins.shape)
    return ((wins - wins.T) > 1e-9).nonzero()


def _in_order_of_votes(values: np.ndarray, winners: np.ndarray, losers: np.ndarray, lead: float) -> np.ndarray:
    """The values [items], moved as little as it takes for each winner to `lead` its loser.

    This is isotonic regression under the maximum norm. Votes that run in a circle fix no order, and are left out.
    """
    graph = coo_array((np.ones(len(winners)), (winners, losers)), shape=(len(values), len(values)))
    circle = connected_components(graph, connection="strong")[1]
    is_binding = circle[winners] != circle[losers]
    winners, losers = winners[is_binding], losers[is_binding]
    raised = _raised(values, winners, losers, lead)
    lowered = -_raised(-values, losers, winners, lead)
    return (raised + lowered) / 2


def _raised(values: np.ndarray, winners: np.ndarray, losers: np.ndarray, lead: float) -> np.ndarray:
    """The least values, at or above these, at which each winner leads its loser. The votes must have no circle."""
    values = values.copy()
    while (is_behind := values[winners] < values[losers] + lead).any():
        np.maximum.at(values, winners[is_behind], values[losers[is_behind]] + lead)
    return values
