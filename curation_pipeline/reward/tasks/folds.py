"""Folds for cross-validation that keep what a head is tested on unseen.

A *task* holds the judgements, or *rows*, that one model, its *head*, learns from. A *unit* is what is never divided
between folds. It is a group of judgements, such as those of one prompt. Where the groups are few or share their images,
it is a set of pictures instead. A *picture* is an image with its copies and crops, and an *entry* is one image of one
judgement. An *item* is a distinct image under a prompt or none.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.splits.assignment import assign_folds
from curation_pipeline.reward.arrays.hashing import hash_columns, hash_ids, hash_texts
from curation_pipeline.reward.arrays.indexing import distinct, mask_of, positions_of
from curation_pipeline.reward.tasks.task import Task

MIN_GROUPS = 5  # with fewer, groups cannot be the units
ONE_PICTURE_REMARK = "nearly all images are versions of one picture"  # in a figure's protocol
_MAX_SHARED_ENTRIES = 0.1  # the share whose picture is in several groups, beyond which groups cannot be the units
# These two apply where any image may be compared with any other.
_FOLDS_PER_IMAGE_OF_A_ROW = 2.5
_MAX_POOL_FOLDS = 25
# Folds come from hashes only if there are enough units, and none is large. Otherwise chance would make them unequal.
_MIN_UNITS_PER_HASHED_FOLD = 200
_MAX_SHARE_OF_A_HASHED_UNIT = 0.01
_MAX_UNITS_LEFT_OUT_IN_TURN = 12  # a hash could put most of so few into one fold


@dataclass(frozen=True)
class Folds:
    """A fold for every image of every judgement of a task, held-out ones included.

    Attributes:
        task: The judgements.
        unit: [entries] the number of each image's unit.
        fold: [entries] the number of its fold.
        by_image: Whether the units are sets of pictures, and not groups.
        one_pool: Whether any image may be compared with any other. Each picture is then a unit of its own, so that a
            comparison's images can be in different folds.
    """

    task: Task
    unit: np.ndarray
    fold: np.ndarray
    by_image: bool = False
    one_pool: bool = False

    @classmethod
    def of(cls, task: Task, count: int, seed: int) -> Self:
        """Returns `count` folds. There are fewer if the units are fewer, and there may be more if `one_pool` holds.

        With 20,000 training rows or more, in many small units, the folds follow from hashes, so that a unit stays in
        its fold as data is added. Otherwise the units are dealt out to folds of about equal size.
        """
        training_entries = task.entries_of(task.train)
        group_of_entry = np.repeat(task.group, task.sizes)
        by_image = not _can_hold_out_groups(task.picture[training_entries], group_of_entry[training_entries])
        unit, one_pool = image_units(task) if by_image else (group_of_entry, False)
        if one_pool:
            # A judgement cannot be trained on if any of its images is held out, so large ones need small folds.
            needed = round(_FOLDS_PER_IMAGE_OF_A_ROW * float(np.median(task.sizes)))
            count = max(count, min(needed, _MAX_POOL_FOLDS))

        unit_sizes = np.bincount(unit[training_entries])
        unit_count = int(np.count_nonzero(unit_sizes))
        if (
            task.is_large
            and unit_count >= _MIN_UNITS_PER_HASHED_FOLD * count
            and unit_sizes.max() <= _MAX_SHARE_OF_A_HASHED_UNIT * len(training_entries)
        ):
            return cls(task, unit, _hashed_folds(task, unit, by_image, count, seed), by_image, one_pool)

        # The training units are dealt out first and alone, so that held-out rows have no say in their folds.
        fold_of_unit = np.full(unit.max() + 1, -1)
        training_units = unit[training_entries if one_pool else task.offsets[task.train]]
        for units in (training_units, unit):
            unplaced = units[fold_of_unit[units] < 0]
            fold_of_unit[unplaced] = assign_folds(unplaced, min(count, unit_count), seed)
        return cls(task, unit, fold_of_unit[unit], by_image, one_pool)

    def steady(self, seed: int) -> Self:
        """Returns folds in which a unit keeps its place as others come and go, at the price of unequal sizes.

        If there are few training units, each gets a fold of its own.
        """
        training_units = distinct(self.unit[self.task.entries_of(self.task.train)])
        if len(training_units) <= _MAX_UNITS_LEFT_OUT_IN_TURN:
            fold_of_unit = positions_of(training_units, self.unit.max() + 1).clip(min=0)
            return replace(self, fold=fold_of_unit[self.unit])
        return replace(self, fold=_hashed_folds(self.task, self.unit, self.by_image, len(self.numbers), seed))

    @cached_property
    def numbers(self) -> range:
        """The folds' numbers, from 0."""
        return range(int(self.fold.max()) + 1)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns [n]: the fold of each row's first image."""
        return self.fold[self.task.offsets[rows]]

    def units_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns [n, 2]: the units of each row's first and last image."""
        return first_and_last(self.task, self.unit, rows)

    def touches(self, rows: np.ndarray, fold: int) -> np.ndarray:
        """Returns [n]: whether any of each row's images is in the fold."""
        return self._touched[fold, rows]

    def rows_outside(self, rows: np.ndarray, fold: int) -> np.ndarray:
        """Returns those of the rows that have no image in the fold, which the fold's head may be trained on."""
        return rows[~self.touches(rows, fold)]

    def leaked_rows(self) -> np.ndarray:
        """Returns [rows]: whether an image of the row, or another version of it, is trained on in another fold."""
        task = self.task
        training_entries = task.entries_of(task.train)
        is_trained_in = np.zeros((task.picture.max() + 1, len(self.numbers)), bool)  # [pictures, folds]
        is_trained_in[task.picture[training_entries], self.fold[training_entries]] = True
        fold_count = np.count_nonzero(is_trained_in, axis=1)[task.picture]
        is_trained_in_own_fold = is_trained_in[task.picture, self.fold]
        return task.any_entry(np.where(is_trained_in_own_fold, fold_count > 1, fold_count > 0))

    def placement_keys(self) -> np.ndarray:
        """Returns uint32 [training rows], sorted: a hash of each one's identity, its items and their folds.

        A key that an earlier run had and this one lacks shows that a row has left training, or changed its fold.
        """
        task = self.task
        entry_keys = hash_columns(task.items.keys[task.item], self.fold)
        row_keys = hash_columns(task.row_keys, np.add.reduceat(entry_keys, task.offsets[:-1]))
        return np.sort(row_keys[task.train].astype(np.uint32))

    @cached_property
    def _touched(self) -> np.ndarray:
        """[folds, rows]: whether any of the row's images is in the fold."""
        row_count = len(self.task.source)
        touched = np.zeros((len(self.numbers), row_count), bool)
        touched[self.fold, np.repeat(np.arange(row_count), self.task.sizes)] = True
        return touched


def image_units(task: Task) -> tuple[np.ndarray, bool]:
    """Returns [entries] units such that no picture is in two of them, and whether the pictures make one pool.

    A unit is a set of pictures that comparisons tie together. If one such set has over a fifth of all pictures, and
    more of them than the largest judgement has images, it is too large to hold out. The pictures then make *one pool*,
    and each is a unit of its own.
    """
    picture_count = int(task.picture.max()) + 1
    first_picture_of_row = np.repeat(task.picture[task.offsets[:-1]], task.sizes)
    set_of_picture = component_numbers(picture_count, first_picture_of_row, task.picture)
    largest_set = np.bincount(set_of_picture).max()
    if largest_set > max(picture_count / MIN_GROUPS, task.sizes.max()):
        return task.picture, True
    return set_of_picture[task.picture], False


def first_and_last(task: Task, by_entry: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns [n, 2]: the values of `by_entry` [entries] at each row's first and last image."""
    return np.column_stack([by_entry[task.offsets[rows]], by_entry[task.offsets[rows + 1] - 1]])


def folds_from_keys(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns [n]: one of `count` folds for each 64-bit key, which it keeps as other keys come and go."""
    return (hash_columns(keys, np.full(len(keys), seed)) % np.uint64(count)).astype(np.int64)


def _can_hold_out_groups(picture: np.ndarray, group: np.ndarray) -> bool:
    """Whether there are enough groups, and few pictures are in several. Both arrays are [training entries]."""
    picture_count = picture.max(initial=-1) + 1
    any_group_of_picture = np.zeros(picture_count, int)
    any_group_of_picture[picture] = group
    is_in_several_groups = mask_of(picture[any_group_of_picture[picture] != group], picture_count)
    return len(distinct(group)) >= MIN_GROUPS and bool(is_in_several_groups[picture].mean() <= _MAX_SHARED_ENTRIES)


def _hashed_folds(task: Task, unit: np.ndarray, by_image: bool, count: int, seed: int) -> np.ndarray:
    """Returns [entries]: a fold that depends only on the seed, and on the unit's group name or else its images."""
    if not by_image and task.group_names is not None:
        unit_keys = hash_texts(task.group_names.to_pylist())
    else:
        unit_keys = np.zeros(unit.max() + 1, np.uint64)
        np.maximum.at(unit_keys, unit, hash_ids(task.items.image_ids)[task.item])
    return folds_from_keys(unit_keys, count, seed)[unit]
