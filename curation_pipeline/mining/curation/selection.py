"""The final selection: which files a rule such as "the best 30" keeps. The app and `curated_images` both use this.

A *pick* is an image that the user has marked to be in, and a *reject* one to be out. A *stack* holds the versions of a
picture, such as its copies, and its *top* stands for them all. A *flawed* image is blank or blurred.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import rows_equal
from curation_pipeline.feedback.picks import PICK, REJECT
from curation_pipeline.mining.curation.issues import IssueFindings
from curation_pipeline.mining.curation.ranking import ImageRanking
from curation_pipeline.mining.curation.selection_rule import SelectionRule
from curation_pipeline.mining.curation.versions import highest_in_group

FLAWS = ("blank", "blurry")


class Flags(NamedTuple):
    """Whether the user has picked, or has rejected, the image of each row. Both are bool [rows]."""

    is_picked: np.ndarray
    is_rejected: np.ndarray

    @classmethod
    def from_column(cls, flags: pa.ChunkedArray | pa.Array) -> Self:
        """Reads "pick", "reject" or null for each row."""
        return cls(*(rows_equal(flags, flag) for flag in (PICK, REJECT)))

    @classmethod
    def of_images(cls, image_ids: pa.ChunkedArray, picks: Mapping[str, str]) -> Self:
        """Looks each row's image up in `picks`, which gives "pick" or "reject" by an image's id."""
        positions = pc.index_in(image_ids, pa.array(picks.keys(), pa.string()))
        return cls.from_column(pa.array(picks.values(), pa.string()).take(positions))


class Candidates(NamedTuple):
    """The files to select from, with a row for each, and what is known of them.

    Attributes:
        ranking: Their scores, with the user's labels in the model's place.
        findings: Their faults and versions.
        flags: The user's picks and rejects.
        stars: float [rows]. The mean of the stars that each was given in the app, or NaN.
    """

    ranking: ImageRanking
    findings: IssueFindings
    flags: Flags
    stars: np.ndarray


@dataclass(frozen=True)
class Selection:
    """What a rule makes of the candidates. The arrays are [rows], and a row that was not on offer is in none.

    Attributes:
        candidates: What was selected from.
        rule: What was asked for.
        ranking: The scores that were gone by. A top with no label has taken a better label from its copy.
        stack: int. A number that the rows of one stack share, or -1 for a row that was not on offer.
        is_top: bool. Whether the row stands for its stack. Every picked version does.
        is_eligible: bool. Whether it is a top that the rule could select: neither rejected, nor left out as flawed.
        is_selected: bool.
    """

    candidates: Candidates
    rule: SelectionRule
    ranking: ImageRanking
    stack: np.ndarray
    is_top: np.ndarray
    is_eligible: np.ndarray
    is_selected: np.ndarray

    @property
    def is_on_offer(self) -> np.ndarray:
        """bool [rows]: whether the row was among those to select from."""
        return self.stack >= 0

    @property
    def stack_size(self) -> np.ndarray:
        """int [rows]: for each top, how many rows `stack_of` returns."""
        is_under_a_top = self.is_on_offer & ~self.is_top
        return 1 + np.bincount(self.stack[is_under_a_top], minlength=len(self.stack))[self.stack]

    def best_first(self, is_wanted: np.ndarray) -> np.ndarray:
        """Returns the positions of the wanted rows, from the best to the worst, and then those with no score."""
        order = self.ranking.best_first
        return order[is_wanted[order]]

    def shown(self, rows: np.ndarray, show: Literal["all", "selected", "rest"]) -> np.ndarray:
        """Returns the tops among these positions of rows, in their order: all, the selected ones, or the rest."""
        is_shown = self.is_top
        if show != "all":
            is_shown = is_shown & (self.is_selected if show == "selected" else ~self.is_selected)
        return rows[is_shown[rows]]

    def stack_of(self, row: int) -> np.ndarray:
        """Returns the positions of the rows in a top's stack: itself, and then the others from the best down.

        Another picked version is a top of its own, and is not among them.
        """
        others = self.best_first((self.stack == self.stack[row]) & ~self.is_top)
        return np.concatenate([[row], others])


def select(candidates: Candidates, rule: SelectionRule, on_offer: np.ndarray | None = None) -> Selection:
    """Applies a rule to the candidates, or only to those `on_offer` (bool [rows]), such as the results of a search."""
    ranking, findings, flags, stars = candidates
    row_count = len(ranking.rows)
    if on_offer is None:
        on_offer = np.ones(row_count, bool)
    is_allowed = ~flags.is_rejected
    if not rule.flawed:
        is_allowed &= flags.is_picked | ~findings.has_any(FLAWS)

    stack = np.arange(row_count)
    is_top = on_offer
    if rule.stacks:
        stack = findings.versions.picture
        # A flawed version is on top only if no allowed one is on offer, and a rejected one only if all are rejected.
        standing = np.select([~on_offer, is_allowed, ~flags.is_rejected], [0, 3, 2], default=1)
        competes = on_offer & (standing == highest_in_group(standing, stack))
        is_top, scores = findings.versions.choose(competes, flags.is_picked, ranking.scores)
        ranking = ranking.with_scores(scores)
        best_stars_in_stack = highest_in_group(np.where(competes, np.nan_to_num(stars), 0), stack)
        stars = np.where(np.isnan(stars), best_stars_in_stack, stars)

    is_eligible = is_top & is_allowed
    is_picked = is_top & flags.is_picked
    if rule.keep == "best":
        is_selected = picks_and_best(ranking.best_first, is_eligible & ranking.is_scored, is_picked, rule.count)
    elif rule.keep == "stars":
        is_selected = is_picked | (is_eligible & (stars >= rule.stars))
    else:
        is_selected = is_picked if rule.keep == "picks" else is_eligible
    return Selection(candidates, rule, ranking, np.where(on_offer, stack, -1), is_top, is_eligible, is_selected)


def picks_and_best(best_first: np.ndarray, may_be_kept: np.ndarray, is_picked: np.ndarray, count: int) -> np.ndarray:
    """Returns bool [rows]: all the picks, and as many of the best other rows as it takes to have `count`.

    Args:
        best_first: int [rows], the rows' positions from the best to the worst.
        may_be_kept: bool [rows]. The others are taken from these.
        is_picked: bool [rows].
        count: How many are wanted. There are more if there are more picks.
    """
    others = best_first[(may_be_kept & ~is_picked)[best_first]]
    places_left = max(count - int(is_picked.sum()), 0)
    is_kept = is_picked.copy()
    is_kept[others[:places_left]] = True
    return is_kept
