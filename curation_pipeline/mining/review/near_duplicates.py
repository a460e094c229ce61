"""Finds the judged images that are versions of one picture, such as copies and crops, and those that cross splits."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import (
    NEAR_DUPLICATES_SCHEMA,
)
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.reward.tasks.task import Task


class NearDuplicates(NamedTuple):
    """The judged images that have a near-duplicate. A *cluster* is the judged versions of one picture.

    Attributes:
        table: The table `near_duplicates`, with a row for each such image. An image has *leaked* if it is not trained
            on, but another of its cluster is.
        duplicate_rows: The rows of the table `judgements` that include such an image.
        leak_rows: Those that include an image of a cluster with a leak, in whichever split.
    """

    table: pa.Table
    duplicate_rows: np.ndarray
    leak_rows: np.ndarray


def find_near_duplicates(tasks: Sequence[Task], versions: Versions) -> NearDuplicates:
    """Returns the near-duplicates among the images of all the tasks, each of which holds one head's judgements.

    `versions` says which images show the same picture. It was worked out beforehand, and no pixels are compared here.
    """
    # An *entry* is one image of one judgement. These three arrays are [entries of all tasks].
    image_ids, image_of_item = np.unique(np.concatenate([task.items.image_ids for task in tasks]), return_inverse=True)
    item_starts = np.cumsum([0, *(len(task.items) for task in tasks[:-1])])
    image = np.concatenate([image_of_item[start + task.item] for start, task in zip(item_starts, tasks, strict=True)])
    table_row = np.concatenate([np.repeat(task.table_rows, task.sizes) for task in tasks])
    split = np.concatenate([np.repeat(task.split, task.sizes) for task in tasks])

    # These are [images].
    is_in_split = np.zeros((len(image_ids), len(SPLITS)), bool)
    is_in_split[image, split] = True
    is_trained_on = is_in_split[:, SPLITS.index(TRAIN)]
    cluster = np.unique(versions.picture_of(image_ids), return_inverse=True)[1]
    has_duplicate = np.bincount(cluster)[cluster] > 1
    has_leaked = ~is_trained_on & (np.bincount(cluster, is_trained_on)[cluster] > 0)
    cluster_has_leak = np.bincount(cluster, has_leaked)[cluster] > 0

    listed = np.flatnonzero(has_duplicate)
    split_names = [list(compress(SPLITS, is_in_each)) for is_in_each in is_in_split[listed]]
    columns = [unpack_ids(image_ids[listed]), cluster[listed].astype(np.int64), split_names, has_leaked[listed]]
    table = pa.table(columns, schema=NEAR_DUPLICATES_SCHEMA)
    return NearDuplicates(
        table=table.take(pc.sort_indices(table["cluster"])),
        duplicate_rows=table_row[has_duplicate[image]],
        leak_rows=table_row[cluster_has_leak[image]],
    )
