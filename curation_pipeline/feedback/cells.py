"""Reads the cells of one feedback record as text, numbers and lists, the way people type them."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.texts import as_text, is_empty

MAX_GROUP_SIZE = 1000  # items in a cell that is a list
MAX_CELL_CHARACTERS = 1_000_000
PAIR_SUFFIXES = (("_a", "_b"), ("_0", "_1"), ("_1", "_2"), ("1", "2"))  # of two columns, one for each image of a pair
_MAX_WEIGHT = 1e30  # sums of larger ones overflow in 32 bits

_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand, or a little over one
_DECIMAL_NUMBER = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")  # captures the decimal mark
_NUMBER_WITH_BOTH_MARKS = re.compile(r"[+-]?\d{1,3}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")  # captures the , of 1,234.5
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[\s'](?=\d{3}(?!\d))")  # as in 1 234 and 1'234
_TO_ASCII_MARKS = str.maketrans(
    "\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH COMMA}", "--.,"
)


class Unlabelled(Rejected):
    """Raised for a record that is in order but holds no judgement. It is listed as `unlabelled`, and is no fault."""


def normalise_name(name: object) -> str:
    """Returns the form in which names of columns are compared: " Is Good" and "is_good" both give "is_good"."""
    text = unicodedata.normalize("NFC", str(name)).strip().strip("\N{ZERO WIDTH NO-BREAK SPACE}")  # a byte order mark
    return re.sub(r"[\s_]+", "_", text.casefold())


def values_by_image(record: Mapping[str, Any], column: str) -> list[str | None] | None:
    """Returns what a record says about its images in a column, as texts. An empty cell gives None in the list.

    The column may hold one value, or a list. It may also be two columns, such as `generator_a` and `generator_b` for
    "generator". Returns None if the record has none of these.
    """
    if column in record:
        cell = record[column]
        cells = cell if isinstance(cell, list) else [cell]
    else:
        column_pairs = ((column + first, column + second) for first, second in PAIR_SUFFIXES)
        present_pair = next((pair for pair in column_pairs if set(pair) <= set(record)), None)
        if present_pair is None:
            return None
        cells = [record[name] for name in present_pair]
    return [None if is_empty(cell) else as_text(cell) for cell in cells]


def detect_decimal_mark(values: Iterable[Any], delimiter: str | None) -> str | None:
    """Returns the decimal mark of a file, "." or ",", as the unambiguous numbers among its cells show it.

    Returns ";" if no number shows it but the file's delimiter is a semicolon, which speaks for a decimal comma.
    Returns None if nothing shows it, or the numbers disagree.
    """
    marks = set()
    for text in (value.strip() for value in values if isinstance(value, str)):
        decimal = _DECIMAL_NUMBER.fullmatch(text)
        if decimal and not _AMBIGUOUS_NUMBER.fullmatch(text):
            marks.add(decimal[1])
    if len(marks) == 1:
        return marks.pop()
    return ";" if delimiter == ";" and not marks else None


@dataclass(frozen=True)
class Cells:
    """One record's cells by role: what a column means, such as "rating". An unreadable cell raises Rejected.

    Attributes:
        values: The cells as the file gave them, by role.
        mark: The file's decimal mark: ".", ",", ";" where only its delimiter suggests a comma, or None if unknown.
    """

    values: Mapping[str, Any]
    mark: str | None = None

    def has(self, role: str) -> bool:
        """Whether the record has this role, and its cell is not blank or NaN."""
        return not is_empty(self.values.get(role))

    def has_number(self, role: str) -> bool:
        """Like `has`, but true for a NaN too: a failed calculation is to be rejected, not taken for a blank cell."""
        return self.has(role) or isinstance(self.values.get(role), float)

    def raw(self, role: str) -> Any:
        """Returns the cell as the file gave it. Rejects one that is blank or enormous."""
        if not self.has(role):
            raise Rejected(f"'{role}' is empty")
        value = self.values[role]
        if isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS:
            raise Rejected(f"'{role}' has {len(value):,} characters, over the limit of {MAX_CELL_CHARACTERS:,}")
        return value

    def text(self, role: str) -> str:
        """Returns the cell as text, without the spaces around it. Rejects a blank one."""
        return as_text(self.raw(role))

    def optional_text(self, role: str) -> str | None:
        """Like `text`, but a blank cell gives None."""
        return self.text(role) if self.has(role) else None

    def number(self, role: str) -> float:
        """Returns the cell as a finite number. It may be written with a decimal comma."""
        value = self.values.get(role)
        if not isinstance(value, float):  # `raw` would call a NaN empty, and it is to be called no number
            value = self.raw(role)
        return self._to_number(role, value)

    def weight(self) -> float:
        """Returns the role `weight`, or 1 if it is blank. Rejects one that is negative or enormous."""
        weight = self.number("weight") if self.has_number("weight") else 1.0
        if weight < 0:
            raise Rejected("'weight' is negative")
        if weight > _MAX_WEIGHT:
            raise Rejected(f"'weight' is {weight:g}, over the limit of {_MAX_WEIGHT:g}")
        return weight

    def numbers(self, role: str) -> list[float]:
        """Returns the cell as a list of finite numbers."""
        return [self._to_number(role, item) for item in self.items(role)]

    def items(self, role: str) -> list[Any]:
        """Returns the cell as a list. It may be one, or be text that writes one as JSON or Python does."""
        value = self.raw(role)
        if isinstance(value, str):
            value = _parse_list(value.strip())
        if not isinstance(value, list | tuple):
            raise Rejected(f"'{role}' is not a list. Write it as JSON, in square brackets")
        if len(value) > MAX_GROUP_SIZE:
            raise Rejected(f"'{role}' has {len(value):,} items, over the limit of {MAX_GROUP_SIZE:,}")
        return list(value)

    def _to_number(self, role: str, value: Any) -> float:
        """Returns the value as a finite number. `role` is for the message."""
        try:
            number = float(self._in_python_notation(role, value) if isinstance(value, str) else value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise Rejected(f"'{role}' is not a number: {str(value)[:60]!r}")
        return number

    def _in_python_notation(self, role: str, text: str) -> str:
        """Rewrites a typed number such as "1.234,5" for `float`. Rejects one whose only mark may group thousands."""
        text = _THOUSANDS_SPACE.sub("", text.strip().translate(_TO_ASCII_MARKS))
        if "_" in text:  # `float` would read the name "1_2" as twelve
            raise ValueError(text)
        if with_both_marks := _NUMBER_WITH_BOTH_MARKS.fullmatch(text):
            text = text.replace(with_both_marks[1], "")
        elif _AMBIGUOUS_NUMBER.fullmatch(text) and self._may_group_thousands("." if "." in text else ","):
            raise Rejected(f"'{role}' is {text!r}, which may be a decimal or thousands. Write it without grouping")
        return text.replace(",", ".")

    def _may_group_thousands(self, mark: str) -> bool:
        """Whether `mark`, the only "." or "," in a number such as 1,234, may group thousands in this file.

        A point is decimal unless the file shows decimal commas. A comma is decimal only if the file shows decimal
        commas, or has semicolons between its cells.
        """
        if mark == ".":
            return self.mark == ","
        return self.mark in (".", None)


def _parse_list(text: str) -> Any:
    """Returns the value of a text in square brackets, or None if it is not such a text."""
    if text.startswith("["):
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's quotes
            try:
                return parse(text)
            except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                continue
    return None
