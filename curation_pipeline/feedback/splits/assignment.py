"""Train, validation and test splits that stay put as data grows, and folds within them."""

import hashlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.feedback.arrays import CodedLists, Column, as_numpy, map_distinct

TRAIN = "train"
VAL = "val"
TEST = "test"
SPLITS = (TRAIN, VAL, TEST)  # a later one wins an image that is in two
_MAX_SHARE_SET_ASIDE = 0.1  # of the judgements, to keep the splits' images apart


class Overlaps(NamedTuple):
    """The judgements that share an image with a later split.

    Attributes:
        losers: The positions of those to set aside.
        winning_splits: For each of them, the split that keeps the image.
        stay_shared: Whether there were too many to set aside. `losers` is then empty.
    """

    losers: np.ndarray
    winning_splits: Column
    stay_shared: bool


def hashed_split(group: str, shares: SplitSettings) -> str:
    """Returns the split of a group of judgements, such as those of one prompt, by a hash of its name.

    The project's random seed plays no part, so that no setting but the shares can move a test row into training. The
    prefix keeps the shares right for data that was itself sampled by a hash of its prompts.
    """
    digest = hashlib.sha256(f"split:{group}".encode()).digest()
    position = int.from_bytes(digest[:8]) / 2**64  # from 0 to 1
    if position < shares.test:
        return TEST
    if position < shares.test + shares.val:
        return VAL
    return TRAIN


def hashed_splits(groups: Column, shares: SplitSettings) -> Column:
    """Returns `hashed_split` for a whole column of group names."""
    return map_distinct(lambda group: hashed_split(group, shares), groups)


def find_overlaps(splits: Column, images: CodedLists) -> Overlaps:
    """Finds the judgements to set aside so that no image is in two splits. Test wins over validation and training.

    Validation wins over training. `splits` holds the split of each judgement, and `images` its image ids. If over a
    tenth of the judgements would have to go unused, none does.
    """
    split_number = as_numpy(pc.index_in(splits, pa.array(SPLITS)))
    row_of_entry = images.row_of_entry
    lost_to = np.zeros(len(split_number), int)  # a split's number, or 0 for none: training wins nothing
    # Test claims its images first, so that a judgement which is set aside claims nothing.
    for claimant in (SPLITS.index(TEST), SPLITS.index(VAL)):
        is_kept = lost_to == 0
        claims_its_images = is_kept & (split_number == claimant)
        is_claimed = np.zeros(len(images.texts), bool)
        is_claimed[images.codes[claims_its_images[row_of_entry]]] = True
        has_claimed_image = np.bincount(row_of_entry[is_claimed[images.codes]], minlength=len(split_number)) > 0
        lost_to[is_kept & has_claimed_image & (split_number < claimant)] = claimant

    losers = np.flatnonzero(lost_to)
    stay_shared = len(losers) > _MAX_SHARE_SET_ASIDE * len(split_number)
    if stay_shared:
        losers = losers[:0]
    return Overlaps(losers, pa.array(SPLITS).take(lost_to[losers]), stay_shared)


def assign_folds(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deals whole groups into `count` folds of about equal size. Fewer groups give fewer folds.

    `groups` is [rows], the group of each row. Returns [rows], the fold of each.
    """
    names, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(names))
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    turn = np.arange(len(names)) % (2 * count)
    fold_of_group = np.empty(len(names), int)
    fold_of_group[largest_first] = np.minimum(turn, 2 * count - 1 - turn)  # back and forth, as in picking teams
    return fold_of_group[group_of_row]
