"""Judgements of the same images, and how far they agree."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch

from curation_pipeline.reward.tasks import Task, random_keys

_NEIGHBOURS = 5  # each judgement meets this many others at most, so that the cost stays linear


def repeated_pairs(task: Task, rows: np.ndarray, *, any_prompt: bool) -> Iterator[tuple[int, int, float]]:
    """Two rows of one kind on the same images, and their agreement. `any_prompt` applies to single images only."""
    rng = np.random.default_rng(0)
    kinds = np.unique([source.kind.name for source in task.sources], return_inverse=True)[1][task.source]
    prompts = np.where(any_prompt & (task.sizes == 1), -1, task.prompt) + 1
    keys = np.add.reduceat(random_keys(rng, task.image), task.offsets[:-1])
    keys = keys + random_keys(rng, kinds) + random_keys(rng, prompts)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    targets = _standard_targets(task)

    def in_image_order(row: int) -> np.ndarray:
        entries = slice(task.offsets[row], task.offsets[row + 1])
        return targets[entries][np.argsort(task.image[entries])].ravel()

    for gap in range(1, _NEIGHBOURS + 1):
        same = keys[rows[:-gap]] == keys[rows[gap:]]
        for first, second in zip(rows[:-gap][same].tolist(), rows[gap:][same].tolist(), strict=True):
            agreement = task.sources[task.source[first]].kind.agreement(in_image_order(first), in_image_order(second))
            if not np.isnan(agreement):
                yield first, second, agreement


def between_raters(
    task: Task, raters: np.ndarray, other_answers: Sequence[Sequence[Sequence[float]]]
) -> tuple[np.ndarray, np.ndarray]:
    """A row and an agreement for each meeting of two raters. Both arguments are for the task's rows; -1 is no rater."""
    pairs = repeated_pairs(task, np.flatnonzero(raters >= 0), any_prompt=False)
    found = [(first, agreement) for first, second, agreement in pairs if raters[first] != raters[second]]
    for row, answers in enumerate(other_answers):
        kind = task.sources[task.source[row]].kind
        found += [(row, kind.agreement(np.array(a), np.array(b))) for a, b in combinations(answers, 2)]
    rows, agreements = np.array(found).reshape(-1, 2).T
    return rows[~np.isnan(agreements)].astype(int), agreements[~np.isnan(agreements)]


def _standard_targets(task: Task) -> np.ndarray:
    targets, sources = task.target.copy(), np.repeat(task.source, task.sizes)
    for source, scale in enumerate(task.linear_scales):
        if scale:
            targets[sources == source] = scale.to_standard(torch.from_numpy(targets[sources == source])).numpy()
    return targets
