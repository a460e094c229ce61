"""The judgements of one source (one feedback file) as flat arrays, for statistics that need no model.

A *row* is one judgement, that is, one answer by one rater. An *entry* is one of a row's images, and the entries of all
rows lie end to end. An *item* is a distinct image under a prompt, to which many entries may refer. The *kind* is the
type of answer, such as rating or pair.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curation_pipeline.feedback.kinds.base import Kind


class PairwiseOutcomes(NamedTuple):
    """Comparisons of any size, broken up into contests between two entries. All arrays are [pairs]."""

    row: np.ndarray  # the index of the row that the pair comes from
    first: np.ndarray  # the index of an entry
    second: np.ndarray  # the index of another entry of the same row
    win_share: np.ndarray  # how much of the win goes to the first, from 0 to 1
    weight: np.ndarray  # how much the pair counts, where a judgement of only two images counts 1


@dataclass(frozen=True)
class SourceAnswers:
    """The judgements of one source. Row i has the entries offsets[i] to offsets[i + 1], one for each of its images."""

    kind: Kind
    offsets: np.ndarray  # [rows + 1]
    item: np.ndarray  # [entries]: the number of the item
    target: np.ndarray  # [entries]: the label as a number; for classes, their index
    rater: np.ndarray  # [rows]: the number of the rater, or -1 if none is named

    def __len__(self) -> int:
        return len(self.rater)

    @cached_property
    def sizes(self) -> np.ndarray:
        """[rows]: how many images each row has."""
        return np.diff(self.offsets)

    @cached_property
    def rater_and_item(self) -> np.ndarray:
        """[entries]: a number that one rater's answers about one item share. A row with no rater has its own."""
        return self._distinct_raters_and_items[1]

    @cached_property
    def other_rater_counts(self) -> np.ndarray:
        """[entries]: how many other raters judged the entry's item. Each row with no rater counts as one rater."""
        item_of_number, _ = self._distinct_raters_and_items
        return np.bincount(item_of_number)[self.item] - 1

    def sum_over_other_raters(self, values: np.ndarray) -> np.ndarray:
        """Returns for each entry the sum of `values` [entries] over the other raters' entries of the same item."""
        by_item = np.bincount(self.item, values)
        by_rater_and_item = np.bincount(self.rater_and_item, values)
        return by_item[self.item] - by_rater_and_item[self.rater_and_item]

    @cached_property
    def repeats_are_copies(self) -> bool:
        """Whether every repeated item has the same label and rater each time, as in rows that were pasted twice.

        Such repeats are no second opinions. This is only for kinds that have one image in a row.
        """
        one_row_by_item = np.zeros(self.item.max(initial=0) + 1, int)
        one_row_by_item[self.item] = np.arange(len(self))
        reference_row = one_row_by_item[self.item]
        same_targets = (self.target == self.target[reference_row]).all()
        return bool(same_targets and (self.rater == self.rater[reference_row]).all())

    @cached_property
    def pairwise(self) -> PairwiseOutcomes:
        """The comparisons broken up into pairs. Tied pairs are left out, except in rows of only two images."""
        parts = [self._pairwise_of_size(size) for size in np.unique(self.sizes).tolist()]
        return PairwiseOutcomes(*map(np.concatenate, zip(*parts, strict=True)))

    def _pairwise_of_size(self, size: int) -> PairwiseOutcomes:
        """Returns the pairs of the rows that have `size` images."""
        rows = np.flatnonzero(self.sizes == size)
        entries = self.offsets[rows, None] + np.arange(size)  # [rows, size]
        preference = self.kind.preference(self.target[entries])  # higher is better
        left, right = np.triu_indices(size, 1)
        win_share = (1 + np.sign(preference[:, left] - preference[:, right])) / 2  # [rows, pairs of a row]
        if size == 2:
            are_probabilities = (preference >= 0).all(1) & np.isclose(preference.sum(1), 1)  # and not ranks
            win_share = np.where(are_probabilities[:, None], preference[:, :1], win_share)
            is_kept = np.ones(win_share.shape, bool)
        else:
            is_kept = win_share != 0.5
        # A row's pairs are not independent, so together they count for at most one pair less than it has images.
        kept_counts = np.maximum(is_kept.sum(1, keepdims=True), 1)
        weight = np.minimum((size - 1) / kept_counts, 1)
        return PairwiseOutcomes(
            row=np.broadcast_to(rows[:, None], is_kept.shape)[is_kept],
            first=entries[:, left][is_kept],
            second=entries[:, right][is_kept],
            win_share=win_share[is_kept],
            weight=np.broadcast_to(weight, is_kept.shape)[is_kept],
        )

    @cached_property
    def _distinct_raters_and_items(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct combinations of rater and item: the item of each, and the number of each entry's."""
        unused_rater_numbers = self.rater.max(initial=0) + 1 + np.arange(len(self))
        rater = np.where(self.rater >= 0, self.rater, unused_rater_numbers)
        item_count = int(self.item.max(initial=0)) + 1
        keys, number_of_entry = np.unique(np.repeat(rater, self.sizes) * item_count + self.item, return_inverse=True)
        return keys % item_count, number_of_entry


def is_rating_or_comparison(kind: Kind, sizes: np.ndarray) -> bool:
    """Returns whether judgements of this kind, with `sizes` [rows] images each, compare images or rate single ones.

    Only from those can a score for each image be estimated. Classes and masks are neither, and a plug-in may not be.
    """
    return kind.compares or (kind.has_scale and bool((sizes == 1).all()))
