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

_ROWS_PER_JSON_CHUNK = 8 * ROWS_AT_ONCE


@dataclass(frozen=True, eq=False)
class ColumnRows(Sequence[TableRow]):
    """A sequence of `TableRow` that is stored by column. A row is made only when it is asked for.

    Attributes:
        cells: The records' cells.
        where: Each record's place in the file, such as "line 12".
        problems: Why each record could not be read, or null.
        null_is_absent: Whether a null stands for a cell that a short line does not have, and not for a blank one.
    """

    cells: pa.Table
    where: Column
    problems: Column
    null_is_absent: bool

    def __len__(self) -> int:
        return len(self.where)

    def __getitem__(self, index: Any) -> Any:
        positions = np.atleast_1d(range(len(self))[index]).astype(int)
        rows = list(self.take(positions))
        return rows if isinstance(index, slice) else rows[0]

    def __iter__(self) -> Iterator[TableRow]:
        names = self.cells.column_names
        columns = (self.where, self.problems, *self.cells.columns)
        for where, problem, *cells in zip(*map(iter_values, columns), strict=True):
            values = dict(zip(names, cells, strict=True))
            if self.null_is_absent:
                values = {name: cell for name, cell in values.items() if cell is not None}
            yield TableRow(values, where, problem)

    def take(self, rows: np.ndarray) -> "ColumnRows":
        """Returns the records at these positions."""
        return replace(
            self, cells=self.cells.take(rows), where=self.where.take(rows), problems=self.problems.take(rows)
        )

    @property
    def names(self) -> list[str]:
        """The columns that at least one row has."""
        if not self.null_is_absent:
            return self.cells.column_names
        return [name for name in self.cells.column_names if self.cells[name].null_count < len(self)]

    def as_json(self, names: Sequence[str]) -> Column:
        """Returns what `json.dumps` gives for each row's values in these columns."""
        chunks = []
        for start in range(0, len(self), _ROWS_PER_JSON_CHUNK):
            cells = self.cells.slice(start, _ROWS_PER_JSON_CHUNK)
            members = [concat_texts(f", {json.dumps(name)}: ", self._json_values(cells[name])) for name in names]
            present_members = [pc.fill_null(member, "") for member in members]
            inside_braces = pc.utf8_ltrim(concat_texts(*present_members), ", ")
            chunks.append(as_array(concat_texts("{", inside_braces, "}")).cast(pa.large_string()))
        return pa.chunked_array(chunks, pa.large_string())

    def _json_values(self, column: Column) -> Column:
        """Returns each cell as JSON, and null for one that is absent."""
        if column.type == pa.string():
            return json_quoted(column) if self.null_is_absent else pc.fill_null(json_quoted(column), "null")
        codes, values = factorise_cells(column)
        return map_texts(lambda value: json.dumps(value, default=str), values).take(codes)


def is_scalar_type(cell_type: pa.DataType) -> bool:
    """Whether cells of this type are texts, numbers or booleans."""
    if pa.types.is_dictionary(cell_type):
        return is_scalar_type(cell_type.value_type)
    other_scalars = (pa.string(), pa.large_string(), pa.float32(), pa.float64(), pa.bool_(), pa.null())
    return pa.types.is_integer(cell_type) or cell_type in other_scalars


def factorise_cells(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Returns codes [rows] and values such that `values[codes]` is the column, for cells of any type.

    Equal scalars share a code. Other cells, such as lists, all count as different.
    """
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), pa.nulls(1)
    if not is_scalar_type(column.type):
        return np.arange(len(column)), as_array(column)
    if not pa.types.is_floating(column.type):
        return factorise(column)
    # Numbers are compared by their bits, since 0.0 and -0.0 are written differently.
    bits_type = pa.int64() if column.type == pa.float64() else pa.int32()
    codes, distinct_bits = factorise(as_array(column).view(bits_type))
    return codes, distinct_bits.view(column.type)
