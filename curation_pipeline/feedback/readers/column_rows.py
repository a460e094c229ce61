"""A file's records held as Arrow columns, so that millions of them need no Python object each."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import (
    ROWS_AT_ONCE,
    Column,
    as_array,
    concat_texts,
    factorise,
    iter_values,
    json_quoted,
    map_texts,
)
from curation_pipeline.feedback.readers.base import TableRow


@dataclass(frozen=True, eq=False)
class ColumnRows(Sequence[TableRow]):
    """With `null_is_absent`, a null stands for a cell that a short line does not have."""

    cells: pa.Table
    where: Column
    problems: Column
    null_is_absent: bool

    def __len__(self) -> int:
        return len(self.where)

    def __getitem__(self, index: Any) -> Any:
        rows = list(self.take(np.atleast_1d(range(len(self))[index]).astype(int)))
        return rows if isinstance(index, slice) else rows[0]

    def __iter__(self) -> Iterator[TableRow]:
        names, columns = self.cells.column_names, (self.where, self.problems, *self.cells.columns)
        for where, problem, *cells in zip(*map(iter_values, columns), strict=True):
            values = {n: v for n, v in zip(names, cells, strict=True) if v is not None or not self.null_is_absent}
            yield TableRow(values, where, problem)

    def take(self, rows: np.ndarray) -> "ColumnRows":
        return replace(
            self, cells=self.cells.take(rows), where=self.where.take(rows), problems=self.problems.take(rows)
        )

    @property
    def names(self) -> list[str]:
        """The columns that at least one row has."""
        return [n for n in self.cells.column_names if not self.null_is_absent or self.cells[n].null_count < len(self)]

    def as_json(self, names: Sequence[str]) -> Column:
        """Returns what `json.dumps` gives for each row's values in these columns."""
        parts = []
        for start in range(0, len(self), 8 * ROWS_AT_ONCE):
            cells = self.cells.slice(start, 8 * ROWS_AT_ONCE)
            members = [
                pc.fill_null(concat_texts(f", {json.dumps(n)}: ", self._json_values(cells[n])), "") for n in names
            ]
            inside = pc.utf8_ltrim(concat_texts(*members), ", ")
            parts.append(as_array(concat_texts("{", inside, "}")).cast(pa.large_string()))
        return pa.chunked_array(parts, pa.large_string())

    def _json_values(self, column: Column) -> Column:
        if column.type == pa.string():
            return json_quoted(column) if self.null_is_absent else pc.fill_null(json_quoted(column), "null")
        codes, values = distinct_cells(column)
        return map_texts(lambda value: json.dumps(value, default=str), values).take(codes)


def is_plain(cell_type: pa.DataType) -> bool:
    """Whether cells of this type are texts, numbers or switches."""
    if pa.types.is_dictionary(cell_type):
        return is_plain(cell_type.value_type)
    listed = (pa.string(), pa.large_string(), pa.float32(), pa.float64(), pa.bool_(), pa.null())
    return cell_type in listed or pa.types.is_integer(cell_type)


def distinct_cells(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Like `distinct`, for cells of any type. Cells that are not plain all count as different."""
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), pa.nulls(1)
    if not is_plain(column.type):
        return np.arange(len(column)), as_array(column)
    if not pa.types.is_floating(column.type):
        return factorise(column)
    # Numbers are compared by their bits, since 0.0 and -0.0 are written differently.
    codes, bits = factorise(as_array(column).view(pa.int64() if column.type == pa.float64() else pa.int32()))
    return codes, bits.view(column.type)
