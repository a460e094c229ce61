"""Judgements of the same images, and how far they agree.

A *task* holds the judgements that one model learns from. Each is a *row*, and the rows' images, end to end, are the
*entries*. A *target* is the label of an entry as numbers: one *slot*, or for a mask one for each patch. A *source* is
one origin of judgements, such as a file. Its *kind* is their form, such as ratings or pairs, and defines what agreeing
means.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.reward.arrays.hashing import random_keys
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.tasks.task import Task

_MAX_PARTNERS = 5  # each judgement is paired with at most so many later ones, so that the cost stays linear
_MAX_VALUES_AT_ONCE = 1 << 22


class RowPairs(NamedTuple):
    """Pairs of judgements of one kind on the same images.

    Attributes:
        first: [pairs] a row of the task.
        second: [pairs] another row.
        agreement: [pairs] how far their labels agree, from 0 to 1.
    """

    first: np.ndarray
    second: np.ndarray
    agreement: np.ndarray


def repeated_judgements(task: Task, rows: np.ndarray, *, any_prompt: bool) -> RowPairs:
    """Returns pairs among these rows that have the same kind, images and prompt, and labels that can be compared.

    With `any_prompt`, judgements of a single image are paired even if their prompts differ.

    A row is paired with at most five later ones.
    """
    keys = _subject_keys(task, any_prompt)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    sorted_keys = keys[rows]
    firsts = []
    seconds = []
    for gap in range(1, _MAX_PARTNERS + 1):
        positions = np.flatnonzero(sorted_keys[:-gap] == sorted_keys[gap:])
        firsts.append(rows[positions])
        seconds.append(rows[positions + gap])
    first = np.concatenate(firsts)
    second = np.concatenate(seconds)
    agreement = _agreements(task, first, second)
    is_defined = ~np.isnan(agreement)
    return RowPairs(first[is_defined], second[is_defined], agreement[is_defined])


def agreement_between_raters(
    task: Task, raters: np.ndarray, other_answers: Sequence[Sequence[Sequence[float]]]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns two arrays [n], with an element for each pair of raters' answers about the same images and prompt.

    The first has the pair's row of the task, and the second its agreement from 0 to 1. A pair is either two rows by
    different raters, for which the earlier row stands, or two of one row's `other_answers`. Pairs whose labels cannot
    be compared are left out.

    Args:
        raters: [rows] the number of each row's rater, or -1.
        other_answers: [rows][answers][values] for a file that gives one combined label in a row, but also lists what
            each rater said: the targets of each such answer. It may be empty if no row has any.
    """
    pairs = repeated_judgements(task, np.flatnonzero(raters >= 0), any_prompt=False)
    are_two_raters = raters[pairs.first] != raters[pairs.second]

    listed_rows = []
    listed_agreements = []
    for row, answers in enumerate(other_answers):
        for one, other in combinations(answers, 2):
            kind = task.sources[task.source[row]].kind
            listed_rows.append(row)
            listed_agreements.append(kind.agreement(np.array(one), np.array(other)))

    rows = np.concatenate([pairs.first[are_two_raters], listed_rows]).astype(int)
    agreements = np.concatenate([pairs.agreement[are_two_raters], listed_agreements])
    is_defined = ~np.isnan(agreements)
    return rows[is_defined], agreements[is_defined]


def answers_of(task: Task, rows: np.ndarray, raters: np.ndarray) -> SourceAnswers:
    """Copies these rows out of the task into a `SourceAnswers`, from which raters' bias and agreement are estimated.

    That has the rows' kind, where each row's entries start, each entry's index into `task.items` and its label, and
    each row's rater. There must be at least one row, and all of one source. `raters` has a number, or -1, for every row
    of the task.
    """
    entries = task.entries_of(rows)
    offsets = np.concatenate([[0], np.cumsum(task.sizes[rows])])
    kind = task.sources[task.source[rows[0]]].kind
    return SourceAnswers(kind, offsets, task.item[entries], task.target[entries, 0], raters[rows])


def _subject_keys(task: Task, any_prompt: bool) -> np.ndarray:
    """Returns uint64 [rows]: a key that the rows with the same set of images, kind and prompt share."""
    rng = np.random.default_rng(0)
    kind_of_source = np.unique([source.kind.name for source in task.sources], return_inverse=True)[1]
    prompt = np.where(task.sizes == 1, -1, task.prompt) if any_prompt else task.prompt
    image_set_keys = np.add.reduceat(random_keys(rng, task.image), task.offsets[:-1])
    return image_set_keys + random_keys(rng, kind_of_source[task.source]) + random_keys(rng, prompt + 1)


def _agreements(task: Task, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns [pairs]: how far the two rows of each pair agree, or NaN where their labels cannot be compared."""
    targets = _standard_targets(task)

    def targets_in_image_order(rows: np.ndarray) -> np.ndarray:
        entries = task.entries_of(rows).reshape(len(rows), -1)
        sorted_entries = np.take_along_axis(entries, task.image[entries].argsort(1), 1)
        return targets[sorted_entries].reshape(len(rows), -1)

    # A kind compares many judgements at once, if they all have the same number of images.
    agreements = np.zeros(len(first))
    size_and_source = task.sizes[first] * len(task.sources) + task.source[first]
    for key in distinct(size_and_source).tolist():
        size, source = divmod(key, len(task.sources))
        alike = np.flatnonzero(size_and_source == key)
        chunk_size = max(_MAX_VALUES_AT_ONCE // (size**2 * targets.shape[1]), 1)
        for start in range(0, len(alike), chunk_size):
            chunk = alike[start : start + chunk_size]
            agreements[chunk] = task.sources[source].kind.agreements(
                targets_in_image_order(first[chunk]), targets_in_image_order(second[chunk])
            )
    return agreements


def _standard_targets(task: Task) -> np.ndarray:
    """Returns a copy of the targets [entries, slots] with ratings as z-scores, so that different scales compare.

    Each source's ratings are standardised by the mean and deviation of their own scale. Other labels are unchanged.
    """
    targets = task.target.copy()
    source_of_entry = np.repeat(task.source, task.sizes)
    for source, scale in enumerate(task.scales.linear):
        if scale:
            is_of_source = source_of_entry == source
            targets[is_of_source] = scale.to_standard(torch.from_numpy(targets[is_of_source])).numpy()
    return targets
