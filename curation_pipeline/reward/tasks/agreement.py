"""Judgements of the same images, and how far they agree."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.reward.arrays.hashing import random_keys
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.tasks.task import Task

_NEIGHBOURS = 5  # each judgement meets this many others at most, so that the cost stays linear
_VALUES_AT_ONCE = 1 << 22


class RowPairs(NamedTuple):
    """Pairs of rows of one kind on the same images. All three are [n]."""

    first: np.ndarray
    second: np.ndarray
    agreement: np.ndarray  # from 0 to 1


def repeated_judgements(task: Task, rows: np.ndarray, *, any_prompt: bool) -> RowPairs:
    """Those among the rows whose labels can be compared. `any_prompt` applies to single images only."""
    rng = np.random.default_rng(0)
    kinds = np.unique([source.kind.name for source in task.sources], return_inverse=True)[1][task.source]
    prompts = np.where(any_prompt & (task.sizes == 1), -1, task.prompt) + 1
    keys = np.add.reduceat(random_keys(rng, task.image), task.offsets[:-1])
    keys = keys + random_keys(rng, kinds) + random_keys(rng, prompts)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    keys, gaps = keys[rows], range(1, _NEIGHBOURS + 1)
    places = [np.flatnonzero(keys[:-gap] == keys[gap:]) for gap in gaps]
    first = rows[np.concatenate(places)]
    second = rows[np.concatenate([own + gap for own, gap in zip(places, gaps, strict=True)])]
    agreement = _agreements(task, first, second)
    return RowPairs(*(values[~np.isnan(agreement)] for values in (first, second, agreement)))


def _agreements(task: Task, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    targets, found = _standard_targets(task), np.zeros(len(first))

    def in_image_order(rows: np.ndarray) -> np.ndarray:
        entries = task.entries_of(rows).reshape(len(rows), -1)
        return targets[np.take_along_axis(entries, task.image[entries].argsort(1), 1)].reshape(len(rows), -1)

    sorts = task.sizes[first] * len(task.sources) + task.source[first]
    for sort in distinct(sorts).tolist():
        alike, (size, source) = np.flatnonzero(sorts == sort), divmod(sort, len(task.sources))
        step = max(_VALUES_AT_ONCE // (size**2 * targets.shape[1]), 1)
        for own in (alike[start : start + step] for start in range(0, len(alike), step)):
            found[own] = task.sources[source].kind.agreements(in_image_order(first[own]), in_image_order(second[own]))
    return found


def agreement_between_raters(
    task: Task, raters: np.ndarray, other_answers: Sequence[Sequence[Sequence[float]]]
) -> tuple[np.ndarray, np.ndarray]:
    """A row and an agreement for each meeting of two raters. Both arguments are for the task's rows; -1 is no rater."""
    first, second, agreements = repeated_judgements(task, np.flatnonzero(raters >= 0), any_prompt=False)
    found = [
        (row, task.sources[task.source[row]].kind.agreement(np.array(one), np.array(other)))
        for row, answers in enumerate(other_answers)
        for one, other in combinations(answers, 2)
    ]
    met = np.column_stack([first, agreements])[raters[first] != raters[second]]
    rows, agreements = np.concatenate([met, np.array(found).reshape(-1, 2)]).T
    return rows[~np.isnan(agreements)].astype(int), agreements[~np.isnan(agreements)]


def _standard_targets(task: Task) -> np.ndarray:
    targets, sources = task.target.copy(), np.repeat(task.source, task.sizes)
    for source, scale in enumerate(task.scales.linear):
        if scale:
            targets[sources == source] = scale.to_standard(torch.from_numpy(targets[sources == source])).numpy()
    return targets


def answers_of(task: Task, rows: np.ndarray, raters: np.ndarray) -> SourceAnswers:
    """Returns rows of one source as the raters' statistics take them. `raters` has a number, or -1, for every row."""
    entries = task.entries_of(rows)
    offsets = np.concatenate([[0], np.cumsum(task.sizes[rows])])
    kind = task.sources[task.source[rows[0]]].kind
    return SourceAnswers(kind, offsets, task.item[entries], task.target[entries, 0], raters[rows])
