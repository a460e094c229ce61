"""The setting `where`, which keeps only those records of a feedback file that have given values in given columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError, did_you_mean
from curation_pipeline.feedback.arrays import is_null, iter_values
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.readers.column_rows import ColumnRows, factorise_cells
from curation_pipeline.feedback.texts import as_text, is_empty

_MAX_VALUES_SHOWN = 12
_MAX_EXACT_FLOAT = 2**53  # beyond it, a float would merge long ids
# YAML turns an unquoted yes or on into True, and files spell it in all these ways.
_BOOLEAN_WORDS = {**dict.fromkeys(("true", "yes", "on"), "1.0"), **dict.fromkeys(("false", "no", "off"), "0.0")}


def matching_rows(table: Table, where: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Returns the positions of the rows that hold one of the wanted values in every column of `where`.

    A row that could not be read stays, to be listed as rejected. Raises InputError for a column that is not there.
    """
    rows = table.rows
    is_match = np.ones(len(rows), bool)
    if not (where and rows):
        return np.flatnonzero(is_match)
    for column, wanted_values in where.items():
        wanted = set(map(_comparable, wanted_values))
        codes, values = _column_values(table, column)
        is_match &= np.array([_comparable(value) in wanted for value in values])[codes]
    if isinstance(rows, ColumnRows):
        has_problem = ~is_null(rows.problems)
    else:
        has_problem = np.array([bool(row.problem) for row in rows])
    return np.flatnonzero(is_match | has_problem)


def no_match_error(entry: FeedbackSettings, table: Table) -> InputError:
    """Returns the error for a `where` that matches nothing. It shows the values that `table` holds instead."""
    contents = []
    for column in entry.where:
        _, values = _column_values(table, column)
        examples = sorted(set(map(as_text, values)))[:_MAX_VALUES_SHOWN]
        contents.append(f"'{column}' holds {', '.join(examples)}")
    return InputError(f"No record of {entry.source} matches its 'where'. In {table.name}, {'; '.join(contents)}.")


def _column_values(table: Table, column: str) -> tuple[np.ndarray, Iterable[Any]]:
    """Returns codes [rows] and values, such that each row's cell in this column is the value at its code."""
    if isinstance(table.rows, ColumnRows):
        codes, values = factorise_cells(table.rows.cells[_as_spelled_in_file(column, table.rows.names, table.name)])
        return codes, iter_values(values)
    records = [_cells_to_filter(row) for row in table.rows]
    name = _as_spelled_in_file(column, {name for record in records for name in record}, table.name)
    return np.arange(len(records)), [record.get(name) for record in records]


def _cells_to_filter(row: TableRow) -> dict[str, Any]:
    """Returns the cells that `where` looks at: the row's, or for a row made from an image those under `record`."""
    image_record = row.values.get("record")
    return image_record if isinstance(image_record, dict) else row.values


def _as_spelled_in_file(column: str, file_columns: Collection[str], file: str) -> str:
    """Returns the file's own spelling of a column's name. Raises InputError if it has no such column."""
    spellings = {normalise_name(name): name for name in file_columns}
    if normalise_name(column) not in spellings:
        raise InputError(f"{file} has no column '{column}' for 'where'. {did_you_mean(column, spellings.values())}")
    return column if column in file_columns else spellings[normalise_name(column)]


def _comparable(value: Any) -> str:
    """Returns the form in which values are compared. Letter case plays no part, and 1, 1.0, 1,0 and yes are one."""
    text = "" if is_empty(value) else as_text(value).casefold()
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return _BOOLEAN_WORDS.get(text, text)
    return str(number) if abs(number) < _MAX_EXACT_FLOAT else text
