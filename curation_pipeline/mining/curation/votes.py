"""Making scores agree with people's votes: whatever won a comparison must score above what lost it.

Votes are between numbered *items*, which are images under their prompts.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.feedback.arrays import as_numpy, list_sizes, offsets_from_sizes, positions_by_group
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.mining.curation.items import LabelledItems

_ROUNDING_ERROR = 1e-9


def majority_votes(comparisons: pa.Table, items: LabelledItems) -> tuple[np.ndarray, np.ndarray]:
    """Returns the winner and the loser of each pair that people compared, each int [pairs], as numbers of `items`.

    `comparisons` are judgements of several images: pairs, choices and rankings. The majority decides a pair, and one
    whose answers cancel out is left out.
    """
    leads = coo_array((len(items), len(items))).tocsr()  # at [a, b], the sum of a's share of each vote, less a half
    for positions in positions_by_group(comparisons, ["kind"]):
        of_one_kind = comparisons.take(positions)
        kind = KINDS[of_one_kind["kind"][0].as_py()]
        offsets = offsets_from_sizes(list_sizes(of_one_kind["image_ids"]))
        item_numbers = items.numbers_in(of_one_kind)
        targets = as_numpy(pc.list_flatten(of_one_kind["target"]))
        unknown_raters = np.full(len(positions), -1)
        pairwise = SourceAnswers(kind, offsets, item_numbers, targets, unknown_raters).pairwise
        first = item_numbers[pairwise.first]
        second = item_numbers[pairwise.second]
        both_scored = (first >= 0) & (second >= 0)
        lead_of_first = pairwise.win_share[both_scored] - 0.5
        leads += coo_array((lead_of_first, (first[both_scored], second[both_scored])), shape=leads.shape)
    return ((leads - leads.T) > _ROUNDING_ERROR).nonzero()


def order_by_votes(values: np.ndarray, winners: np.ndarray, losers: np.ndarray, min_lead: float) -> np.ndarray:
    """Returns the values [items], moved as little as it takes for each winner to lead its loser by `min_lead`.

    This is isotonic regression under the maximum norm: the mean of the solution that only raises values, and the one
    that only lowers them. Votes that run in a circle fix no order, and are left out.

    Args:
        values: float [items].
        winners: int [pairs], the item that won each pair.
        losers: int [pairs], the item that lost it.
        min_lead: In the unit of the values.
    """
    graph = coo_array((np.ones(len(winners)), (winners, losers)), shape=(len(values), len(values)))
    _, circle_of_item = connected_components(graph, connection="strong")
    is_outside_circles = circle_of_item[winners] != circle_of_item[losers]
    winners = winners[is_outside_circles]
    losers = losers[is_outside_circles]
    raised = _raise_winners(values, winners, losers, min_lead)
    lowered = -_raise_winners(-values, losers, winners, min_lead)
    return (raised + lowered) / 2


def _raise_winners(values: np.ndarray, winners: np.ndarray, losers: np.ndarray, min_lead: float) -> np.ndarray:
    """Returns the least values, at or above these, at which each winner leads its loser. There must be no circle."""
    values = values.copy()
    while True:
        is_behind = values[winners] < values[losers] + min_lead
        if not is_behind.any():
            return values
        np.maximum.at(values, winners[is_behind], values[losers[is_behind]] + min_lead)
