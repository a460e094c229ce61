"""The judgements that one head learns from, as arrays, and the indices that join those arrays.

A *judgement* is one answer about one or more images, such as a rating or a vote. An *aspect* is what was asked about,
such as quality, and a *head* is the small model that predicts it from an image's features. Three kinds of index run
through this package:

row     a judgement of the task
entry   one image of one row. The entries of all rows lie end to end
item    what a head scores: a distinct image, under a prompt or none
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from curation_pipeline.feedback.splits.assignment import SPLITS, TEST, TRAIN
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.reward.arrays.hashing import hash_columns
from curation_pipeline.reward.arrays.indexing import distinct, mask_of
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.questions import Questions, number_questions
from curation_pipeline.reward.tasks.source_scales import SourceScales
from curation_pipeline.reward.tasks.sources import Source

LARGE_TASK_ROWS = 20_000  # training rows, from which a task counts as large


@dataclass(frozen=True)
class Task:
    """The usable judgements of one aspect that one head learns from.

    Attributes:
        aspect: What was asked about the images.
        head: What is predicted: "score", "classes" or "regions".
        sources: The files and other origins that the rows come from.
        items: The distinct images, each under its prompt.
        table_rows: [rows] each row's position in the table `judgements`.
        source: [rows] an index into `sources`.
        split: [rows] an index into `SPLITS`: training, validation or test.
        group: [rows] a number shared by rows that must not be divided between splits, such as those of one prompt.
        weight: [rows] how much each row counts in the loss.
        offsets: [rows + 1] row i has the entries from `offsets[i]` up to `offsets[i + 1]`.
        item: [entries] an index into `items`.
        target: [entries, slots] the label of each image. An image has one slot, or for a mask one for each patch.
        classes: The names of the classes, whose indices `target` holds. Empty for other heads.
        outlier_rows: The ratings that are far off their scale, such as 999 among stars. Their weight is 0.
        sample_keys: uint64 [rows] a hash of each row's `sample_id`.
        group_names: What the numbers in `group` stand for.
        versions: Which images are copies or crops of one picture.
    """

    aspect: str
    head: str
    sources: Sequence[Source]
    items: Items
    table_rows: np.ndarray
    source: np.ndarray
    split: np.ndarray
    group: np.ndarray
    weight: np.ndarray
    offsets: np.ndarray
    item: np.ndarray
    target: np.ndarray
    classes: Sequence[str] = ()
    outlier_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    sample_keys: np.ndarray | None = None
    group_names: pa.Array | None = None
    versions: Versions = field(default_factory=Versions)

    @property
    def name(self) -> str:
        """The aspect and the head, as in `quality/score`."""
        return f"{self.aspect}/{self.head}"

    @property
    def output_count(self) -> int:
        """How many numbers the head gives for each slot: one for each class, or else one."""
        return max(len(self.classes), 1)

    @cached_property
    def is_large(self) -> bool:
        """Whether it has so many training rows that earlier runs' fits are reused. A smaller task starts anew."""
        return len(self.train) >= LARGE_TASK_ROWS

    @cached_property
    def app_share(self) -> float:
        """The share of the training rows that are answers from the app. It is 0 if there are no training rows."""
        is_from_app = np.array([source.from_app for source in self.sources])
        return float(is_from_app[self.source[self.train]].sum() / max(len(self.train), 1))

    @cached_property
    def train(self) -> np.ndarray:
        """The rows of the training split, in rising order."""
        return self.rows_of(TRAIN)

    @cached_property
    def sizes(self) -> np.ndarray:
        """[rows]: how many images each row has."""
        return np.diff(self.offsets)

    @cached_property
    def uniform_size(self) -> int:
        """The number of images that every row has, or 0 where that varies."""
        if len(self.sizes) and self.sizes.min() == self.sizes.max():
            return int(self.sizes[0])
        return 0

    @property
    def row_keys(self) -> np.ndarray:
        """uint64 [rows]: a key that each judgement keeps from run to run."""
        return hash_columns(self.table_rows) if self.sample_keys is None else self.sample_keys

    @cached_property
    def prompt(self) -> np.ndarray:
        """[rows]: the index of each row's prompt in `items.prompts`, or -1 for none."""
        return self.items.prompt[self.item[self.offsets[:-1]]]

    @cached_property
    def image(self) -> np.ndarray:
        """[entries]: a number that identical images share, whatever their prompts."""
        ids = self.items.image_ids
        if (ids[1:] >= ids[:-1]).all():  # as they nearly always are, which spares sorting them
            image_of_item = np.append(0, np.cumsum(ids[1:] != ids[:-1]))
        else:
            image_of_item = np.unique(ids, return_inverse=True)[1]
        return image_of_item[self.item]

    @cached_property
    def picture(self) -> np.ndarray:
        """[entries]: a number that all versions of one picture share, such as its copies and crops."""
        if not len(self.versions.image_ids):
            return self.image
        picture_of_item = np.unique(self.versions.picture_of(self.items.image_ids), return_inverse=True)[1]
        return picture_of_item[self.item]

    @cached_property
    def entries_in_item_order(self) -> np.ndarray:
        """[entries]: all entries, row after row, with those of each row sorted by their items."""
        row_of_entry = np.repeat(np.arange(len(self.source)), self.sizes)
        return np.argsort(row_of_entry * len(self.items) + self.item, kind="stable")

    @cached_property
    def questions(self) -> Questions:
        """Which rows are repeated answers: those of one source about the same items."""
        source_compares = np.array([source.kind.compares for source in self.sources])
        return Questions(number_questions(self.offsets, self.item, self.source, source_compares))

    @cached_property
    def scales(self) -> SourceScales:
        """Which sources share a scale, and the maps between their ratings and the scale that the head learns."""
        return SourceScales(
            self.sources,
            source_of_row=self.source,
            offsets=self.offsets,
            target=self.target,
            training_rows=self.train,
            outlier_rows=self.outlier_rows,
        )

    def rows_of(self, split: str) -> np.ndarray:
        """Returns the rows of the named split, in rising order."""
        return np.flatnonzero(self.split == SPLITS.index(split))

    def without_outliers(self, rows: np.ndarray) -> np.ndarray:
        """Returns a copy of `rows` without the ratings that are far off their scale."""
        if not len(self.outlier_rows):
            return rows.copy()
        return rows[~np.isin(rows, self.outlier_rows)]

    def entries_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns the entries of these rows, row after row."""
        if self.uniform_size:
            first = self.uniform_size * np.asarray(rows, np.int64)
            # Built column by column, since numpy is slow along a short axis.
            return np.column_stack([first + column for column in range(self.uniform_size)]).reshape(-1)
        sizes = self.sizes[rows]
        starts_in_result = np.cumsum(sizes) - sizes
        return np.repeat(self.offsets[rows] - starts_in_result, sizes) + np.arange(sizes.sum())

    def items_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns the distinct indices into `items` that these rows have, in rising order."""
        return distinct(self.item[self.entries_of(rows)])

    def any_entry(self, by_entry: np.ndarray) -> np.ndarray:
        """Returns [rows]: whether `by_entry` [entries] is true for any of each row's images."""
        return np.logical_or.reduceat(by_entry, self.offsets[:-1])

    def empty_outputs(self) -> np.ndarray:
        """Returns zeros [entries, slots, outputs], the shape in which a head's outputs for the task are passed on."""
        return np.zeros((*self.target.shape, self.output_count), np.float32)

    def with_training_rows(self, rows: np.ndarray) -> "Task":
        """Returns the task with these rows in the training split and all others in the test split.

        It keeps this task's scales and `is_large`, so that a head's outputs mean the same in both.
        """
        split = np.where(mask_of(rows, len(self.split)), SPLITS.index(TRAIN), SPLITS.index(TEST))
        task = replace(self, split=split)
        # These fill its cached properties. The last four do not depend on the split, and are shared to save time.
        for name in ("scales", "is_large", "questions", "image", "entries_in_item_order", "sizes"):
            vars(task)[name] = getattr(self, name)
        return task
