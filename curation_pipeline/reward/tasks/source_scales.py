"""Which of a task's sources share a scale, and the maps between their ratings and the scale that a head learns.

A *task* holds the judgements, or *rows*, that one small model, its *head*, learns from. A *source* is one origin of
them, such as a file, and its *kind* is their form, such as ratings or pairs. Ratings are learned on a standard scale,
of mean 0 and deviation 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curation_pipeline.reward.scales.ends import scale_ends_of
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.sources import Source


@dataclass(frozen=True)
class SourceScales:
    """The scales of one task's sources. Sources with the same `scale_name` share one, whatever their kind.

    Attributes:
        sources: The task's sources.
        source_of_row: [rows] an index into `sources` for each judgement.
        offsets: [rows + 1] where each judgement's images start in `target`.
        target: [images of all rows, values for each] the labels. A rating is the first value of its judgement.
        training_rows: The judgements in the training split.
        outlier_rows: The ratings that are far off their scale, and so must not shape it.
    """

    sources: Sequence[Source]
    source_of_row: np.ndarray
    offsets: np.ndarray
    target: np.ndarray
    training_rows: np.ndarray
    outlier_rows: np.ndarray

    @cached_property
    def numbers(self) -> np.ndarray:
        """[sources]: the number of each source's scale.

        Scale 0 is the head's own: that of the first ratings that it is trained on, or else of its first comparisons.
        """
        training_counts = np.bincount(self.source_of_row[self.training_rows], minlength=len(self.sources))

        def precedence(index: int) -> tuple[bool, bool]:
            return training_counts[index] == 0, not self.sources[index].kind.has_scale

        order = sorted(range(len(self.sources)), key=precedence)
        scale_names = list(dict.fromkeys(self.sources[index].scale_name for index in order))
        return np.array([scale_names.index(source.scale_name) for source in self.sources])

    @property
    def count(self) -> int:
        """How many different scales there are."""
        return int(self.numbers.max()) + 1

    @property
    def reference_source(self) -> int:
        """The index of the first source that is on the head's own scale."""
        return int(self.numbers.argmin())

    @cached_property
    def linear(self) -> list[Scale | None]:
        """For each source, the map that standardises its ratings, or None if it has no ratings."""
        return [self._fit_scale(index, by_rank=False) for index in range(len(self.sources))]

    @cached_property
    def by_rank(self) -> list[Scale | None]:
        """For each source, the map from its ratings to their standardised ranks, or None if it has no ratings."""
        return [self._fit_scale(index, by_rank=True) for index in range(len(self.sources))]

    def _fit_scale(self, source_index: int, *, by_rank: bool) -> Scale | None:
        """Fits a source's map to the ratings of all sources on its scale.

        It returns None for a source without ratings. A source with an `anchor`, a linear map from the range of scale 0
        to its own, is fitted to the mapped ratings of scale 0, since its own may all be of bad images.
        """
        source = self.sources[source_index]
        if not source.kind.has_scale:
            return None
        rows = self._rows_defining(0 if source.anchor else self.numbers[source_index])
        ratings = self.target[self.offsets[rows[~np.isin(rows, self.outlier_rows)]], 0]
        if source.anchor:
            ratings = source.anchor.from_first(ratings)
        scale = Scale.by_rank(ratings) if by_rank else Scale.linear(ratings)

        # One number for several images says nothing of the range of one image's score.
        if (self.offsets[rows + 1] - self.offsets[rows] != 1).any():
            return scale
        on_same_scale = [other for other in self.sources if other.scale_name == source.scale_name]
        stated = [rating for other in on_same_scale for rating in other.stated_ratings]
        return replace(scale, ends=scale_ends_of([ratings.min(), ratings.max(), *stated]))

    def _rows_defining(self, scale_number: int) -> np.ndarray:
        """Returns a scale's training rows, or all its rows if it is only evaluated on."""
        is_on_scale = self.numbers[self.source_of_row] == scale_number
        training_rows = self.training_rows[is_on_scale[self.training_rows]]
        return training_rows if len(training_rows) else np.flatnonzero(is_on_scale)
