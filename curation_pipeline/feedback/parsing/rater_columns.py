"""`rater_columns`: a table with a column for each rater, as one with a record for each answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from curation_pipeline.core.errors import InputError, did_you_mean
from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.texts import as_text, is_empty

# What R, pandas, spreadsheets and people write where a rater gave no number.
_NO_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "."})


def is_missing_number(cell: Any) -> bool:
    """In a column of numbers."""
    return is_empty(cell) or as_text(cell).casefold() in _NO_NUMBER


def by_answer(table: Table, format: Format) -> Table:
    """An empty cell is no answer. A row without any stays as one record, to be listed."""
    if not format.settings.rater_columns or not table.columns:
        return table
    kind, taken = format.kinds[0], set(map(normalise_name, format.settings.columns.values()))
    raters = _matching(table, format.settings.rater_columns, taken)
    unanswered = is_missing_number if kind.answer_role in kind.number_roles else is_empty

    def answers(row: TableRow) -> Iterator[TableRow]:
        shared = {column: cell for column, cell in row.values.items() if column not in raters}
        given = [] if row.problem else [rater for rater in raters if not unanswered(row.values.get(rater))]
        if not given:
            yield TableRow(shared, row.where, row.problem or "every one of 'rater_columns' is empty")
        for rater in given:
            answer = {kind.answer_role: row.values[rater], "rater": rater}
            yield TableRow(shared | answer, f"{row.where}, column '{rater}'")

    columns = dict.fromkeys([*(column for column in table.columns if column not in raters), kind.answer_role, "rater"])
    return replace(table, columns=list(columns), rows=[answer for row in table.rows for answer in answers(row)])


def _matching(table: Table, patterns: Sequence[str], taken: set[str]) -> dict[str, None]:
    """In the file's order, so that the order of the patterns changes nothing."""
    free, found = (
        {column: normalise_name(column) for column in table.columns if normalise_name(column) not in taken},
        set(),
    )
    for written in patterns:
        pattern = normalise_name(written).replace("[", "[[]")
        if not (own := {column for column, name in free.items() if fnmatchcase(name, pattern)}):
            raise InputError(
                f"{table.name} has no column '{written}' for 'rater_columns'. {did_you_mean(written, free)}"
            )
        found |= own
    return dict.fromkeys(column for column in free if column in found)
