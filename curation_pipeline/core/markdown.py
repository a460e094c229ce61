"""Values, tables and sentences as Markdown, written so that a user's text never becomes a link, an image or a tag."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

_DEFAULT_ROWS_SHOWN = 8
_MAX_CELL_LENGTH = 140
# Markdown's own punctuation, and what makes viewers turn a text into a link, an emoji or a formula.
_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>&!#|~:@$]|(?<=www)\.")
_SHA256 = re.compile(r"\b(?P<start>[0-9a-f]{10})[0-9a-f]{54}\b")


def markdown_text(value: Any, *, whole: bool = False) -> str:
    """Returns a value as Markdown for one line or one cell of a table.

    A float gets four significant digits. Text goes into a code span, where nothing is markup, with any SHA-256
    shortened to ten digits. Long text is cut, unless it is wanted `whole`. None gives an empty string.
    """
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:z.4g}"
    if isinstance(value, int):
        return str(value)
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    text = _on_one_line(_SHA256.sub(r"\g<start>", text))
    if not text:
        return ""
    if not whole and len(text) > _MAX_CELL_LENGTH:
        text = text[:_MAX_CELL_LENGTH] + "…"
    # A backtick would end the span, and a bar the cell.
    text = text.replace("`", "'").replace("|", "\N{BROKEN BAR}")
    return f"`{text}`"


def markdown_table(table: pa.Table | None, rows: int = _DEFAULT_ROWS_SHOWN) -> str:
    """Returns the first `rows` rows of an Arrow table as a Markdown table, or "No rows." if it has none."""
    if table is None or not len(table):
        return "No rows."
    return markdown_rows(table.slice(0, rows).to_pylist())


def markdown_rows(rows: Sequence[Mapping[str, Any]], *, whole: bool = False) -> str:
    """Returns one or more rows as a Markdown table, without the columns that are None in all of them.

    Long text is cut, unless it is wanted `whole`.
    """
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    lines = [columns, ["---"] * len(columns)]
    for row in rows:
        lines.append([markdown_text(row[name], whole=whole) for name in columns])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def markdown_sentences(sentences: Iterable[str]) -> str:
    """Returns the sentences as a bulleted list.

    Every special character is escaped, since sentences quote the names of users' files, aspects and raters.
    """
    escaped = (_SPECIAL_CHARACTER.sub(r"\\\g<0>", _on_one_line(sentence)) for sentence in sentences)
    return "\n".join(f"- {sentence}" for sentence in escaped)


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
