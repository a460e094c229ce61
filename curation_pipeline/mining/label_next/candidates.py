"""Bounds and draws the candidates: the images or pairs from which those to label next are chosen.

An *item* is an image under a prompt, and a *task* holds the judgements that one head learns from.
"""

from itertools import combinations

import numpy as np

from curation_pipeline.reward.arrays.hashing import hash_ids
from curation_pipeline.reward.tasks.task import Task

CANDIDATES_PER_DRAW = 2500  # the work on one draw grows with the square of this
_MIN_CANDIDATES_PER_PICK = 4
_MAX_LISTED_PAIRS_PER_CANDIDATE = 4  # with more possible pairs than this, listing all of them would be wasteful


def max_candidates(budget: int) -> int:
    """Returns how many images or pairs are drawn at random to choose `budget` from, where there are more."""
    return max(CANDIDATES_PER_DRAW, _MIN_CANDIDATES_PER_PICK * budget)


def count_pairs(prompt: np.ndarray) -> int:
    """Returns how many pairs of items have the same number in `prompt` [items], where -1 (none) is like any other."""
    group_sizes = np.bincount(prompt + 1)
    return int((group_sizes * (group_sizes - 1) // 2).sum())


def same_prompt_pairs(prompt: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns up to `count` distinct random pairs [n, 2] of items that share a prompt, as indices into `prompt`.

    `prompt` [items] is the number of each item's prompt. Items with none (-1) pair with each other.
    """
    if not len(prompt):
        return np.zeros((0, 2), int)
    by_prompt = np.argsort(prompt, kind="stable")
    _, group_starts, group_sizes = np.unique(prompt[by_prompt], return_index=True, return_counts=True)
    # The pairs are first made as indices into `by_prompt`.
    if count_pairs(prompt) <= _MAX_LISTED_PAIRS_PER_CANDIDATE * count:
        groups = zip(group_starts, group_sizes, strict=True)
        pairs = np.concatenate([start + np.column_stack(np.triu_indices(size, 1)) for start, size in groups])
    else:
        group = np.repeat(np.arange(len(group_sizes)), group_sizes)
        first = rng.choice(np.flatnonzero(group_sizes[group] > 1), 2 * count)  # twice as many, since some will repeat
        start = group_starts[group[first]]
        size = group_sizes[group[first]]
        second = start + (first - start + rng.integers(1, size)) % size  # any other item of the same group
        pairs = np.column_stack([first, second])
    distinct_pairs = np.unique(np.sort(by_prompt[pairs], axis=1), axis=0)
    return rng.permutation(distinct_pairs)[:count]


def already_compared(task: Task, pairs: np.ndarray) -> np.ndarray:
    """Returns bool [n]: whether any judgement of the task includes both images of each pair [n, 2] of image ids."""
    image_ids = task.items.image_ids
    # Only judgements with two or more of the offered images need a closer look.
    is_entry_offered = np.isin(hash_ids(image_ids), hash_ids(pairs.ravel()))[task.item]
    offered_by_row = np.add.reduceat(is_entry_offered.astype(int), task.offsets[:-1])
    compared: set[tuple[bytes, ...]] = set()
    for row in np.flatnonzero(offered_by_row > 1).tolist():
        row_items = task.item[task.offsets[row] : task.offsets[row + 1]]
        compared.update(combinations(sorted(image_ids[row_items].tolist()), 2))
    return np.array([tuple(sorted(pair)) in compared for pair in pairs.tolist()], bool)
