"""Records by role, and asking a kind's row-wise methods about all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.parallel import batched
from curation_pipeline.feedback.arrays import ROWS_AT_ONCE, Column, group_numbers, iter_values, take_or_null
from curation_pipeline.feedback.cells import MAX_CELL_CHARACTERS, Cells, Unlabelled
from curation_pipeline.feedback.readers.column_rows import factorise_cells

Question = Callable[[Cells], Mapping[str, Any]]
PROBLEM_TYPES = {"problem": pa.string(), "unlabelled": pa.bool_()}
_NEEDS_NO_CLEANING = r"^[!-~]([ -~]*[!-~])?$"


def problem_of(problem: Rejected) -> dict[str, Any]:
    return {"problem": str(problem), "unlabelled": isinstance(problem, Unlabelled)}


class Roles(ABC):
    """The values of many records by role."""

    def __init__(self, count: int, mark: str | None) -> None:
        self.count, self._mark = count, mark

    def ask(self, question: Question, types: Mapping[str, pa.DataType], wanted: np.ndarray) -> pa.Table:
        """Returns a row for each record with the question's answer, which is null where `wanted` is false.

        Where the question raises Rejected, the row has `problem` and `unlabelled` instead.
        """

        def answer(values: Mapping[str, Any]) -> Mapping[str, Any]:
            try:
                return question(Cells(values, self._mark))
            except Rejected as problem:
                return problem_of(problem)

        schema, positions = pa.schema({**types, **PROBLEM_TYPES}), np.full(self.count, -1)
        answers = self._answers(answer, np.flatnonzero(wanted), positions)
        batches = [pa.RecordBatch.from_pylist(batch, schema) for batch in batched(answers, ROWS_AT_ONCE)]
        return take_or_null(pa.Table.from_batches(batches, schema), positions)

    def clean_texts(self, role: str) -> Column:
        """Returns the role's cells that `as_text` would leave as they are. Any others are null, to be asked about."""
        return pa.nulls(self.count, pa.string())

    @abstractmethod
    def _answers(
        self, answer: Callable[[Mapping[str, Any]], Mapping[str, Any]], rows: np.ndarray, positions: np.ndarray
    ) -> Iterable[Mapping[str, Any]]:
        """Yields answers, and writes into `positions` which of them holds for each of the `rows`."""


class RolesByRow(Roles):
    """Records that are Python mappings. Each is asked by itself."""

    def __init__(self, records: Sequence[Mapping[str, Any]], mark: str | None) -> None:
        super().__init__(len(records), mark)
        self._records = records

    def _answers(
        self, answer: Callable[[Mapping[str, Any]], Mapping[str, Any]], rows: np.ndarray, positions: np.ndarray
    ) -> Iterable[Mapping[str, Any]]:
        positions[rows] = np.arange(len(rows))
        return (answer(self._records[row]) for row in rows.tolist())


class RolesByColumn(Roles):
    """Records that are Arrow columns. Those that agree in every role that a question reads are asked only once."""

    def __init__(self, columns: Mapping[str, Column], count: int, mark: str | None) -> None:
        super().__init__(count, mark)
        self._columns = columns

    def clean_texts(self, role: str) -> Column:
        column = self._columns.get(role)
        if column is None or column.type != pa.string():
            return super().clean_texts(role)
        is_short = pc.less_equal(pc.binary_length(column), MAX_CELL_CHARACTERS)
        return pc.if_else(pc.and_(is_short, pc.match_substring_regex(column, _NEEDS_NO_CLEANING)), column, None)

    def _answers(
        self, answer: Callable[[Mapping[str, Any]], Mapping[str, Any]], rows: np.ndarray, positions: np.ndarray
    ) -> Iterator[Mapping[str, Any]]:
        given = 0
        pending: list[tuple[np.ndarray, tuple[str, ...]]] = [(rows, ())] if len(rows) else []
        while pending:
            rows, compared = pending.pop()
            group = group_numbers(len(rows), (factorise_cells(self._columns[role].take(rows))[0] for role in compared))
            sizes = np.bincount(group)
            examples, found = np.empty(len(sizes), int), np.full(len(sizes), -1)
            examples[group[::-1]] = rows[::-1]
            read_more: dict[tuple[str, ...], list[int]] = {}
            known = (iter_values(self._columns[role].take(examples)) for role in compared)
            for number, (row, size, *cells) in enumerate(zip(examples, sizes, *known, strict=True)):
                record = _WatchedRecord(self._columns, row, dict(zip(compared, cells, strict=True)))
                result = record.put(answer)
                if size == 1 or len(record.read) == len(compared):
                    found[number], given = given, given + 1
                    yield result
                else:
                    # The group may differ in the further roles that were read, so it is divided by them.
                    read_more.setdefault(tuple(record.read), []).append(number)
            positions[rows] = found[group]
            pending += [(rows[np.isin(group, numbers)], roles) for roles, numbers in read_more.items()]


class _WatchedRecord(Mapping[str, Any]):
    """One record, which notes the roles that are read from it."""

    def __init__(self, columns: Mapping[str, Column], row: int, read: dict[str, Any]) -> None:
        self._columns, self._row, self.read = columns, row, read

    def put(self, answer: Callable[[Mapping[str, Any]], Mapping[str, Any]]) -> Mapping[str, Any]:
        try:
            return answer(self)
        except (TypeError, AttributeError):
            return answer(dict(self))  # a plug-in may count on the methods of a real dict

    def __getitem__(self, role: str) -> Any:
        if role not in self.read:
            self.read[role] = self._columns[role][self._row].as_py()
        return self.read[role]

    def __contains__(self, role: object) -> bool:
        return role in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
