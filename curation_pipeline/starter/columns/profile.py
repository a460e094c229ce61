"""What a table's columns hold, judged by a few hundred of its rows."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.parsing.rater_columns import is_missing_number
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.splits.names import split_from_cell
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.starter.columns.vocabulary import NAMES_OF_ROLE, goes_by
from curation_pipeline.starter.entries import Entry

FindImageNames = Callable[[Collection[str]], Collection[str]]
"""Takes texts from a table, and returns those that name exactly one of the project's images."""

_MAX_ROWS = 300


class TableProfile:
    """Rows drawn at random from a table, always the same ones, and the questions that can be asked of their columns.

    A *role* is what a column does in a feedback file: it names the image, the rater or the winner, for example.

    Attributes:
        cells: By column, the cell of each drawn row, in the table's order.
        columns: The names of the columns. Without a header they are "column_1", "column_2" and so on.
        row_count: How many rows were drawn.
        has_header: Whether the file names its columns.
    """

    def __init__(self, table: Table, find_image_names: FindImageNames | None) -> None:
        """Draws the rows. `find_image_names` is None for a table that holds its images, and so need not name them."""
        positions = random.Random(0).sample(range(len(table.rows)), min(len(table.rows), _MAX_ROWS))
        rows = [table.rows[position] for position in sorted(positions)]
        self.cells = {column: [row.values.get(column) for row in rows] for column in table.columns}
        self.columns = list(self.cells)
        self.row_count = len(rows)
        self.has_header = table.image_columns is None
        texts: set[str] = set()
        for column in self.columns:
            for cell in self.filled_cells(column):
                texts.update(_texts_in(cell))
        self._image_names = find_image_names(texts) if find_image_names else ()

    def filled_cells(self, column: str | None) -> list[Any]:
        """Returns a column's cells that are not blank. For None, there are none."""
        return [cell for cell in self.cells.get(column or "", ()) if not is_empty(cell)]

    def distinct_texts(self, column: str | None) -> set[str]:
        """Returns the different values in a column, as texts."""
        return set(map(as_text, self.filled_cells(column)))

    def column_for(self, role: str) -> str | None:
        """Returns the column whose name fits a role, as "caption" fits "prompt", or None. A more usual name wins."""
        for name in NAMES_OF_ROLE[role]:
            for column in self.columns:
                if goes_by(column, name, role):
                    return column
        return None

    def columns_where_most(self, test: Callable[[Any], object]) -> list[str]:
        """Returns the columns in which over half of the rows have a cell that passes. The test may raise Rejected."""
        return [
            column
            for column in self.columns
            if sum(_passes(test, cell) for cell in self.filled_cells(column)) > self.row_count / 2
        ]

    def columns_where_all(self, test: Callable[[Any], object]) -> list[str]:
        """Returns the columns that are not empty, and all of whose filled cells pass. The test may raise Rejected."""
        filled = {column: self.filled_cells(column) for column in self.columns}
        return [column for column, cells in filled.items() if cells and all(_passes(test, cell) for cell in cells)]

    def is_image(self, cell: Any) -> bool:
        """Returns whether a cell holds an image's bytes, or names one of the project's images."""
        if isinstance(cell, Blob):
            return True
        return isinstance(cell, str | int | float) and as_text(cell) in self._image_names

    @cached_property
    def numbers(self) -> dict[str, list[float | None]]:
        """The columns of numbers, each with its values, and None for a cell that has no number.

        A column is one of numbers if most of its cells are, apart from blanks and marks such as "NA".
        """
        numeric_columns = {}
        for column, cells in self.cells.items():
            numbers = [_as_number(cell) for cell in cells]
            given_count = sum(not is_missing_number(cell) for cell in cells)
            if len(without_gaps(numbers)) > given_count / 2:
                numeric_columns[column] = numbers
        return numeric_columns

    @cached_property
    def common_roles(self) -> dict[str, str]:
        """The columns of the prompt, the rater and the split, by role, if any. Every kind of feedback takes them."""
        split_columns = self.columns_where_all(lambda cell: split_from_cell(as_text(cell)))
        split = max(split_columns, key=lambda column: normalise_name(column) == "split", default=None)
        columns = {"prompt": self.column_for("prompt"), "rater": self.column_for("rater"), "split": split}
        return {role: column for role, column in columns.items() if column}

    def prompts(self) -> list[str]:
        """Returns the prompts of the drawn rows, if the table has any."""
        return [cell for cell in self.filled_cells(self.column_for("prompt")) if isinstance(cell, str)]

    def entry(self, kind: str, column_of_role: Mapping[str, str]) -> Entry:
        """Returns the project file's entry that reads this table as a kind of feedback, such as "rating".

        Its `columns` are those of `column_of_role` and `common_roles`, by role. They leave out any column that is named
        for its role, which a run finds by itself.
        """
        roles = {**column_of_role, **self.common_roles}
        renamed = {role: column for role, column in roles.items() if role != normalise_name(column)}
        return {"kind": kind, "columns": renamed} if renamed else {"kind": kind}


def without_gaps(numbers: Sequence[float | None]) -> list[float]:
    """Returns the numbers that are not None."""
    return [number for number in numbers if number is not None]


def is_list(cell: Any) -> bool:
    """Returns whether a cell is a real list, as in JSON or Parquet, and not a text that spells one."""
    return isinstance(cell, list)


def items_in(cell: Any) -> list[Any]:
    """Returns the items of a cell that is a list or spells one, as a run reads them. Raises Rejected otherwise."""
    return Cells({"cell": cell}).items("cell")


def _texts_in(cell: Any) -> list[str]:
    """Returns whatever in a cell could be an image's name: its own text, or that of each item if it is a list."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(Rejected):
            cell = items_in(cell)
    values = cell if is_list(cell) else [cell]
    return [as_text(value) for value in values if isinstance(value, str | int | float)]


def _as_number(cell: Any) -> float | None:
    """Returns a cell's number, or None if it has none. "1,234" counts, though its comma could mean two things."""
    if isinstance(cell, bool):
        return None
    try:
        return Cells({"cell": cell}, mark=";").number("cell")
    except Rejected:
        return None


def _passes(test: Callable[[Any], object], cell: Any) -> bool:
    """Returns whether the test is true of the cell. One that raises Rejected counts as false."""
    try:
        return bool(test(cell))
    except Rejected:
        return False
