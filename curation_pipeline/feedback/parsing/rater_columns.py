"""The setting `rater_columns`: turns a table with a column for each rater into one with a record for each answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from curation_pipeline.errors import InputError, did_you_mean
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.texts import as_text, is_empty

# What R, pandas, spreadsheets and people write where a rater gave no number.
_MISSING_NUMBER_MARKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "."})


def is_missing_number(cell: Any) -> bool:
    """Whether a cell in a column of numbers is blank, or has a mark such as NA."""
    return is_empty(cell) or as_text(cell).casefold() in _MISSING_NUMBER_MARKS


def one_record_per_answer(table: Table, format: Format) -> Table:
    """Returns the table with a record for each filled cell of the raters' columns, whose `rater` is that column.

    A row without any answer stays as one record, to be listed as rejected. If the file's settings have no
    `rater_columns`, the table is returned as it is.
    """
    entry = format.settings
    if not entry.rater_columns or not table.columns:
        return table
    kind = format.kinds[0]
    raters = _find_rater_columns(table, entry.rater_columns, mapped=set(map(normalise_name, entry.columns.values())))
    is_unanswered = is_missing_number if kind.answer_role in kind.number_roles else is_empty

    def records_of(row: TableRow) -> Iterator[TableRow]:
        shared_cells = {column: cell for column, cell in row.values.items() if column not in raters}
        answering = [] if row.problem else [rater for rater in raters if not is_unanswered(row.values.get(rater))]
        if not answering:
            yield TableRow(shared_cells, row.where, row.problem or "every one of 'rater_columns' is empty")
        for rater in answering:
            answer = {kind.answer_role: row.values[rater], "rater": rater}
            yield TableRow(shared_cells | answer, f"{row.where}, column '{rater}'")

    shared_columns = [column for column in table.columns if column not in raters]
    columns = list(dict.fromkeys([*shared_columns, kind.answer_role, "rater"]))
    return replace(table, columns=columns, rows=[record for row in table.rows for record in records_of(row)])


def _find_rater_columns(table: Table, patterns: Sequence[str], mapped: set[str]) -> dict[str, None]:
    """Returns, as keys, the columns that match a pattern such as `rater_*` and are not `mapped` to another role.

    They are in the file's order, so that the order of the patterns changes nothing. Raises InputError for a pattern
    that matches no column.
    """
    free = {column: normalise_name(column) for column in table.columns if normalise_name(column) not in mapped}
    matched = set()
    for pattern in patterns:
        glob = normalise_name(pattern).replace("[", "[[]")  # a bracket is a plain character
        columns = {column for column, name in free.items() if fnmatchcase(name, glob)}
        if not columns:
            raise InputError(
                f"{table.name} has no column '{pattern}' for 'rater_columns'. {did_you_mean(pattern, free)}"
            )
        matched |= columns
    return dict.fromkeys(column for column in free if column in matched)
