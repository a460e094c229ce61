"""Train, validation and test splits that stay put as data grows, and folds within them."""

import hashlib
from collections.abc import Sequence

import numpy as np

from curation_pipeline.config.inputs import SplitSettings
from curation_pipeline.errors import Rejected

TRAIN, VAL, TEST = SPLITS = ("train", "val", "test")  # a later one wins an image that is in two
SPELLINGS = {"training": TRAIN, "valid": VAL, "validation": VAL, "dev": VAL, "testing": TEST} | {s: s for s in SPLITS}
_MOST_SET_ASIDE = 0.1


def named_split(name: str) -> str:
    """Also takes names such as Pick-a-Pic's `validation_unique`."""
    split = SPELLINGS.get(name.casefold().partition("_")[0])
    if split is None:
        raise Rejected(f"'split' is {name[:60]!r}, not train, val or test")
    return split


def hashed_split(group: str, shares: SplitSettings) -> str:
    """The seed plays no part, so that no setting but the shares can move a test row into training.

    The prefix keeps the shares right for data that was itself sampled by a hash of its prompts.
    """
    position = int.from_bytes(hashlib.sha256(f"split:{group}".encode()).digest()[:8]) / 2**64
    return TEST if position < shares.test else VAL if position < shares.test + shares.val else TRAIN


def overlaps(splits: Sequence[str], images: Sequence[Sequence[str]]) -> tuple[dict[int, str], bool]:
    """The judgements to set aside, each with the split that won its image, and whether images stay shared."""
    ranks = [SPLITS.index(split) for split in splits]
    claimed: dict[str, int] = {}
    losers = {}
    # From test downwards, so that a judgement which is set aside claims nothing.
    for index in sorted(range(len(ranks)), key=lambda index: -ranks[index]):
        winner = max(claimed.get(image, 0) for image in images[index])
        if winner > ranks[index]:
            losers[index] = SPLITS[winner]
        elif ranks[index]:
            claimed.update(dict.fromkeys(images[index], ranks[index]))
    return ({}, True) if len(losers) > _MOST_SET_ASIDE * len(splits) else (losers, False)


def assign_folds(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each row, whole groups at a time, with folds of about equal size. Fewer groups give fewer folds."""
    names, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    order = order[np.argsort(-sizes[order], kind="stable")]
    folds = np.empty(len(names), int)
    turn = np.arange(len(names)) % (2 * count)
    folds[order] = np.minimum(turn, 2 * count - 1 - turn)  # back and forth, as in picking teams
    return folds[index]
