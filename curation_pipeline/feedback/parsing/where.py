"""`where`: which of a file's records are feedback for this entry."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import InputError, did_you_mean
from curation_pipeline.feedback.arrays import is_null, iter_values
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.column_rows import ColumnRows, factorise_cells
from curation_pipeline.feedback.texts import as_text, is_empty

_VALUES_SHOWN = 12
# YAML turns an unquoted yes or on into True, and files spell it in all these ways.
_SWITCHES = {**dict.fromkeys(("true", "yes", "on"), "1.0"), **dict.fromkeys(("false", "no", "off"), "0.0")}


def matching_rows(table: Table, where: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Returns the positions of the rows that hold one of the wanted values in every column of `where`.

    A row that could not be read stays, to be listed as rejected.
    """
    rows, matches = table.rows, np.ones(len(table.rows), bool)
    if not (where and rows):
        return np.flatnonzero(matches)
    for column, values in where.items():
        (codes, cells), wanted = column_values(table, column), set(map(comparable, values))
        matches &= np.array([comparable(cell) in wanted for cell in cells])[codes]
    unread = ~is_null(rows.problems) if isinstance(rows, ColumnRows) else np.array([bool(row.problem) for row in rows])
    return np.flatnonzero(matches | unread)


def column_values(table: Table, column: str) -> tuple[np.ndarray, Iterable[Any]]:
    """Returns for each row a position among the column's values, and those values."""
    if isinstance(table.rows, ColumnRows):
        codes, values = factorise_cells(table.rows.cells[_spelled(column, table.rows.names, table.name)])
        return codes, iter_values(values)
    # Feedback that is made from the images keeps each image's own columns under `record`.
    records = [own if isinstance(own := row.values.get("record"), dict) else row.values for row in table.rows]
    name = _spelled(column, {name for record in records for name in record}, table.name)
    return np.arange(len(records)), [record.get(name) for record in records]


def nothing_matches(entry: FeedbackSettings, table: Table) -> InputError:
    held = (
        f"'{column}' holds {', '.join(sorted(set(map(as_text, column_values(table, column)[1])))[:_VALUES_SHOWN])}"
        for column in entry.where
    )
    return InputError(f"No record of {entry.source} matches its 'where'. In {table.name}, {'; '.join(held)}.")


def _spelled(column: str, present: Collection[str], file: str) -> str:
    """Returns the column's name as the file spells it."""
    names = {normalise_name(name): name for name in present}
    if normalise_name(column) not in names:
        raise InputError(f"{file} has no column '{column}' for 'where'. {did_you_mean(column, names.values())}")
    return column if column in present else names[normalise_name(column)]


def comparable(value: Any) -> str:
    """Letter case plays no part, and 1, 1.0 and 1,0 are one value."""
    text = "" if is_empty(value) else as_text(value).casefold()
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return _SWITCHES.get(text, text)
    return str(number) if abs(number) < 2**53 else text  # a float would merge long ids
