"""Judgements of one source, padded to one size, in the form in which a kind's loss and metrics take them.

A *source* is one origin of judgements, such as a file, and a *kind* is their form, such as ratings or pairs. A *task*
holds the judgements that one model, its *head*, learns from. Those are its *rows*, and its *entries* are their images,
end to end. An *item* is a distinct image under a prompt or none. The *standard scale* has a mean of 0 and a deviation
of 1.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.feedback.kinds.base import Predictions
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.task import Task

_MAX_PAIRS_IN_BATCH = 1 << 22  # a loss or metric may compare every image of a row with every other
_SIZE_CLASSES = 64  # more than the logarithm of any row's size


class Batch(NamedTuple):
    """Some of a task's judgements, all of one source, padded to the same number of images.

    Attributes:
        task: The task that they are from.
        source: The index of their source in `task.sources`.
        rows: [n] the judgements, as row numbers of the task.
        entries: [n, images] each image's position in the task's `item` and `target`. Padding repeats the row's first.
        valid: [n, images] False for padding.
    """

    task: Task
    source: int
    rows: np.ndarray
    entries: np.ndarray
    valid: np.ndarray

    @classmethod
    def of(cls, task: Task, rows: np.ndarray) -> "Batch":
        """Returns one batch of these rows, of which there must be at least one, and all of one source."""
        source = int(task.source[rows[0]])
        if task.uniform_size:
            entries = task.entries_of(rows).reshape(len(rows), task.uniform_size)
            return cls(task, source, rows, entries, np.ones(entries.shape, bool))
        sizes = task.sizes[rows]
        columns = np.arange(sizes.max())
        valid = columns < sizes[:, None]
        entries = task.offsets[rows, None] + np.where(valid, columns, 0)
        return cls(task, source, rows, entries, valid)

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the targets, which are zero in the padding, and which of them are not padding.

        Both are [n, slots]. A slot is one of a judgement's images, or one of a mask's patches.
        """
        slots_per_image = self.task.target.shape[1]
        valid = self.valid if slots_per_image == 1 else np.repeat(self.valid, slots_per_image, axis=1)
        targets = self.task.target.take(self.entries, 0).reshape(valid.shape)
        if not self.task.uniform_size:
            targets[~valid] = 0
        return targets, valid

    def standard_labels(self, scales: Sequence[Scale | None]) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns `labels` as tensors, with ratings on the standard scale. `scales` has a map for each source."""
        targets, valid = map(torch.from_numpy, self.labels())
        if scale := scales[self.source]:
            targets = scale.to_standard(targets)
        return targets.float(), valid

    def predictions(self, outputs: np.ndarray) -> Predictions:
        """Returns the batch's part of a head's outputs, beside its labels.

        `outputs` is [entries, slots of one image, outputs] for the whole task, with ratings on the user's scale.
        """
        batch_outputs = outputs.take(self.entries, 0).reshape(len(self.rows), -1, self.task.output_count)
        return Predictions(batch_outputs, *self.labels())

    def in_item_order(self) -> "Batch":
        """Returns the batch with each row's images sorted by item, so that answers about the same images line up."""
        sorted_entries = self.task.entries_in_item_order[self.entries]
        return self._replace(entries=np.where(self.valid, sorted_entries, self.entries))


def batches_of(task: Task, rows: np.ndarray) -> Iterator[Batch]:
    """Yields the rows in batches, by source and by their number of images rounded up to a power of two.

    A source's single images make one batch, and so do its pairs. Larger judgements are cut up to bound the memory.
    """
    log_sizes = np.ceil(np.log2(task.uniform_size or task.sizes[rows])).astype(int)
    keys = task.source[rows] * _SIZE_CLASSES + log_sizes
    for key in distinct(keys).tolist():
        alike = rows[keys == key]
        padded_size = 2 ** (key % _SIZE_CLASSES)
        batch_size = len(alike) if padded_size <= 2 else max(_MAX_PAIRS_IN_BATCH // padded_size**2, 1)
        for start in range(0, len(alike), batch_size):
            yield Batch.of(task, alike[start : start + batch_size])
