"""Keeps the versions of one picture in one group of judgements, and so in one split.

A *picture* is what several image files may show: an original, its re-encoded copies, its crops. Those files are its
*versions*. A model that trained on one version must not be tested on another.

The judgements of one *group*, such as those of one prompt, share a split: the one that the user states, or else one by
a hash of the group's name. A *packed* id is an image's SHA-256 id as 32 bytes, for NumPy.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.core.store.schemas import VERSIONS_SCHEMA
from curation_pipeline.core.store.vectors import pack_ids, unpack_ids
from curation_pipeline.feedback.arrays import (
    CodedLists,
    as_numpy,
    component_numbers,
    factorise_sorted,
    rows_equal,
    take_or_null,
    with_values,
)
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.splits.assignment import hashed_splits

# Gives the sorted, packed ids of the project's images, and a number for each that versions of one picture share.
FindClusters = Callable[[], tuple[np.ndarray, np.ndarray]]
_DOMINANT_SHARE = 0.8  # of the images: the others could not fill one fold of five
_MAX_CHAIN_SHARE = 0.2  # of the judgements, in a joined group that holds several pictures


class Versions(NamedTuple):
    """The labelled images that have other labelled versions, and the picture that each shows.

    Attributes:
        image_ids: [n]. Their packed ids, sorted.
        pictures: [n]. The picture of each, which is known by the lowest packed id among its versions.
    """

    image_ids: np.ndarray = pack_ids([])
    pictures: np.ndarray = pack_ids([])

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        """Reads the stored form, which `table` gives."""
        return cls(pack_ids(table["image_id"]), pack_ids(table["picture"]))

    def table(self) -> pa.Table:
        """Returns the form to store, with the columns `image_id` and `picture`."""
        return pa.table([unpack_ids(self.image_ids), unpack_ids(self.pictures)], schema=VERSIONS_SCHEMA)

    def picture_of(self, image_ids: np.ndarray) -> np.ndarray:
        """Returns the picture of each packed id. An image with no other version is its own picture."""
        if not len(self.image_ids):
            return image_ids
        position = np.searchsorted(self.image_ids, image_ids).clip(max=len(self.image_ids) - 1)
        is_listed = self.image_ids[position] == image_ids
        return np.where(is_listed, self.pictures[position], image_ids)


def labelled_versions(judgements: pa.Table, images: CodedLists, find: FindClusters) -> tuple[Versions, bool]:
    """Returns the versions among the labelled images, and whether nearly all labelled images show one picture.

    The images of such a dominant picture are left out of the versions, and so count as distinct.

    Args:
        judgements: The table of judgements. Only the usable ones count.
        images: The image ids of each judgement.
        find: Clusters the project's images into pictures. It is not called if nothing is labelled.
    """
    is_used = rows_equal(judgements["status"], OK)
    labelled_codes = np.unique(images.codes[is_used[images.row_of_entry]])
    labelled_ids = pack_ids(images.texts.take(labelled_codes))
    if not len(labelled_ids):
        return Versions(), False

    all_ids, clusters = find()
    is_labelled = np.isin(all_ids, labelled_ids)
    ids = all_ids[is_labelled]
    _, first_image, picture, version_counts = np.unique(
        clusters[is_labelled], return_index=True, return_inverse=True, return_counts=True
    )
    has_versions = version_counts[picture] > 1
    is_dominant = has_versions & _is_dominant(version_counts[picture], len(labelled_ids))
    is_listed = has_versions & ~is_dominant
    return Versions(ids[is_listed], ids[first_image[picture[is_listed]]]), bool(is_dominant.any())


def picture_numbers(image_ids: np.ndarray, image_issues: pa.Table | None) -> np.ndarray:
    """Returns [n]: a number for each packed id, which the versions of one picture share.

    The versions are the images that share a `cluster` in the table `image_issues`. Without it, only equal ids share a
    number. If nearly all of the images show one picture, they count as distinct.
    """
    pictures = image_ids
    if image_issues is not None:
        clustered = image_issues.filter(pc.field("cluster").is_valid())
        ids, first_row = np.unique(pack_ids(clustered["image_id"]), return_index=True)
        clusters = as_numpy(clustered["cluster"])[first_row]
        _, first_image, cluster = np.unique(clusters, return_index=True, return_inverse=True)
        pictures = Versions(ids, ids[first_image[cluster]]).picture_of(image_ids)
    _, picture, version_counts = np.unique(pictures, return_inverse=True, return_counts=True)
    is_dominant = _is_dominant(version_counts[picture], len(image_ids))
    return np.unique(np.where(is_dominant, image_ids, pictures), return_inverse=True)[1]


def _is_dominant(version_counts: np.ndarray, image_count: int) -> np.ndarray:
    """Whether a picture with so many versions makes up nearly all of the images.

    That is so with a fixed camera. There is then no other picture to test on, so its images must count as distinct.
    """
    return version_counts > _DOMINANT_SHARE * image_count


def with_versions_joined(
    judgements: pa.Table, images: CodedLists, versions: Versions, shares: SplitSettings
) -> pa.Table:
    """Makes one group of the groups that hold versions of one picture, and hashes its split anew where none is stated.

    The joined group takes the lowest name, a prompt's or a stated one before an image's id. Where pictures and prompts
    chain up to a large part of the data, as when every edit is tried on every picture, the groups stay as they are.

    Args:
        judgements: The table of judgements, with the column `split_is_hashed`: whether no split was stated.
        images: The image ids of each judgement.
        versions: Which images show one picture.
        shares: The shares of the validation and test splits.
    """
    if not len(versions.image_ids):
        return judgements
    is_used = rows_equal(judgements["status"], OK)
    group, group_names = factorise_sorted(judgements["group"].fill_null(""))
    lowest_image = images.reduce(np.minimum)
    # A judgement with no prompt and no stated group has its lowest image id as its group.
    is_grouped_by_image = pc.equal(group_names.take(group), take_or_null(images.texts, lowest_image)).fill_null(True)
    is_named = ~as_numpy(is_grouped_by_image)

    # Identical files join nothing, or one blank placeholder would tie all prompts together.
    picture = np.unique(versions.picture_of(pack_ids(images.texts)), return_inverse=True)[1]  # [distinct images]
    has_versions = np.bincount(picture)[picture] > 1
    # A vote with no prompt is grouped by its lowest image alone, or a pool of votes would be one group.
    row = images.row_of_entry
    decides_group = is_named[row] | (images.codes == lowest_image[row])
    is_edge = is_used[row] & has_versions[images.codes] & decides_group  # [entries]

    # A graph whose nodes are the groups and then the pictures, with an edge from each group to its pictures.
    picture_nodes = len(group_names) + picture[images.codes[is_edge]]
    component = component_numbers(len(group_names) + len(picture), group[row[is_edge]], picture_nodes)
    component_of_row = component[group]
    picture_counts = np.bincount(component[np.unique(picture_nodes)], minlength=len(component))
    row_counts = np.bincount(component_of_row[is_used], minlength=len(component))
    is_long_chain = (picture_counts > 1) & (row_counts > _MAX_CHAIN_SHARE * is_used.sum())

    new_group = _leading_groups(group, is_named, component_of_row, is_used)
    moved_rows = np.flatnonzero(is_used & (new_group != group) & ~is_long_chain[component_of_row])
    judgements = with_values(judgements, moved_rows, {"group": group_names.take(new_group[moved_rows])})
    hashed_rows = moved_rows[as_numpy(judgements["split_is_hashed"])[moved_rows]]
    new_splits = hashed_splits(group_names.take(new_group[hashed_rows]), shares)
    return with_values(judgements, hashed_rows, {"split": new_splits})


def _leading_groups(group: np.ndarray, is_named: np.ndarray, component: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Returns for each row the group that names its component: the lowest named one, or else the lowest of all.

    All arrays are [rows]. A component is a set of groups that pictures connect. A group `is_named` if it is a prompt or
    was stated, and is not an image's id. Groups are numbered in the order of their names. Only used rows have a say.
    """
    group_count = group.max() + 1
    precedence = np.where(is_named, group, group_count + group)
    first_in_component = np.full(component.max() + 1, 2 * group_count)
    np.minimum.at(first_in_component, component[is_used], precedence[is_used])
    return first_in_component[component] % group_count
