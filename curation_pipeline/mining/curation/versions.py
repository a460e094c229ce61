"""Choosing the version that stands for each picture. *Versions* are identical files, copies, crops and burst frames.

The *original* among them is the sharp, full-size one. Several versions may be equally good, and are then all originals.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import as_numpy
from curation_pipeline.mining.curation.labels import LabelledScores

FindOriginals = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes positions of rows [n] and a group number for each, and returns bool [n]: the originals of each group."""

_LABEL_TOLERANCE = 0.2  # labels this close, in standard deviations of the scores, do not decide between versions


@dataclass(frozen=True)
class Versions:
    """Which of a table's rows are versions of one picture.

    Attributes:
        rows: Files, with an `image_id`, a `source` and a `path`. A file may have a row for each of its prompts.
        picture: int [rows], from 0 to under the number of rows, and equal for the versions of one picture.
        find_originals: Tells the originals among some of the versions.
    """

    rows: pa.Table
    picture: np.ndarray
    find_originals: FindOriginals

    def choose(
        self, competes: np.ndarray, is_picked: np.ndarray, scores: LabelledScores
    ) -> tuple[np.ndarray, LabelledScores]:
        """Chooses one file among the competing versions of each picture, or one of each version that is picked.

        Without a pick, versions that people rated clearly below another, or voted down against another, are ruled out
        first. Of the rest the original is chosen, and of several originals the one with the best score. A file is
        chosen under all of its prompts that were not ruled out.

        Args:
            competes: bool [rows]. No other row is chosen.
            is_picked: bool [rows]. Whether the user has picked the row's image.
            scores: The rows' scores, with the user's labels in the model's place, and NaN where there is none.

        Returns:
            bool [rows], which says whether each row is chosen; and the scores, in which an original with no label has
            taken a better label from its copy.
        """
        row_count = len(self.rows)
        has_pick = np.isin(self.picture, self.picture[competes & is_picked], kind="table")
        competes = competes & (is_picked | ~has_pick)
        group = np.where(is_picked, row_count + self._image, self.picture)
        has_rival = np.bincount(group[competes], minlength=2 * row_count)[group] > 1
        is_chosen = competes & ~has_rival
        rivals = np.flatnonzero(competes & has_rival)
        if not len(rivals):
            return is_chosen, scores

        candidates = rivals[self._not_ruled_out_by_labels(rivals, group, scores)]
        best = candidates[self.find_originals(candidates, group[candidates])]
        # Of equal versions the shorter name wins, as "a copy.png" is the copy of "a.png", and then the first.
        for merit in (scores.score, scores.estimate, -self._path_length, -np.arange(row_count)):
            values = np.nan_to_num(merit[best], nan=-np.inf)
            best = best[values == highest_in_group(values, group[best])]
        is_of_chosen_file = np.isin(self._file[candidates], self._file[best], kind="table")
        is_chosen[candidates[is_of_chosen_file]] = True

        labels = np.where(scores.is_labelled[candidates], scores.score[candidates], -np.inf)
        best_label = highest_in_group(labels, group[candidates])
        takes_label = is_of_chosen_file & ~scores.is_labelled[candidates] & (best_label > scores.score[candidates])
        if not takes_label.any():
            return is_chosen, scores
        new_scores = scores.score.copy()
        new_scores[candidates[takes_label]] = best_label[takes_label]
        return is_chosen, scores._replace(score=new_scores)

    def _not_ruled_out_by_labels(self, rivals: np.ndarray, group: np.ndarray, scores: LabelledScores) -> np.ndarray:
        """Returns bool [rivals]: whether each of these rows has no label, or is about as good as its group's best.

        A row that lost a vote within its group is out, unless all of the group's labelled rows did.
        """
        is_labelled = scores.is_labelled[rivals]
        if not is_labelled.any():
            return ~is_labelled
        is_unbeaten = is_labelled & ~self._lost_to_a_rival(rivals, group, scores.votes)
        has_unbeaten = highest_in_group(is_unbeaten, group[rivals]) > 0
        contends = np.where(has_unbeaten, is_unbeaten, is_labelled)
        labels = np.where(contends, scores.score[rivals], -np.inf)
        tolerance = _LABEL_TOLERANCE * np.nanstd(scores.score)
        return ~is_labelled | (labels >= highest_in_group(labels, group[rivals]) - tolerance)

    def _lost_to_a_rival(self, rivals: np.ndarray, group: np.ndarray, votes: frozenset[tuple[str, str]]) -> np.ndarray:
        """Returns bool [rivals]: whether each row's image lost one of the `votes` to another of its group."""
        if not votes:
            return np.zeros(len(rivals), bool)
        ids = self.rows["image_id"].take(rivals)
        winners, losers = (pc.index_in(pa.array(side), ids) for side in zip(*votes, strict=True))
        group_of_rival = pa.array(group[rivals])
        beaten = losers.filter(pc.equal(group_of_rival.take(winners), group_of_rival.take(losers)))
        return np.isin(self._image[rivals], self._image[rivals[beaten.to_numpy()]])

    @cached_property
    def _image(self) -> np.ndarray:
        """int [rows]: the first row with the same image."""
        return first_row_with_same(self.rows["image_id"])

    @cached_property
    def _file(self) -> np.ndarray:
        return first_row_of_file(self.rows)

    @cached_property
    def _path_length(self) -> np.ndarray:
        return as_numpy(pc.utf8_length(self.rows["path"]))


def highest_in_group(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Returns float [n]: for each of the `values` [n], the highest among those with its `group` number, from 0."""
    highest = np.full(group.max(initial=0) + 1, -np.inf)
    np.maximum.at(highest, group, values.astype(float))
    return highest[group]


def first_row_with_same(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Returns int [rows]: for each row, the position of the first row with an equal value."""
    return as_numpy(pc.index_in(column, column)).astype(np.int64)


def first_row_of_file(rows: pa.Table) -> np.ndarray:
    """Returns int [rows]: for each row, the position of the first row with the same `source` and `path`."""
    keys = first_row_with_same(rows["source"]) * len(rows) + first_row_with_same(rows["path"])
    return first_row_with_same(pa.array(keys))
