"""The stored table `judgements`, as later steps of the pipeline (*assets*) read it.

A *table row* is a position in that table. A judgement that is *set aside* has its row, but is not used.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import (
    DEPARTED_TABLE,
    DETAILS_TABLE,
    JUDGEMENT_COLUMNS,
    VERSIONS_SCHEMA,
    VERSIONS_TABLE,
)
from curation_pipeline.core.store.undecodable import mark_failed_rows, with_decoding_failures
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.arrays import any_in_list, take_or_null
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, OK, SET_ASIDE
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA


def departed_images(judgements: Output | None) -> pa.Table:
    """Returns the former row in `raw_images` of each image that was deleted or changed after it was answered about."""
    if judgements is None:
        return RAW_IMAGES_SCHEMA.empty_table()
    return judgements.table_or_empty(DEPARTED_TABLE, RAW_IMAGES_SCHEMA)


class Judgements:
    """The stored table of judgements (ratings, votes, ...). `judgements["label"]` reads a column, and keeps it.

    Attributes:
        output: The stored files of the asset `judgements`.
        undecodable: The `image_id` and `reason` of each image that failed to decode when it was embedded, which is
            after the table was stored, or that is gone and has no vectors. Their judgements read as set aside.
    """

    def __init__(self, output: Output, undecodable: pa.Table) -> None:
        self.output = output
        self.undecodable = undecodable
        self._columns: dict[str, pa.ChunkedArray] = {}

    def __len__(self) -> int:
        return self.output.metadata["rows"]

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        if column not in self._columns:
            if column in ("status", "reason") and len(self.undecodable):
                table = self._status_and_reason_after_decoding()
            else:
                table = self.output.table(columns=[column])
            self._columns.update(zip(table.column_names, table.columns, strict=True))
        return self._columns[column]

    def table(self, columns: Sequence[str] = JUDGEMENTS_SCHEMA.names) -> pa.Table:
        """Returns these columns, or all, as one table."""
        return pa.table({name: self[name] for name in columns})

    def detail(self, column: str) -> pa.ChunkedArray:
        """Reads a column of `details`, a second table with the same rows, such as the images' `paths`."""
        return self.output.table(DETAILS_TABLE, [column])[column]

    def records(self, table_rows: np.ndarray) -> Iterator[dict[str, Any]]:
        """Yields the records of the user's files that these judgements came from, with normalised column names."""
        for as_json in self.detail("fields").take(table_rows).to_pylist():
            yield {normalise_name(column): value for column, value in json.loads(as_json).items()}

    @cached_property
    def versions(self) -> Versions:
        """Which labelled images are versions of one picture, such as its copies and crops."""
        return Versions.from_table(self.output.table_or_empty(VERSIONS_TABLE, VERSIONS_SCHEMA))

    @cached_property
    def departed(self) -> pa.Table:
        """The former rows in `raw_images` of the judged images that are gone. They teach, but cannot be read."""
        return departed_images(self.output)

    @cached_property
    def is_about_departed(self) -> np.ndarray:
        """[table rows]: whether one of the judgement's images is gone."""
        return any_in_list(self["image_ids"], self.departed["image_id"])

    def without_departed(self) -> "Judgements":
        """Returns the same judgements with those about departed images set aside, for work that needs the pixels."""
        reasons = dict.fromkeys(self.departed["image_id"].to_pylist(), "it was deleted or changed")
        return Judgements(self.output, with_decoding_failures(self.undecodable, reasons, decoder=None))

    @cached_property
    def train_rows(self) -> np.ndarray:
        """The table rows that are usable and in the training split."""
        is_training = pc.and_(pc.equal(self["status"], OK), pc.equal(self["split"], TRAIN))
        return np.flatnonzero(is_training.fill_null(False).to_numpy())

    def table_of_rows(self, table_rows: np.ndarray, schema: pa.Schema, **columns: Any) -> pa.Table:
        """Returns a table in `schema` with a row for each of `table_rows`, for another asset to store.

        It has the columns that describe a judgement, such as `sample_id` and `source`, and then `columns`.
        """
        rows = pa.array(table_rows, pa.int64())
        return pa.table({name: self[name].take(rows) for name in JUDGEMENT_COLUMNS} | columns, schema)

    def table_rows_of(self, derived: Output, *, all_training: bool = False) -> np.ndarray:
        """Returns the table row of each judgement in `derived`, another asset's table, by its `sample_id`.

        Raises:
            StoreError: That table is out of date. It has a judgement that is no training row here, or with
                `all_training` it lacks one that is.
        """
        sample_ids = derived.table(columns=["sample_id"])["sample_id"]
        table_rows = pc.index_in(sample_ids, self["sample_id"]).fill_null(-1).to_numpy().astype(np.int64)
        has_other_rows = not np.isin(table_rows, self.train_rows).all()
        lacks_rows = all_training and len(table_rows) != len(self.train_rows)
        if has_other_rows or lacks_rows:
            raise StoreError(
                f"'{derived.asset}' was made from other judgements than the stored ones. Use 'curation run' first."
            )
        return table_rows

    def _status_and_reason_after_decoding(self) -> pa.Table:
        """Returns `status` and `reason`, with each usable judgement set aside that has an undecodable image."""
        image_ids = self["image_ids"]
        # A failure is a row of `undecodable`, or -1 for none.
        failure_of_image = pc.index_in(pc.list_flatten(image_ids), self.undecodable["image_id"]).fill_null(-1)
        failure_of_row = np.full(len(image_ids), -1)
        np.maximum.at(failure_of_row, pc.list_parent_indices(image_ids).to_numpy(), failure_of_image.to_numpy())
        causes = take_or_null(self.undecodable["reason"], failure_of_row)
        reasons = pc.binary_join_element_wise("one of its images is rejected", causes, ": ")
        return mark_failed_rows(self.output.table(columns=["status", "reason"]), SET_ASIDE, reasons)
