"""The rule `curate.drop_issues`: leaving out faulty images, and all versions of a picture but one."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import StoreError
from curation_pipeline.mining.curation.labels import LabelledScores
from curation_pipeline.mining.curation.versions import NO_CLUSTER, FindOriginals, one_version_each

_NEAR_DUPLICATE = "near_duplicate"


@dataclass(frozen=True)
class IssueFindings:
    """What is known of the images' faults, and of which images are versions of one picture.

    Attributes:
        issues: The table `image_issues`. It lists each image's `issues`, such as "blurry", and gives the versions of
            one picture the same `cluster`.
        find_originals: Picks the sharp, full-size images among such versions.
    """

    issues: pa.Table
    find_originals: FindOriginals


def is_faultless(rows: pa.Table, drop_issues: Collection[str], findings: IssueFindings | None) -> np.ndarray:
    """Returns bool [rows]: whether each row's `image_id` has none of the issues to drop. Without `findings`, all pass.

    Being a near duplicate is no fault here, since one version of each picture must stay.
    """
    if findings is None:
        return np.ones(len(rows), bool)
    issue_lists = findings.issues["issues"]
    faults = pa.array([name for name in drop_issues if name != _NEAR_DUPLICATE], pa.string())
    is_fault = pc.is_in(pc.list_flatten(issue_lists), faults)
    faulty_positions = pc.list_parent_indices(issue_lists).filter(is_fault).to_numpy()
    return ~np.isin(_positions_in_issues(rows, findings.issues), faulty_positions)


def choose_versions(
    rows: pa.Table,
    is_eligible: np.ndarray,
    scores: LabelledScores,
    drop_issues: Collection[str],
    findings: IssueFindings | None,
) -> tuple[np.ndarray, LabelledScores]:
    """Chooses one version of each picture, if `near_duplicate` is among the issues to drop.

    Call it before any cut by score, which could otherwise leave only a copy to choose.

    Args:
        rows: Files under their prompts, with an `image_id`, a `source` and a `path`.
        is_eligible: bool [rows]. Only these compete. The others are dropped for another reason, and not here.
        scores: The rows' scores, with the user's labels in the model's place.
        drop_issues: The setting `curate.drop_issues`.
        findings: Which images are versions of one picture.

    Returns:
        bool [rows], which is false where another version was chosen; and the scores, in which an original with no
        label has taken a better label from its copy.
    """
    if findings is None or _NEAR_DUPLICATE not in drop_issues:
        return np.ones(len(rows), bool), scores
    cluster_of_image = findings.issues["cluster"].fill_null(NO_CLUSTER).to_numpy()
    clusters = cluster_of_image[_positions_in_issues(rows, findings.issues)]
    return one_version_each(rows, np.where(is_eligible, clusters, NO_CLUSTER), scores, findings.find_originals)


def _positions_in_issues(rows: pa.Table, issues: pa.Table) -> np.ndarray:
    """Returns int [rows]: where each row's image is in the table `image_issues`. Raises StoreError if one is not."""
    positions = pc.index_in(rows["image_id"], issues["image_id"])
    if positions.null_count:
        raise StoreError(
            f"'image_issues' has no row for {positions.null_count:,} of the images. Use 'curation run' first."
        )
    return positions.to_numpy()
