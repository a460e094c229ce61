"""What a checkpoint was trained on, so that it is never tested on the same.

A *task* holds the judgements, or *rows*, that one of a checkpoint's heads learns from. Its *entries* are their images,
end to end.
"""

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
    """Sorted uint64 hashes of a model's training data. They follow from the images' content, so hold in any project.

    Attributes:
        images: One for each image.
        comparisons: One for each set of images that were judged together.
    """

    images: np.ndarray
    comparisons: np.ndarray

    @classmethod
    def of_tasks(cls, tasks: Iterable[Task]) -> Self:
        """Returns the keys of these tasks' training judgements."""
        images = [np.zeros(0, np.uint64)]
        comparisons = [np.zeros(0, np.uint64)]
        for task in tasks:
            images.append(hash_ids(task.items.image_ids[task.items_of(task.train)]))
            comparing_rows = task.train[task.sizes[task.train] > 1]
            comparisons.append(_image_set_keys(task)[comparing_rows])
        return cls(np.unique(np.concatenate(images)), np.unique(np.concatenate(comparisons)))

    def encode(self) -> bytes:
        """Returns the keys as a safetensors file."""
        return safetensors.numpy.save(self._asdict())

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Reads what `encode` wrote."""
        return cls(**safetensors.numpy.load(data))

    def has_images(self, packed_ids: np.ndarray) -> np.ndarray:
        """Returns [n]: whether each image, given by the 32 bytes of its id, was trained on."""
        return np.isin(hash_ids(packed_ids), self.images)

    def has_pictures(self, task: Task) -> np.ndarray:
        """Returns [entries]: whether each image of each judgement, or a copy or crop of it, was trained on."""
        versions = task.versions
        trained_pictures = versions.pictures[self.has_images(versions.image_ids)]
        image_ids = task.items.image_ids
        by_item = self.has_images(image_ids) | np.isin(versions.picture_of(image_ids), trained_pictures)
        return by_item[task.item]

    def has_rows(self, task: Task) -> np.ndarray:
        """Returns [rows]: whether a judgement's image was trained on, or for a comparison the same images together."""
        first_item = task.item[task.offsets[:-1]]
        has_image = self.has_images(task.items.image_ids)[first_item]
        has_comparison = np.isin(_image_set_keys(task), self.comparisons)
        return np.where(task.sizes > 1, has_comparison, has_image)

    def leaked_rows(self, task: Task, trained_today: "TrainingSetKeys") -> np.ndarray:
        """Returns [rows]: whether a held-out judgement would flatter a model with these keys, and so must not test it.

        The splits can change, so an earlier model may have been trained on a row that is held out today, or on one of
        its images, or on a copy or crop of that. `trained_today` has the keys of today's training split. What is in
        there too does not count, since the splits then share it on purpose, as when any image may be compared with any
        other.
        """
        is_untrained_today = ~trained_today.has_images(task.items.image_ids)[task.item]
        has_leaked_picture = task.any_entry(self.has_pictures(task) & is_untrained_today)
        is_leaked_itself = self.has_rows(task) & ~trained_today.has_rows(task)
        return has_leaked_picture | is_leaked_itself


def training_keys_of(checkpoint: Path) -> TrainingSetKeys | None:
    """Returns what the checkpoint in this folder was trained on, or None if that cannot be told.

    Early formats did not store it, but the work folder that such a checkpoint lies in may still have its judgements.
    """
    if (checkpoint / SEEN_FILE).is_file():
        return TrainingSetKeys.decode((checkpoint / SEEN_FILE).read_bytes())
    judgements_file = find_training_judgements(checkpoint)
    if judgements_file is None:
        return None
    is_trained = (pc.field("status") == OK) & (pc.field("split") == TRAIN)
    image_lists = read_table(judgements_file, ["status", "split", "image_ids"]).filter(is_trained)["image_ids"]
    image_keys = hash_ids(pack_ids(pc.list_flatten(image_lists)))
    sizes = pc.list_value_length(image_lists).to_numpy()
    set_keys = _hash_sets(image_keys, starts=np.cumsum(sizes) - sizes)
    return TrainingSetKeys(np.unique(image_keys), np.unique(set_keys[sizes > 1]))


def _image_set_keys(task: Task) -> np.ndarray:
    """Returns uint64 [rows]: a key for each judgement's set of images."""
    return _hash_sets(hash_ids(task.items.image_ids)[task.item], starts=task.offsets[:-1])


def _hash_sets(keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Returns one key for each run of keys from one start to the next, whatever the order within it."""
    return hash_columns(np.add.reduceat(keys, starts))
