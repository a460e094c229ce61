"""Decides which sets of ratings are on one scale, so that their numbers can be compared as they are.

A later set is on the scale of an earlier one, unless its range or the images that both rate show otherwise. That its
ratings are all low shows nothing: people add a file of bad images in order to say that they are bad.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # the quantile function of Student's t

Ends = tuple[float, float]  # the lowest and the highest rating of a scale

# When scales are calibrated, one with an `Anchor` is held to that map as if by this many ratings.
ANCHOR_WEIGHT = 30.0

# For comparing ranges.
_USUAL_TOPS = (1.0, 5.0, 7.0, 10.0, 100.0)  # of scales that people use, each starting at 0 or 1
_MAX_SHARE_OUTSIDE = 0.05  # of a set's ratings that may lie off a scale, as slips
_FAR_LONGER_FACTOR = 5.0  # if one scale is this many times as long, a few ratings tell the two apart
_MIN_RATINGS_FOR_SIMILAR_LENGTHS = 30

# For comparing the ratings of shared images.
_MIN_SHARED_IMAGES = 3
_MIN_IMAGES_FOR_CORRELATION = 8  # fewer whole stars often lie on a line by chance
_CONFIDENCE = 0.995  # one-sided
_MIN_NOISE = 0.25  # that is assumed in the gap between two sets, in standard deviations of the ratings
_MIN_OFFSET = 0.3  # that counts as another scale, in the same unit
_MIN_SPREAD_RATIO = 1.5  # that counts as another scale


@dataclass(frozen=True)
class RatingSet:
    """The ratings of one file or one rater, turned so that higher is better.

    Attributes:
        item: [n]. A number for what was rated, which means the same in every set.
        value: [n]. The ratings.
        stated_ends: The `range` that the user gave.
        stated_scale: The name that the user gave to its scale.
        unit: The sort of number, such as ratings or the scores of classes. Sets that differ in it never share a range.
    """

    item: np.ndarray
    value: np.ndarray
    stated_ends: Ends | None = None
    stated_scale: str | None = None
    unit: str = ""

    @property
    def ends(self) -> Ends:
        """The stated range, or else the lowest and the highest rating."""
        return self.stated_ends or (float(self.value.min()), float(self.value.max()))

    def merged_with(self, other: "RatingSet") -> "RatingSet":
        """Returns one set with the ratings of both."""
        return replace(
            self,
            item=np.concatenate([self.item, other.item]),
            value=np.concatenate([self.value, other.value]),
            stated_ends=self.stated_ends or other.stated_ends,
        )


class Anchor(NamedTuple):
    """The linear map that takes the ends of a reference scale, `first_ends`, to those of another scale, `ends`."""

    first_ends: Ends
    ends: Ends

    def from_first(self, ratings: np.ndarray) -> np.ndarray:
        """Returns ratings of the reference scale as they would be on the other."""
        share_of_range = (ratings - self.first_ends[0]) / (self.first_ends[1] - self.first_ends[0])
        return self.ends[0] + share_of_range * (self.ends[1] - self.ends[0])


def find_scales(sets: Sequence[RatingSet]) -> list[int]:
    """Returns for each set the position of the first set on its scale: [0, 0, 2] says that only the third differs.

    A set that names its scale joins only a scale of that name. Any other joins the first scale that it can be on.
    """
    scales: dict[int, RatingSet] = {}  # all ratings so far on each scale, by the position of its first set
    first_positions = []
    for position, ratings in enumerate(sets):
        first = next((first for first, scale in scales.items() if _is_on_scale(ratings, scale)), position)
        scales[first] = scales[first].merged_with(ratings) if first in scales else ratings
        first_positions.append(first)
    return first_positions


def find_ranges(sets: Sequence[RatingSet]) -> list[int]:
    """Returns for each set the position of the first set with its range, however harshly either uses it."""
    first_positions = []
    for position, ratings in enumerate(sets):
        with_same_range = (earlier for earlier in range(position) if _have_same_range(sets[earlier], ratings))
        first_positions.append(next(with_same_range, position))
    return first_positions


def find_anchor(first: RatingSet, other: RatingSet) -> Anchor | None:
    """Returns the map from the ends of `first` to the stated ends of `other`, a set with fewer ratings.

    Returns None if `other` is not smaller, states no range or names its scale, if `first` has only one value, or if the
    images that both rate disagree with that map.
    """
    if other.stated_scale or not other.stated_ends or len(other.value) >= len(first.value):
        return None
    if first.ends[0] == first.ends[1]:
        return None
    anchor = Anchor(first.ends, other.stated_ends)
    first_on_other_scale = replace(first, value=anchor.from_first(first.value))
    return None if _shared_images_disagree(first_on_other_scale, other) else anchor


def _is_on_scale(ratings: RatingSet, scale: RatingSet) -> bool:
    """Whether a set is on the scale of all the ratings in `scale`: by its name, or else by range and shared images."""
    if ratings.stated_scale:
        return ratings.stated_scale == scale.stated_scale
    return _have_same_range(scale, ratings) and not _shared_images_disagree(scale, ratings)


def _have_same_range(earlier: RatingSet, later: RatingSet) -> bool:
    """Whether the set whose range is less well known fits into the other's, and fills no shorter scale of its own."""
    if earlier.unit != later.unit:
        return False
    if earlier.stated_ends and later.stated_ends:
        return earlier.stated_ends == later.stated_ends
    known, other = sorted([earlier, later], key=_how_well_range_is_known, reverse=True)
    low, high = known.stated_ends or _possible_ends(known.value)
    is_outside = (other.value < low) | (other.value > high)
    if is_outside.mean() > _MAX_SHARE_OUTSIDE:
        return False
    return not _fills_a_shorter_scale(other.value, known, may_be_bad_images=other is later)


def _how_well_range_is_known(ratings: RatingSet) -> tuple[bool, float]:
    """Returns a sort key: a stated range is known best, and after it that of the ratings that spread the furthest."""
    return ratings.stated_ends is not None, float(np.ptp(ratings.value))


def _possible_ends(values: np.ndarray) -> Ends:
    """Returns how far the scale behind these ratings may reach, since they need not have used all of it."""
    low = float(values.min())
    high = float(values.max())
    span = high - low
    usual_top = _usual_top(values)
    if low < 0 or usual_top is None:
        return low - span / 4, high + span / 4
    if usual_top in (1, 100):  # all sorts of measures fall below these, so the top is a guess only near the values
        usual_top = min(usual_top, high + span)
    return 0.0, max(usual_top, high)


def _usual_top(values: np.ndarray) -> float | None:
    """Returns the top of the shortest usual scale (to 1, 5, 7, 10 or 100) that holds nearly all values, or None."""
    return next((top for top in _USUAL_TOPS if (values > top).mean() <= _MAX_SHARE_OUTSIDE), None)


def _fills_a_shorter_scale(values: np.ndarray, known: RatingSet, *, may_be_bad_images: bool) -> bool:
    """Whether the values spread over a usual scale that is too short for the known ratings, as stars beside percent.

    With `may_be_bad_images`, low values may also be a batch of bad images on the known scale, so more evidence is
    needed.
    """
    top = _usual_top(values)
    known_top = known.stated_ends[1] if known.stated_ends else (_usual_top(known.value) or known.ends[1])
    if top is None or top >= known_top:
        return False
    reaches_upper_half = values.max() > top / 2
    distinct_values = set(np.unique(values).tolist())
    is_varied = len(distinct_values) >= 3 or distinct_values == {0, 1}
    if not (reaches_upper_half and is_varied):
        return False
    if not may_be_bad_images:
        return True
    if known_top >= _FAR_LONGER_FACTOR * top:
        reaches_lower_half = values.min() <= top / 2
        return bool(reaches_lower_half)
    reaches_top_fifth = values.max() > 0.8 * top
    return bool(reaches_top_fifth) and len(values) >= _MIN_RATINGS_FOR_SIMILAR_LENGTHS


def _shared_images_disagree(first: RatingSet, second: RatingSet) -> bool:
    """Whether one set rates the images that both have clearly higher, more widely spread or the other way round."""
    shared = np.intersect1d(first.item, second.item)
    if len(shared) < _MIN_SHARED_IMAGES:
        return False
    deviation = float(np.concatenate([first.value, second.value]).std())
    first_means = _mean_ratings(first, shared)
    second_means = _mean_ratings(second, shared)

    # Higher: a paired t-test.
    gaps = second_means - first_means
    standard_error = max(float(gaps.std(ddof=1)), _MIN_NOISE * deviation) / len(shared) ** 0.5
    significant_offset = stdtrit(len(shared) - 1, _CONFIDENCE) * standard_error
    if abs(gaps.mean()) > max(_MIN_OFFSET * deviation, significant_offset):
        return True

    # The other way round.
    if _significant_correlation(first_means, second_means) < 0:
        return True

    # More widely spread. Single ratings are compared for size, since the means of more raters always spread less.
    narrow, wide = sorted(ratings.value[np.isin(ratings.item, shared)].std() for ratings in (first, second))
    if wide < max(_MIN_SPREAD_RATIO * narrow, deviation / 2):
        return False
    # Pitman and Morgan's test: two variances differ where the pairs' differences correlate with their sums.
    return _significant_correlation(gaps, first_means + second_means) != 0


def _mean_ratings(ratings: RatingSet, items: np.ndarray) -> np.ndarray:
    """Returns [items]: the mean rating of each of these items, all of which the set has rated."""
    return np.bincount(ratings.item, ratings.value)[items] / np.bincount(ratings.item)[items]


def _significant_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Pearson's correlation of two arrays [n], or zero where chance could explain it."""
    if len(first) < _MIN_IMAGES_FOR_CORRELATION or not (np.ptp(first) and np.ptp(second)):
        return 0.0
    correlation = float(np.corrcoef(first, second)[0, 1])
    degrees_of_freedom = len(first) - 2
    critical_t = stdtrit(degrees_of_freedom, _CONFIDENCE)
    critical_correlation = critical_t / np.sqrt(degrees_of_freedom + critical_t**2)
    return correlation if abs(correlation) > critical_correlation else 0.0
