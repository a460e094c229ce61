"""Judgements of one source as flat arrays, for statistics that need no model.

A *judgement* is one answer. A *question* is the image, pair or group that was asked about, with all its answers.
An *item* is an image under a prompt.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curation_pipeline.feedback.kinds.base import Kind


class PairwiseOutcomes(NamedTuple):
    """Comparisons taken apart into pairs of entries. `share` is how much of the win goes to the first."""

    row: np.ndarray
    first: np.ndarray
    second: np.ndarray
    win_share: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class SourceAnswers:
    """Row i has the entries offsets[i] to offsets[i + 1]: one for each of its images."""

    kind: Kind
    offsets: np.ndarray  # [rows + 1]
    item: np.ndarray  # [entries]
    target: np.ndarray  # [entries]; for classes, their index
    rater: np.ndarray  # [rows], or -1

    def __len__(self) -> int:
        return len(self.rater)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def voter(self) -> np.ndarray:
        """For each row, a number that one rater's rows share. A row with no rater is a voter of its own."""
        return np.where(self.rater >= 0, self.rater, self.rater.max(initial=0) + 1 + np.arange(len(self)))

    @cached_property
    def meetings(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entry: a number that one voter's answers about one item share, and how many others judged it."""
        items = int(self.item.max(initial=0)) + 1
        met, own = np.unique(np.repeat(self.voter, self.sizes) * items + self.item, return_inverse=True)
        return own, np.bincount(met % items)[self.item] - 1

    @cached_property
    def repeats_are_copies(self) -> bool:
        """For single images: whether every repeat is a row that was pasted again, and no second opinion."""
        one_row = np.zeros(self.item.max(initial=0) + 1, int)
        one_row[self.item] = np.arange(len(self))
        alike = one_row[self.item]
        return bool((self.target == self.target[alike]).all() and (self.rater == self.rater[alike]).all())

    @cached_property
    def pairwise(self) -> PairwiseOutcomes:
        """A group's pairs are not independent, so together they count as one pair less than it has images."""
        parts = []
        for size in np.unique(self.sizes).tolist():
            rows = np.flatnonzero(self.sizes == size)
            entries = self.offsets[rows, None] + np.arange(size)
            liking, (left, right) = self.kind.preference(self.target[entries]), np.triu_indices(size, 1)
            share = (1 + np.sign(liking[:, left] - liking[:, right])) / 2
            told = share != 0.5
            if size == 2:
                soft = (liking >= 0).all(1) & np.isclose(liking.sum(1), 1)  # probabilities, and not ranks
                share, told = np.where(soft[:, None], liking[:, :1], share), np.ones_like(told)
            weight = np.minimum((size - 1) / np.maximum(told.sum(1, keepdims=True), 1), 1) * np.ones_like(share)
            columns = (np.broadcast_to(rows[:, None], told.shape), entries[:, left], entries[:, right], share, weight)
            parts.append([column[told] for column in columns])
        return PairwiseOutcomes(*map(np.concatenate, zip(*parts, strict=True)))


def is_rating_or_comparison(kind: Kind, sizes: np.ndarray) -> bool:
    """Whether judgements of so many images each are plain ratings or comparisons. An added kind may be neither."""
    return kind.compares or (kind.has_scale and bool((sizes == 1).all()))
