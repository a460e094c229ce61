"""Tables as Markdown, in which users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

_ROWS, _CHARACTERS = 8, 140
_MARKS = re.compile(r"[\\`*_\[\]<>&!#|~:@$]|(?<=www)\.")
_HASH = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{54}\b")


def markdown_text(value: Any, *, whole: bool = False) -> str:
    """As a code span, in which nothing is a link, an image or a tag. Long text is cut, unless it is wanted `whole`."""
    if value is None or value == "":
        return ""
    if isinstance(value, int | float):
        return f"{value:z.4g}" if isinstance(value, float) else str(value)
    text = " ".join(_HASH.sub(r"\1", ", ".join(map(str, value)) if isinstance(value, list) else str(value)).split())
    text = text if whole or len(text) <= _CHARACTERS else text[:_CHARACTERS] + "…"
    return "`" + text.replace("`", "'").replace("|", "\N{BROKEN BAR}") + "`" if text else ""


def markdown_table(table: pa.Table | None, rows: int = _ROWS) -> str:
    if table is None or not len(table):
        return "No rows."
    return markdown_rows(table.slice(0, rows).to_pylist())


def markdown_rows(rows: Sequence[Mapping[str, Any]], *, whole: bool = False) -> str:
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    lines = [
        columns,
        ["---"] * len(columns),
        *([markdown_text(row[name], whole=whole) for name in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_sentences(sentences: Iterable[str]) -> str:
    """A list. Every mark is escaped, since sentences quote the names of users' files, aspects and raters."""
    return "\n".join("- " + _MARKS.sub(r"\\\g<0>", " ".join(sentence.split())) for sentence in sentences)
