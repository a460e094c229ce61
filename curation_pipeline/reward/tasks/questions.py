"""Which judgements are repeated answers to one question, and how much less each of those is worth.

A *task* holds the judgements, or *rows*, that one model learns from, and a *source* is one origin of them, such as a
file. The *entries* are the rows' images, end to end. An *item* is a distinct image under a prompt or none.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curation_pipeline.reward.arrays.hashing import random_keys
from curation_pipeline.reward.arrays.indexing import distinct, first_occurrences, renumber

# The answers to one question share whatever the head cannot see in its images: about this much of their variance.
_VARIANCE_SHARED_BY_REPEATS = 0.2


@dataclass(frozen=True)
class Questions:
    """A task's rows by *question*: the rows of one source that are about the same images under the same prompt.

    Attributes:
        of_row: [rows] the number of each row's question, from 0 in the order in which they first occur.
    """

    of_row: np.ndarray

    @cached_property
    def has_repeats(self) -> bool:
        """Whether any question has more than one answer."""
        return int(self.of_row.max()) + 1 < len(self.of_row)

    def count(self, rows: np.ndarray) -> int:
        """Returns how many different questions these rows answer."""
        return len(distinct(self.of_row[rows])) if self.has_repeats else len(rows)

    def discounts(self, rows: np.ndarray) -> np.ndarray:
        """Returns [n]: what each of these rows is worth, where a question's only answer is worth 1.

        This is Kish's design effect. However many answers a question has among the rows, together they are worth
        less than five.
        """
        if not self.has_repeats:
            return np.ones(len(rows))
        question = self.of_row[rows]
        answer_counts = np.bincount(question)[question]
        return 1 / (1 + (answer_counts - 1) * _VARIANCE_SHARED_BY_REPEATS)


def number_questions(
    offsets: np.ndarray, item: np.ndarray, source: np.ndarray, source_compares: np.ndarray
) -> np.ndarray:
    """Returns [rows]: a number that the rows of one source about the same items share.

    Args:
        offsets: [rows + 1] where each row's images start in `item`.
        item: [entries] the number of the item of each image of each row.
        source: [rows] the number of each row's source.
        source_compares: [sources] whether the source compares images. Their order within a row then plays no part.
    """
    rng = np.random.default_rng(0)
    starts = offsets[:-1]
    sizes = np.diff(offsets)
    position_in_row = np.arange(len(item)) - np.repeat(starts, sizes)
    position_in_row[source_compares[np.repeat(source, sizes)]] = 0
    # An odd factor for each position makes the sum depend on the order, and loses no bit of a key.
    entry_keys = random_keys(rng, item) * (2 * position_in_row + 1).astype(np.uint64)
    row_keys = np.add.reduceat(entry_keys, starts) + random_keys(rng, source)
    question = np.unique(row_keys, return_inverse=True)[1]
    first_row_of_question = first_occurrences(question)[question]
    return renumber(first_row_of_question)[1]
