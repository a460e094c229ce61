"""Train, validation and test splits that stay put as data grows, and folds within them."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.feedback.arrays import CodedLists, Column, as_numpy, map_distinct

TRAIN, VAL, TEST = SPLITS = ("train", "val", "test")  # a later one wins an image that is in two
_MOST_SET_ASIDE = 0.1


def hashed_split(group: str, shares: SplitSettings) -> str:
    """The seed plays no part, so that no setting but the shares can move a test row into training.

    The prefix keeps the shares right for data that was itself sampled by a hash of its prompts.
    """
    position = int.from_bytes(hashlib.sha256(f"split:{group}".encode()).digest()[:8]) / 2**64
    return TEST if position < shares.test else VAL if position < shares.test + shares.val else TRAIN


def hashed_splits(groups: Column, shares: SplitSettings) -> Column:
    return map_distinct(lambda group: hashed_split(group, shares), groups)


def find_overlaps(splits: Column, images: CodedLists) -> tuple[np.ndarray, Column, bool]:
    """Returns the judgements to set aside, the split that won an image of each, and whether images stay shared."""
    ranks, parents = as_numpy(pc.index_in(splits, pa.array(SPLITS))), images.row_of_entry
    winner = np.zeros(len(ranks), int)
    # Test claims its images first, so that a judgement which is set aside claims nothing.
    for rank in (SPLITS.index(TEST), SPLITS.index(VAL)):
        claimed = np.zeros(len(images.texts), bool)
        claimed[images.codes[((ranks == rank) & (winner == 0))[parents]]] = True
        touched = np.bincount(parents[claimed[images.codes]], minlength=len(ranks)) > 0
        winner[touched & (ranks < rank) & (winner == 0)] = rank
    shared = bool(np.count_nonzero(winner) > _MOST_SET_ASIDE * len(ranks))
    losers = np.flatnonzero((winner > 0) & (not shared))
    return losers, pa.array(SPLITS).take(winner[losers]), shared


def assign_folds(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deals whole groups into folds of about equal size, and returns each row's. Fewer groups give fewer folds."""
    names, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    order = order[np.argsort(-sizes[order], kind="stable")]
    folds = np.empty(len(names), int)
    turn = np.arange(len(names)) % (2 * count)
    folds[order] = np.minimum(turn, 2 * count - 1 - turn)  # back and forth, as in picking teams
    return folds[index]
