"""Keeping the versions of one picture, such as its copies and crops, in one group of judgements and so in one split."""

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
_DOMINANT_SHARE = 0.8  # of the labelled images: the others could not fill one fold of five
_LARGEST_CHAIN = 0.2  # of the judgements


class Versions(NamedTuple):
    """The labelled images that have other labelled versions. A *picture* is known by the lowest of their ids."""

    image_ids: np.ndarray = pack_ids([])  # packed and sorted
    pictures: np.ndarray = pack_ids([])  # packed, one for each image

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(pack_ids(table["image_id"]), pack_ids(table["picture"]))

    def table(self) -> pa.Table:
        return pa.table([unpack_ids(self.image_ids), unpack_ids(self.pictures)], schema=VERSIONS_SCHEMA)

    def picture_of(self, image_ids: np.ndarray) -> np.ndarray:
        """Returns the picture of each packed id. An image with no other version is its own."""
        if not len(self.image_ids):
            return image_ids
        place = np.searchsorted(self.image_ids, image_ids).clip(max=len(self.image_ids) - 1)
        return np.where(self.image_ids[place] == image_ids, self.pictures[place], image_ids)


def labelled_versions(judgements: pa.Table, images: CodedLists, find: FindClusters) -> tuple[Versions, bool]:
    """Returns the versions among the labelled images, and whether nearly all labelled images show one picture.

    That is so with a fixed camera. There is then no other picture to test on, so its images count as distinct.
    """
    used = rows_equal(judgements["status"], OK)
    labelled = pack_ids(images.texts.take(np.unique(images.codes[used[images.row_of_entry]])))
    if not len(labelled):
        return Versions(), False
    ids, cluster = find()
    is_labelled = np.isin(ids, labelled)
    ids = ids[is_labelled]
    _, lowest, picture, sizes = np.unique(
        cluster[is_labelled], return_index=True, return_inverse=True, return_counts=True
    )
    has_versions = sizes[picture] > 1
    is_dominant = has_versions & (sizes[picture] > _DOMINANT_SHARE * len(labelled))
    listed = has_versions & ~is_dominant
    return Versions(ids[listed], ids[lowest[picture[listed]]]), bool(is_dominant.any())


def with_versions_joined(
    judgements: pa.Table, images: CodedLists, versions: Versions, shares: SplitSettings
) -> pa.Table:
    """Makes one group of the groups that hold versions of one picture, and hashes its split anew where none is stated.

    The joined group takes the lowest name, a prompt's or a stated one before an image's id. Where pictures and prompts
    chain up to a large part of the data, as when every edit is tried on every picture, the groups stay as they are,
    and folds go by picture.
    """
    if not len(versions.image_ids):
        return judgements
    used = rows_equal(judgements["status"], OK)
    group, names = factorise_sorted(judgements["group"].fill_null(""))
    lowest_image = images.reduce(np.minimum)
    is_named = ~as_numpy(pc.equal(names.take(group), take_or_null(images.texts, lowest_image)).fill_null(True))

    # Identical files join nothing, or one blank placeholder would tie all prompts together.
    picture = np.unique(versions.picture_of(pack_ids(images.texts)), return_inverse=True)[1]
    has_versions = np.bincount(picture)[picture] > 1
    rows = images.row_of_entry
    # A vote with no prompt is grouped by its lowest image alone, or a pool of votes would be one group.
    joins = used[rows] & has_versions[images.codes] & (is_named[rows] | (images.codes == lowest_image[rows]))
    picture_nodes = len(names) + picture[images.codes[joins]]
    part = component_numbers(len(names) + len(picture), group[rows[joins]], picture_nodes)

    part_of_row = part[group]
    pictures_in_part = np.bincount(part[np.unique(picture_nodes)], minlength=len(part))
    rows_in_part = np.bincount(part_of_row[used], minlength=len(part))
    is_long_chain = (pictures_in_part > 1) & (rows_in_part > _LARGEST_CHAIN * used.sum())
    joined_group = _leading_groups(group, is_named, part_of_row, used)

    moved = np.flatnonzero(used & (joined_group != group) & ~is_long_chain[part_of_row])
    judgements = with_values(judgements, moved, {"group": names.take(joined_group[moved])})
    hashed = moved[as_numpy(judgements["split_is_hashed"])[moved]]
    return with_values(judgements, hashed, {"split": hashed_splits(names.take(joined_group[hashed]), shares)})


def _leading_groups(group: np.ndarray, is_named: np.ndarray, part: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Returns for each row the group that names its part: the lowest named one, or else the lowest of all.

    All arrays are [rows]. Groups are numbered in the order of their names, and only `used` rows have a say.
    """
    group_count = group.max() + 1
    precedence = np.where(is_named, group, group_count + group)
    first_in_part = np.full(part.max() + 1, 2 * group_count)
    np.minimum.at(first_in_part, part[used], precedence[used])
    return first_in_part[part] % group_count


def picture_numbers(image_ids: np.ndarray, image_issues: pa.Table | None) -> np.ndarray:
    """Returns a number for each packed id that the versions of one picture share, by the table `image_issues`.

    As for splits, the images of a picture that nearly all of them show count as distinct.
    """
    pictures = image_ids
    if image_issues is not None:
        clustered = image_issues.filter(pc.field("cluster").is_valid())
        ids, row = np.unique(pack_ids(clustered["image_id"]), return_index=True)
        _, lowest, cluster = np.unique(as_numpy(clustered["cluster"])[row], return_index=True, return_inverse=True)
        pictures = Versions(ids, ids[lowest[cluster]]).picture_of(image_ids)
    _, picture, sizes = np.unique(pictures, return_inverse=True, return_counts=True)
    is_dominant = sizes[picture] > _DOMINANT_SHARE * len(image_ids)
    return np.unique(np.where(is_dominant, image_ids, pictures), return_inverse=True)[1]
