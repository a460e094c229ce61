"""Hashes of a task's judgements, by which stored fits are found again.

A *task* is the judgements, or *rows*, that one small model, its *head*, learns from. They are of one *aspect*, such as
quality, and come from *sources*, such as files. An *item* is what a head scores: a distinct image under a prompt or
none.
"""

import numpy as np

from curation_pipeline.reward.arrays.hashing import array_digest, hash_columns, hash_texts
from curation_pipeline.reward.tasks.task import Task


def definition_digest(task: Task) -> str:
    """Returns a digest of what a task's labels mean: its aspect, head, classes and sources, but none of its rows."""
    kinds = [source.kind for source in task.sources]
    kind_names = [(type(kind).__module__, type(kind).__qualname__, kind.name) for kind in kinds]
    sources = [
        (source.name, source.loss, source.scale_name, source.ratio, source.stated_ratings, source.anchor is None)
        for source in task.sources
    ]
    return array_digest(task.aspect, task.head, list(task.classes), kind_names, sources)


def data_digest(task: Task) -> str:
    """Returns a digest of everything in a task that a fit can depend on."""
    by_entry = (task.item, task.picture, task.target)
    by_row = (task.source, task.split, task.group, task.weight, task.offsets, task.outlier_rows, task.row_keys)
    return array_digest(definition_digest(task), task.items.keys, *by_entry, *by_row)


def row_content_keys(task: Task) -> np.ndarray:
    """Returns uint64 [rows]: a key that changes when a judgement's label, items, source, split or weight does."""
    # A random projection turns the many values of a mask into one number.
    projection = np.random.default_rng(0).random(task.target.shape[1])
    label_bits = (task.target * projection).sum(1).view(np.uint64)
    entry_keys = hash_columns(task.items.keys[task.item], label_bits)
    source_keys = hash_texts(source.name for source in task.sources)
    weight_bits = task.weight.astype(np.float64).view(np.uint64)
    return hash_columns(
        task.row_keys, np.add.reduceat(entry_keys, task.offsets[:-1]), source_keys[task.source], task.split, weight_bits
    )
