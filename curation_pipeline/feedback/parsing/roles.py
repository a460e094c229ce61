"""Runs a Python function that reads one record over all records of a file, in as few calls as possible.

A kind of feedback reads a record's cells by *role*, such as "rating", one record at a time. A file of a million ratings
may have only five different ones, so where the file is held as columns, the function is called five times.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.parallel import batched
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import ROWS_AT_ONCE, Column, group_numbers, iter_values, take_or_null
from curation_pipeline.feedback.cells import MAX_CELL_CHARACTERS, Cells, Unlabelled
from curation_pipeline.feedback.readers.column_rows import factorise_cells

Result = Mapping[str, Any]  # what was read from one record, by column
RecordReader = Callable[[Cells], Result]  # may raise Rejected
# Takes a record's values by role, and returns a problem as a result.
_SafeReader = Callable[[Mapping[str, Any]], Result]
PROBLEM_TYPES = {"problem": pa.string(), "unlabelled": pa.bool_()}
_CLEAN_TEXT = r"^[!-~]([ -~]*[!-~])?$"  # printable ASCII, with no space at either end


def problem_columns(problem: Rejected) -> dict[str, Any]:
    """Returns why a record is not used as `problem`, and as `unlabelled` whether it merely has no label."""
    return {"problem": str(problem), "unlabelled": isinstance(problem, Unlabelled)}


class Records(ABC):
    """The cells of `count` records, by role. `mark` is their file's decimal mark."""

    def __init__(self, count: int, mark: str | None) -> None:
        self.count = count
        self._mark = mark

    def read_all(self, read: RecordReader, types: Mapping[str, pa.DataType], is_wanted: np.ndarray) -> pa.Table:
        """Returns a table with a row for each record, which holds what `read` gives for it.

        Args:
            read: Reads one record. Where it raises Rejected, the row has `problem` and `unlabelled` instead.
            types: The type of each column that it returns.
            is_wanted: [count] of bool. The rows of the other records are null.
        """

        def read_safely(values: Mapping[str, Any]) -> Result:
            try:
                return read(Cells(values, self._mark))
            except Rejected as problem:
                return problem_columns(problem)

        schema = pa.schema({**types, **PROBLEM_TYPES})
        result_of_record = np.full(self.count, -1)
        results = self._results(read_safely, np.flatnonzero(is_wanted), result_of_record)
        batches = [pa.RecordBatch.from_pylist(batch, schema) for batch in batched(results, ROWS_AT_ONCE)]
        return take_or_null(pa.Table.from_batches(batches, schema), result_of_record)

    def clean_texts(self, role: str) -> Column:
        """Returns [count]: the role's cells that are known to be text in need of no cleaning, and null for the rest."""
        return pa.nulls(self.count, pa.string())

    @abstractmethod
    def _results(self, read: _SafeReader, rows: np.ndarray, result_of_record: np.ndarray) -> Iterable[Result]:
        """Yields the results of `read` for the records at the positions `rows`. Several may share one.

        By the time that it is exhausted, `result_of_record` [count] has the position of each one's result.
        """


class RowRecords(Records):
    """Records that are Python mappings. Each is read by itself."""

    def __init__(self, records: Sequence[Mapping[str, Any]], mark: str | None) -> None:
        super().__init__(len(records), mark)
        self._records = records

    def _results(self, read: _SafeReader, rows: np.ndarray, result_of_record: np.ndarray) -> Iterable[Result]:
        result_of_record[rows] = np.arange(len(rows))
        return (read(self._records[row]) for row in rows.tolist())


class ColumnRecords(Records):
    """Records that are Arrow columns by role. Those that agree in every role that a function reads are read once."""

    def __init__(self, columns: Mapping[str, Column], count: int, mark: str | None) -> None:
        super().__init__(count, mark)
        self._columns = columns

    def clean_texts(self, role: str) -> Column:
        """Returns [count]: the role's cells that are plain ASCII with no spaces around, and null for the rest."""
        column = self._columns.get(role)
        if column is None or column.type != pa.string():
            return super().clean_texts(role)
        is_short = pc.less_equal(pc.binary_length(column), MAX_CELL_CHARACTERS)
        return pc.if_else(pc.and_(is_short, pc.match_substring_regex(column, _CLEAN_TEXT)), column, None)

    def _results(self, read: _SafeReader, rows: np.ndarray, result_of_record: np.ndarray) -> Iterator[Result]:
        """Groups the records by the roles that `read` looks at, and reads one example of each group.

        Which roles those are shows only by calling it. So all records start as one group. If `read` looks at further
        roles of an example, its group is divided by those and tried again.
        """
        result_count = 0
        pending: list[tuple[np.ndarray, tuple[str, ...]]] = [(rows, ())] if len(rows) else []
        while pending:
            rows, grouping_roles = pending.pop()
            codes = (factorise_cells(self._columns[role].take(rows))[0] for role in grouping_roles)
            group = group_numbers(len(rows), codes)
            sizes = np.bincount(group)
            examples = np.empty(len(sizes), int)
            examples[group[::-1]] = rows[::-1]  # backwards, so that each group's first row is written last
            example_cells = (iter_values(self._columns[role].take(examples)) for role in grouping_roles)

            result_of_group = np.full(len(sizes), -1)
            groups_to_divide: dict[tuple[str, ...], list[int]] = {}  # by the roles that were looked at
            for number, (row, size, *cells) in enumerate(zip(examples, sizes, *example_cells, strict=True)):
                record = _WatchedRecord(self._columns, row, dict(zip(grouping_roles, cells, strict=True)))
                result = record.pass_to(read)
                if size == 1 or len(record.seen_cells) == len(grouping_roles):
                    result_of_group[number] = result_count
                    result_count += 1
                    yield result
                else:
                    groups_to_divide.setdefault(tuple(record.seen_cells), []).append(number)
            result_of_record[rows] = result_of_group[group]
            pending += [(rows[np.isin(group, numbers)], roles) for roles, numbers in groups_to_divide.items()]


class _WatchedRecord(Mapping[str, Any]):
    """One row of some columns, as a mapping by role. Each cell that is looked at is added to `seen_cells`."""

    def __init__(self, columns: Mapping[str, Column], row: int, seen_cells: dict[str, Any]) -> None:
        self._columns = columns
        self._row = row
        self.seen_cells = seen_cells

    def pass_to(self, read: _SafeReader) -> Result:
        """Returns `read(self)`. A plug-in may count on the methods of a real dict, and then gets one."""
        try:
            return read(self)
        except (TypeError, AttributeError):
            return read(dict(self))

    def __getitem__(self, role: str) -> Any:
        if role not in self.seen_cells:
            self.seen_cells[role] = self._columns[role][self._row].as_py()
        return self.seen_cells[role]

    def __contains__(self, role: object) -> bool:
        return role in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
