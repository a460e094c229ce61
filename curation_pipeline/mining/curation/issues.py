"""What the table `image_issues` says of some files: their faults, and which are versions of one picture.

That table lists each image's `issues`, such as "blurry", with its measures, and gives the versions of one picture the
same `cluster`. The *original* among versions is the sharp, full-size one.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import any_in_list, as_numpy
from curation_pipeline.mining.curation.versions import Versions, first_row_with_same, highest_in_group
from curation_pipeline.mining.image_issues.originals import FINENESS_RATIO_AT_SAME_SIZE, MAX_RATIO_OF_SAME_SIZE

ComparePixels = Callable[[Sequence[Sequence[str]]], list[list[str]]]
"""Takes groups of image ids, reads the images, and returns the originals of each group."""

NEAR_DUPLICATE = "near_duplicate"


@dataclass(frozen=True)
class IssueFindings:
    """The rows of `image_issues` for the rows of another table.

    Attributes:
        rows: Files, with an `image_id`, a `source` and a `path`.
        issues: The table `image_issues`. An image that it lacks has no fault, and no versions but identical files.
        compare_pixels: Finds originals from the images themselves, which is slow. Without it the table's measures do.
    """

    rows: pa.Table
    issues: pa.Table
    compare_pixels: ComparePixels | None = None

    @property
    def is_checked(self) -> np.ndarray:
        """bool [rows]: whether `image_issues` has each row's image."""
        return as_numpy(self._positions.is_valid())

    def has_any(self, names: Collection[str]) -> np.ndarray:
        """Returns bool [rows]: whether each row's image has any of these issues."""
        has_issue = any_in_list(self.issues["issues"], pa.array(names, pa.string()))
        return as_numpy(pa.array(has_issue).take(self._positions).fill_null(False))

    @cached_property
    def versions(self) -> Versions:
        """Which rows are versions of one picture."""
        clusters = self.issues["cluster"].take(self._positions)
        same_image = first_row_with_same(self.rows["image_id"])
        picture = np.where(as_numpy(clusters.is_valid()), first_row_with_same(clusters), same_image)
        return Versions(self.rows, picture, self._find_originals)

    @cached_property
    def _positions(self) -> pa.ChunkedArray:
        """For each row, where its image is in `image_issues`, or null."""
        return pc.index_in(self.rows["image_id"], self.issues["image_id"])

    def _find_originals(self, positions: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Returns bool [n]: the originals among the rows at these `positions` [n], within each `group` [n]."""
        if self.compare_pixels is None:
            return self._originals_by_measures(positions, group)
        ids = self.rows["image_id"].take(positions)
        by_group = pa.table({"group": group, "id": ids}).group_by("group", use_threads=False)
        ids_by_group = by_group.aggregate([("id", "distinct")])["id_distinct"].to_pylist()
        originals_by_group = self.compare_pixels([sorted(group_ids) for group_ids in ids_by_group])
        return as_numpy(pc.is_in(ids, pc.list_flatten(pa.array(originals_by_group))))

    def _originals_by_measures(self, positions: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Returns bool [n]: in each group, those that are not blurred, of them the largest, and then the sharpest."""
        issue_rows = self._positions.take(positions)
        side = as_numpy(self.issues["side"].take(issue_rows).fill_null(1))
        sharpness = as_numpy(self.issues["sharpness"].take(issue_rows).fill_null(1))
        edge_fineness = np.sqrt(np.maximum(sharpness**2 - 1, 0))
        is_sharp = ~self.has_any(["blurry"])[positions]
        merits = ((is_sharp, 1), (side, MAX_RATIO_OF_SAME_SIZE), (edge_fineness, FINENESS_RATIO_AT_SAME_SIZE))
        is_original = np.ones(len(positions), bool)
        for merit, ratio_that_counts_as_equal in merits:
            best = highest_in_group(np.where(is_original, merit, 0), group)
            is_original &= merit * ratio_that_counts_as_equal >= best
        return is_original
