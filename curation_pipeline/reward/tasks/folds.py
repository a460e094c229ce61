"""Folds that keep what a head is tested on unseen: whole groups, or pictures where groups cannot do that."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.splits.assignment import assign_folds
from curation_pipeline.reward.arrays.hashing import hash_columns, hash_ids, hash_texts
from curation_pipeline.reward.arrays.indexing import distinct, mask_of, positions_of
from curation_pipeline.reward.tasks.task import Task

MIN_GROUPS = 5
ONE_PICTURE_REMARK = "nearly all images are versions of one picture"  # in a protocol
_MOST_SHARED = 0.1  # of the entries, whose picture is in more than one group
_FOLDS_FOR_EACH_IMAGE, _MOST_FOLDS = 2.5, 25
_UNITS_FOR_EACH_HASHED_FOLD, _LARGEST_HASHED_UNIT = 200, 0.01  # or chance would make the folds unequal
_MOST_LEFT_OUT_IN_TURN = 12  # units; a hash could put most of so few into one fold


@dataclass(frozen=True)
class Folds:
    """A fold for every entry of a task, held-out ones included. A *unit* is what is never divided between folds.

    In *one pool* any image may meet any other, so that a comparison's images can be in different folds. A large task's
    folds follow from hashes, so that a unit stays in its fold as data is added.
    """

    task: Task
    unit: np.ndarray  # [entries]
    fold: np.ndarray  # [entries]
    by_image: bool = False
    one_pool: bool = False

    @classmethod
    def of(cls, task: Task, count: int, seed: int) -> Self:
        trained, group = task.entries_of(task.train), np.repeat(task.group, task.sizes)
        picture, a_group = task.picture[trained], np.zeros(task.picture.max() + 1, int)
        a_group[picture] = group[trained]
        shared = mask_of(picture[a_group[picture] != group[trained]], len(a_group))[picture].mean() > _MOST_SHARED
        by_image = bool(shared or len(distinct(group[trained])) < MIN_GROUPS)
        unit, one_pool = image_units(task) if by_image else (group, False)
        if one_pool:
            # A judgement cannot be trained on if any of its images is held out, so large groups need small folds.
            count = max(count, min(round(_FOLDS_FOR_EACH_IMAGE * float(np.median(task.sizes))), _MOST_FOLDS))
        sizes = np.bincount(unit[trained])
        even = np.count_nonzero(sizes) >= _UNITS_FOR_EACH_HASHED_FOLD * count
        if task.is_large and even and sizes.max() <= _LARGEST_HASHED_UNIT * len(trained):
            return cls(task, unit, _hashed_folds(task, unit, by_image, count, seed), by_image, one_pool)
        by_unit = np.full(unit.max() + 1, -1)
        for entries in (trained if one_pool else task.offsets[task.train], np.arange(len(unit))):
            new = unit[entries][by_unit[unit[entries]] < 0]
            by_unit[new] = assign_folds(new, min(count, int(np.count_nonzero(sizes))), seed)
        return cls(task, unit, by_unit[unit], by_image, one_pool)

    def steady(self, seed: int) -> Self:
        """Returns folds in which a unit keeps its place as others come and go, at the price of unequal sizes."""
        trained = distinct(self.unit[self.task.entries_of(self.task.train)])
        if len(trained) <= _MOST_LEFT_OUT_IN_TURN:
            return replace(self, fold=positions_of(trained, self.unit.max() + 1).clip(0)[self.unit])
        return replace(self, fold=_hashed_folds(self.task, self.unit, self.by_image, len(self.numbers), seed))

    @cached_property
    def numbers(self) -> range:
        return range(int(self.fold.max()) + 1)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns [n]: the fold of each row's first image."""
        return self.fold[self.task.offsets[rows]]

    def touches(self, rows: np.ndarray, fold: int) -> np.ndarray:
        """[n]: whether any of each row's images is in the fold."""
        return self._touched[fold, rows]

    @cached_property
    def _touched(self) -> np.ndarray:
        """[folds, rows]: whether any of the row's images is in the fold."""
        touched = np.zeros((len(self.numbers), len(self.task.source)), bool)
        touched[self.fold, np.repeat(np.arange(len(self.task.source)), self.task.sizes)] = True
        return touched

    def rows_outside(self, rows: np.ndarray, fold: int) -> np.ndarray:
        return rows[~self.touches(rows, fold)]

    def leaked_rows(self) -> np.ndarray:
        """[rows]: whether an image of the row, or another version of its picture, is trained on in another fold."""
        task = self.task
        trained = task.entries_of(task.train)
        in_fold = np.zeros((task.picture.max() + 1, len(self.numbers)), bool)
        in_fold[task.picture[trained], self.fold[trained]] = True
        elsewhere = in_fold.sum(1)[task.picture] > in_fold[task.picture, self.fold]
        return task.any_entry(elsewhere)

    def placement_keys(self) -> np.ndarray:
        """uint32 [training rows], sorted: a hash of each one's identity, its items and their folds."""
        task = self.task
        by_row = np.add.reduceat(hash_columns(task.items.keys[task.item], self.fold), task.offsets[:-1])
        return np.sort(hash_columns(task.row_keys, by_row)[task.train].astype(np.uint32))

    def units_of(self, rows: np.ndarray) -> np.ndarray:
        """[rows, 2]: the units of each row's first and last image."""
        return first_and_last(self.task, self.unit, rows)


def _hashed_folds(task: Task, unit: np.ndarray, by_image: bool, count: int, seed: int) -> np.ndarray:
    """[entries]: a fold that depends only on the entry's unit and the seed."""
    keys = _unit_keys(task, unit, by_image)
    return folds_from_keys(keys, count, seed)[unit]


def folds_from_keys(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns [n]: a fold for each 64-bit key, which it keeps as other keys come and go."""
    return (hash_columns(keys, np.full(len(keys), seed)) % np.uint64(count)).astype(np.int64)


def _unit_keys(task: Task, unit: np.ndarray, by_image: bool) -> np.ndarray:
    """uint64 [units]: from a group's name, or else from the images in the unit."""
    if not by_image and task.group_names is not None:
        return hash_texts(task.group_names.to_pylist())
    keys = np.zeros(unit.max() + 1, np.uint64)
    np.maximum.at(keys, unit, hash_ids(task.items.image_ids)[task.item])
    return keys


def image_units(task: Task) -> tuple[np.ndarray, bool]:
    """For each entry, the set of pictures that judgements tie together; or its picture, if they make one pool."""
    pictures = int(task.picture.max()) + 1
    first_of_row = np.repeat(task.picture[task.offsets[:-1]], task.sizes)
    tied = component_numbers(pictures, first_of_row, task.picture)
    one_pool = bool(np.bincount(tied).max() > max(pictures / MIN_GROUPS, task.sizes.max()))
    return (task.picture if one_pool else tied[task.picture]), one_pool


def first_and_last(task: Task, by_entry: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([by_entry[task.offsets[rows]], by_entry[task.offsets[rows + 1] - 1]])
