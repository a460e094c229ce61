"""Which sets of ratings are on one scale.

A later set is on the scale of an earlier one, unless its range or the images that both rate show otherwise. That its
ratings are all low shows nothing: people add a file of bad images in order to say that they are bad.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Ends = tuple[float, float]

# An anchored scale stays where its ends put it, as if this many ratings had confirmed that.
ANCHOR_WEIGHT = 30.0
_USUAL_TOPS = (1.0, 5.0, 7.0, 10.0, 100.0)  # of scales that people use, each starting at 0 or 1
_MOST_OUTSIDE = 0.05  # the share of a set's ratings that may lie off a scale, as slips
_FAR_SHORTER = 5.0  # times; a few ratings then tell two scales apart
_FEWEST_FOR_SIMILAR_LENGTH = 30
_FEWEST_SHARED = 3
_FEWEST_CORRELATED = 8  # fewer whole stars often lie on a line by chance
_CONFIDENCE = 0.995  # one-sided
_LEAST_NOISE, _LEAST_OFFSET = 0.25, 0.3  # in standard deviations of the ratings
_LEAST_STRETCH = 1.5


@dataclass(frozen=True)
class RatingSet:
    """The ratings of one file or one rater, turned so that higher is better."""

    item: np.ndarray  # [n]: a number for what was rated, which means the same in every set
    value: np.ndarray  # [n]
    stated_ends: Ends | None = None
    stated_scale: str | None = None  # the name that the user gave to its scale
    unit: str = ""  # sets that differ in this never share a range, whatever their values

    @property
    def ends(self) -> Ends:
        return self.stated_ends or (float(self.value.min()), float(self.value.max()))

    def joined(self, other: "RatingSet") -> "RatingSet":
        return replace(
            self,
            item=np.concatenate([self.item, other.item]),
            value=np.concatenate([self.value, other.value]),
            stated_ends=self.stated_ends or other.stated_ends,
        )


class Anchor(NamedTuple):
    """Lays a scale over the first one, end to end."""

    first_ends: Ends
    ends: Ends

    def from_first(self, ratings: np.ndarray) -> np.ndarray:
        """Returns ratings of the first scale as they would be on this one."""
        along = (ratings - self.first_ends[0]) / (self.first_ends[1] - self.first_ends[0])
        return self.ends[0] + along * (self.ends[1] - self.ends[0])


def find_scales(sets: Sequence[RatingSet]) -> list[int]:
    """Returns for each set the position of the first set on its scale.

    A set that names its scale shares it only with that name. Any other joins the first scale that it can be on.
    """
    scales: dict[int, RatingSet] = {}
    found = []
    for position, ratings in enumerate(sets):
        first = next((first for first, scale in scales.items() if _is_on_scale(ratings, scale)), position)
        scales[first] = scales[first].joined(ratings) if first in scales else ratings
        found.append(first)
    return found


def find_ranges(sets: Sequence[RatingSet]) -> list[int]:
    """Returns for each set the position of the first set with its range, however harshly either uses it."""
    return [
        next((first for first in range(position) if _have_same_range(sets[first], ratings)), position)
        for position, ratings in enumerate(sets)
    ]


def find_anchor(first: RatingSet, other: RatingSet) -> Anchor | None:
    """Returns how a smaller set with a stated range of its own lies over the first scale.

    None where the ends do not say that: the user has named its scale, or the images that both rate disagree.
    """
    if other.stated_scale or not other.stated_ends or len(other.value) >= len(first.value):
        return None
    if first.ends[0] == first.ends[1]:
        return None
    anchor = Anchor(first.ends, other.stated_ends)
    laid_over = replace(first, value=anchor.from_first(first.value))
    return None if _shared_images_disagree(laid_over, other) else anchor


def _is_on_scale(ratings: RatingSet, scale: RatingSet) -> bool:
    if ratings.stated_scale:
        return ratings.stated_scale == scale.stated_scale
    return _have_same_range(scale, ratings) and not _shared_images_disagree(scale, ratings)


def _have_same_range(earlier: RatingSet, later: RatingSet) -> bool:
    if earlier.unit != later.unit:
        return False
    if earlier.stated_ends and later.stated_ends:
        return earlier.stated_ends == later.stated_ends
    known, other = sorted([earlier, later], key=_knowledge_of_range, reverse=True)
    low, high = known.stated_ends or _possible_ends(known.value)
    outside = (other.value < low) | (other.value > high)
    if outside.mean() > _MOST_OUTSIDE:
        return False
    return not _fills_a_shorter_scale(other.value, known, may_be_bad_images=other is later)


def _knowledge_of_range(ratings: RatingSet) -> tuple[bool, float]:
    """A stated range is known best, and after it that of the ratings that spread the furthest."""
    return ratings.stated_ends is not None, float(np.ptp(ratings.value))


def _possible_ends(values: np.ndarray) -> Ends:
    """Returns how far the scale behind these ratings may reach, since they need not have used all of it."""
    low, high = float(values.min()), float(values.max())
    span = high - low
    usual_top = _usual_top(values)
    if low < 0 or usual_top is None:
        return low - span / 4, high + span / 4
    if usual_top in (1, 100):  # all sorts of measures fall below these, so the top is a guess only near the values
        usual_top = min(usual_top, high + span)
    return 0.0, max(usual_top, high)


def _usual_top(values: np.ndarray) -> float | None:
    """Returns the top of the shortest usual scale that holds nearly all of the values."""
    return next((top for top in _USUAL_TOPS if (values > top).mean() <= _MOST_OUTSIDE), None)


def _fills_a_shorter_scale(values: np.ndarray, known: RatingSet, *, may_be_bad_images: bool) -> bool:
    """Whether the values spread over a usual scale that is too short for the known ratings, as stars beside percent.

    Where they may be a batch of bad images on the known scale, that takes more evidence.
    """
    top = _usual_top(values)
    known_top = known.stated_ends[1] if known.stated_ends else _usual_top(known.value) or known.ends[1]
    if top is None or top >= known_top or values.max() <= top / 2:
        return False
    distinct = set(np.unique(values).tolist())
    if len(distinct) < 3 and distinct != {0, 1}:
        return False
    if not may_be_bad_images:
        return True
    if known_top >= _FAR_SHORTER * top:
        return bool(values.min() <= top / 2)
    return bool(values.max() > 0.8 * top) and len(values) >= _FEWEST_FOR_SIMILAR_LENGTH


def _shared_images_disagree(first: RatingSet, second: RatingSet) -> bool:
    """Whether the two rate the same images clearly higher, more widely spread or the other way round."""
    shared = np.intersect1d(first.item, second.item)
    if len(shared) < _FEWEST_SHARED:
        return False
    deviation = float(np.concatenate([first.value, second.value]).std())
    first_means, second_means = _means_of(first, shared), _means_of(second, shared)
    gaps = second_means - first_means
    error = max(float(gaps.std(ddof=1)), _LEAST_NOISE * deviation) / len(shared) ** 0.5
    if abs(gaps.mean()) > max(_LEAST_OFFSET * deviation, stdtrit(len(shared) - 1, _CONFIDENCE) * error):
        return True
    if _clear_correlation(first_means, second_means) < 0:
        return True
    # Single ratings are compared for size, since the means of more raters always spread less.
    narrow, wide = sorted(ratings.value[np.isin(ratings.item, shared)].std() for ratings in (first, second))
    if wide < max(_LEAST_STRETCH * narrow, deviation / 2):
        return False
    # Pitman and Morgan's test: two variances differ where the pairs' differences correlate with their sums.
    return _clear_correlation(gaps, first_means + second_means) != 0


def _means_of(ratings: RatingSet, items: np.ndarray) -> np.ndarray:
    """[items]: the mean rating of each of these items, all of which the set has rated."""
    return np.bincount(ratings.item, ratings.value)[items] / np.bincount(ratings.item)[items]


def _clear_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Pearson's correlation, or zero where chance could explain it."""
    if len(first) < _FEWEST_CORRELATED or not (np.ptp(first) and np.ptp(second)):
        return 0.0
    correlation = float(np.corrcoef(first, second)[0, 1])
    freedom = len(first) - 2
    critical = stdtrit(freedom, _CONFIDENCE)
    return correlation if abs(correlation) > critical / np.sqrt(freedom + critical**2) else 0.0
