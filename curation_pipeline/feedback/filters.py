"""`where`: which of a file's records are feedback for this entry."""

from collections.abc import Mapping, Sequence
from typing import Any

from curation_pipeline.errors import InputError, suggest
from curation_pipeline.feedback.cells import as_text, is_empty, normal_name
from curation_pipeline.feedback.tables import Table

# YAML turns an unquoted yes or on into True, and files spell it in all these ways.
_SWITCHES = {**dict.fromkeys(("true", "yes", "on"), "1.0"), **dict.fromkeys(("false", "no", "off"), "0.0")}


def matching_rows(table: Table, where: Mapping[str, Sequence[str]]) -> list[int]:
    """The positions of the rows that hold one of the wanted values in every column of `where`.

    A row that could not be read stays, to be listed as rejected.
    """
    kept = list(range(len(table.rows)))
    for column, values in where.items() if kept else ():
        cells, wanted = column_values(table, column), set(map(comparable, values))
        kept = [position for position in kept if table.rows[position].problem or comparable(cells[position]) in wanted]
    return kept


def column_values(table: Table, column: str) -> list[Any]:
    """Feedback that is made from the images keeps each image's own columns under `record`."""
    records = [own if isinstance(own := row.values.get("record"), dict) else row.values for row in table.rows]
    names = {normal_name(name): name for name in {name for record in records for name in record}}
    if normal_name(column) not in names:
        raise InputError(f"{table.name} has no column '{column}' for 'where'. {suggest(column, names.values())}")
    name = column if column in names.values() else names[normal_name(column)]
    return [record.get(name) for record in records]


def comparable(value: Any) -> str:
    """Letter case plays no part, and 1, 1.0 and 1,0 are one value."""
    text = "" if is_empty(value) else as_text(value).casefold()
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return _SWITCHES.get(text, text)
    return str(number) if abs(number) < 2**53 else text  # a float would merge long ids
