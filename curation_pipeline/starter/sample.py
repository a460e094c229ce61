"""What a table's columns hold, judged by a sample of its rows."""

import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.parsing.rater_columns import is_missing_number
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.starter.vocabulary import ROLES, names_role

_ROWS = 300


class Sample:
    def __init__(self, table: Table) -> None:
        count = len(table.rows)
        rows = [table.rows[at] for at in sorted(random.Random(0).sample(range(count), min(count, _ROWS)))]
        self.cells = {column: [row.values.get(column) for row in rows] for column in table.columns}
        self.size, self.has_header = len(rows), table.image_columns is None

    def filled(self, column: str | None) -> list[Any]:
        return [cell for cell in self.cells.get(column or "", ()) if not is_empty(cell)]

    def distinct(self, column: str | None) -> set[str]:
        return set(map(as_text, self.filled(column)))

    def named(self, role: str) -> str | None:
        """The column that has the most usual of the role's names."""
        return next((column for name in ROLES[role] for column in self.cells if names_role(column, name, role)), None)

    def mostly(self, test: Callable[[Any], object]) -> list[str]:
        """The columns most of whose cells pass. A test may raise Rejected."""
        return [c for c in self.cells if 2 * sum(_passes(test, cell) for cell in self.filled(c)) > self.size]

    def wholly(self, test: Callable[[Any], object]) -> list[str]:
        """The columns that are not empty, and all of whose filled cells pass."""
        return [c for c in self.cells if (cells := self.filled(c)) and all(_passes(test, cell) for cell in cells)]

    @cached_property
    def numbers(self) -> dict[str, list[float | None]]:
        """The columns that hold numbers where they hold anything, with None for their other cells."""
        read = {column: list(map(_number, cells)) for column, cells in self.cells.items()}
        given = {column: sum(not is_missing_number(cell) for cell in cells) for column, cells in self.cells.items()}
        return {column: own for column, own in read.items() if 2 * len(known(own)) > given[column]}


def known(numbers: Sequence[float | None]) -> list[float]:
    return [number for number in numbers if number is not None]


def _number(cell: Any) -> float | None:
    try:
        return None if isinstance(cell, bool) else Cells({"": cell}, ";").number("")
    except Rejected:
        return None


def _passes(test: Callable[[Any], object], cell: Any) -> bool:
    try:
        return bool(test(cell))
    except Rejected:
        return False
