"""What a checkpoint was trained on, so that it is never tested on the same."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc
import safetensors.numpy

from curation_pipeline.core.store.checkpoints import find_training_judgements
from curation_pipeline.core.store.layout import SEEN_FILE
from curation_pipeline.core.store.tables import read_table
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.reward.arrays.hashing import hash_columns, hash_ids
from curation_pipeline.reward.tasks.task import Task


class TrainingSetKeys(NamedTuple):
    """Sorted uint64 keys, which depend on the images' content alone and so hold in any project."""

    images: np.ndarray
    comparisons: np.ndarray  # of the sets of images that were judged together

    @classmethod
    def of_tasks(cls, tasks: Iterable[Task]) -> Self:
        images, comparisons = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)]
        for task in tasks:
            images.append(hash_ids(task.items.image_ids[task.items_of(task.train)]))
            comparisons.append(_row_keys(task)[task.train[task.sizes[task.train] > 1]])
        return cls(np.unique(np.concatenate(images)), np.unique(np.concatenate(comparisons)))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(**safetensors.numpy.load(data))

    def encode(self) -> bytes:
        return safetensors.numpy.save(self._asdict())

    def has_images(self, packed_ids: np.ndarray) -> np.ndarray:
        return np.isin(hash_ids(packed_ids), self.images)

    def has_pictures(self, task: Task) -> np.ndarray:
        """[entries]: whether each image, or another version of its picture, was trained on."""
        versions = task.versions
        seen_pictures = versions.pictures[self.has_images(versions.image_ids)]
        ids = task.items.image_ids
        return (self.has_images(ids) | np.isin(versions.picture_of(ids), seen_pictures))[task.item]

    def leaked_rows(self, task: Task, trained_today: "TrainingSetKeys") -> np.ndarray:
        """[rows]: whether a held-out row would flatter a model that has seen this, and so must not test it.

        Groups join and rules change, so an earlier model may have seen what is held out today. Images that are in
        `trained_today` too are excused: the splits then share them on purpose, as in one pool of votes, and say so.
        """
        is_new_today = ~trained_today.has_images(task.items.image_ids)[task.item]
        by_picture = task.any_entry(self.has_pictures(task) & is_new_today)
        return by_picture | (self.has_rows(task) & ~trained_today.has_rows(task))

    def has_rows(self, task: Task) -> np.ndarray:
        """[rows]: whether the same image was judged in training, or for a comparison the same images together."""
        alone = self.has_images(task.items.image_ids)[task.item[task.offsets[:-1]]]
        return np.where(task.sizes > 1, np.isin(_row_keys(task), self.comparisons), alone)


def _row_keys(task: Task) -> np.ndarray:
    return _set_keys(hash_ids(task.items.image_ids)[task.item], task.offsets[:-1])


def _set_keys(keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return hash_columns(np.add.reduceat(keys, starts))


def training_keys_of(checkpoint: Path) -> TrainingSetKeys | None:
    """None if it cannot be told. For a checkpoint of an earlier format, its work folder may still tell."""
    if (checkpoint / SEEN_FILE).is_file():
        return TrainingSetKeys.decode((checkpoint / SEEN_FILE).read_bytes())
    if (table := find_training_judgements(checkpoint)) is None:
        return None
    trained = (pc.field("status") == OK) & (pc.field("split") == TRAIN)
    lists = read_table(table, ["status", "split", "image_ids"]).filter(trained)["image_ids"]
    keys, sizes = hash_ids(pack_ids(pc.list_flatten(lists))), pc.list_value_length(lists).to_numpy()
    return TrainingSetKeys(np.unique(keys), np.unique(_set_keys(keys, np.cumsum(sizes) - sizes)[sizes > 1]))
