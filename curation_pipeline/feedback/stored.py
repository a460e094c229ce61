"""The stored `judgements`, as later assets read it. A *table row* is a position in that table."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.schemas import DETAILS_TABLE, JUDGEMENT_COLUMNS, VERSIONS_SCHEMA, VERSIONS_TABLE
from curation_pipeline.core.store.undecodable import mark_failed_rows
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, OK, SET_ASIDE
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.versions import Versions


class Judgements:
    """Columns are read when they are first asked for. A judgement of an image that failed to decode is set aside."""

    def __init__(self, output: Output, undecodable: pa.Table) -> None:
        self.output, self.undecodable = output, undecodable
        self._columns: dict[str, pa.ChunkedArray] = {}

    def __len__(self) -> int:
        return self.output.metadata["rows"]

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        if column not in self._columns:
            overlaid = column in ("status", "reason") and len(self.undecodable)
            table = self._with_failures() if overlaid else self.output.table(columns=[column])
            self._columns.update(zip(table.column_names, table.columns, strict=True))
        return self._columns[column]

    def table(self, columns: Sequence[str] = JUDGEMENTS_SCHEMA.names) -> pa.Table:
        return pa.table({name: self[name] for name in columns})

    def detail(self, column: str) -> pa.ChunkedArray:
        """A column of the table `details`, which few readers need."""
        return self.output.table(DETAILS_TABLE, [column])[column]

    def records(self, table_rows: np.ndarray) -> Iterator[dict[str, Any]]:
        """The user's own rows, by normalised column name."""
        fields = self.detail("fields").take(table_rows).to_pylist()
        return ({normalise_name(column): value for column, value in json.loads(text).items()} for text in fields)

    @cached_property
    def versions(self) -> Versions:
        """Which labelled images are versions of one picture."""
        return Versions.from_table(self.output.table_or_empty(VERSIONS_TABLE, VERSIONS_SCHEMA))

    @cached_property
    def train_rows(self) -> np.ndarray:
        """The table rows that are usable and in the training split."""
        training = pc.and_(pc.equal(self["status"], OK), pc.equal(self["split"], TRAIN))
        return np.flatnonzero(training.fill_null(False).to_numpy())

    def table_of_rows(self, table_rows: np.ndarray, schema: pa.Schema, **columns: Any) -> pa.Table:
        """A table of these judgements, with more columns."""
        rows = pa.array(table_rows, pa.int64())
        return pa.table({name: self[name].take(rows) for name in JUDGEMENT_COLUMNS} | columns, schema)

    def table_rows_of(self, derived: Output, *, all_training: bool = False) -> np.ndarray:
        """Where the judgements of another asset's table are. They must be training rows, or even all of those."""
        ids = derived.table(columns=["sample_id"])["sample_id"]
        found = pc.index_in(ids, self["sample_id"]).fill_null(-1).to_numpy().astype(np.int64)
        if not np.isin(found, self.train_rows).all() or (all_training and len(found) != len(self.train_rows)):
            raise StoreError(
                f"'{derived.asset}' was made from other judgements than the stored ones. Materialize it again first."
            )
        return found

    def _with_failures(self) -> pa.Table:
        lists, failed = self["image_ids"], self.undecodable
        failure = np.full(len(lists), -1)
        found = pc.index_in(pc.list_flatten(lists), failed["image_id"]).fill_null(-1).to_numpy()
        np.maximum.at(failure, pc.list_parent_indices(lists).to_numpy(), found)
        reasons = failed["reason"].take(pa.array(failure, mask=failure < 0))
        reasons = pc.binary_join_element_wise("one of its images is rejected", reasons, ": ")
        return mark_failed_rows(self.output.table(columns=["status", "reason"]), SET_ASIDE, reasons)
