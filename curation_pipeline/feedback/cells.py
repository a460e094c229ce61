"""A record's values by role, read the way people type them."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.texts import as_text, is_empty

MAX_GROUP_SIZE = 1000
MAX_CELL_CHARACTERS = 1_000_000
_MAX_WEIGHT = 1e30  # sums of larger ones overflow in 32 bits
PAIR_SUFFIXES = (("_a", "_b"), ("_0", "_1"), ("_1", "_2"), ("1", "2"))
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand, or a little over one
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_BOTH_MARKS = re.compile(r"[+-]?\d{1,3}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_TYPED_MARKS = str.maketrans(
    "\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH COMMA}", "--.,"
)
_SPACED = re.compile(r"(?<=\d)[\s'](?=\d{3}(?!\d))")


class Unlabelled(Rejected):
    """A record that is in order, but holds no judgement."""


def normalise_name(name: object) -> str:
    """Column names match in any letter case and with any spaces around them."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", str(name)).strip().strip("\ufeff").casefold())


def values_by_image(record: Mapping[str, Any], column: str) -> list[str | None] | None:
    """A column's one value, its list, or those of a pair such as `generator_a` and `generator_b`. None without it."""
    pairs = (
        [record[column + a], record[column + b]] for a, b in PAIR_SUFFIXES if {column + a, column + b} <= set(record)
    )
    if (value := record[column] if column in record else next(pairs, None)) is None and column not in record:
        return None
    return [None if is_empty(item) else as_text(item) for item in (value if isinstance(value, list) else [value])]


def detect_decimal_mark(values: Iterable[Any], delimiter: str | None) -> str | None:
    """A file's decimal mark as its unambiguous numbers show it, else as its delimiter suggests."""
    texts = (value.strip() for value in values if isinstance(value, str))
    marks = {match[1] for text in texts if (match := _DECIMAL.fullmatch(text)) and not _GROUPED.fullmatch(text)}
    if len(marks) == 1:
        return marks.pop()
    return ";" if delimiter == ";" and not marks else None


@dataclass(frozen=True)
class Cells:
    """`mark` is the file's decimal mark; ";" if only its semicolons speak for a comma; None if nothing does."""

    values: Mapping[str, Any]
    mark: str | None = None

    def has(self, role: str) -> bool:
        return not is_empty(self.values.get(role))

    def has_number(self, role: str) -> bool:
        """Unlike `has`, this counts a NaN. It is what a failed sum leaves, so no default may take its place."""
        return self.has(role) or isinstance(self.values.get(role), float)

    def raw(self, role: str) -> Any:
        if not self.has(role):
            raise Rejected(f"'{role}' is empty")
        value = self.values[role]
        if isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS:
            raise Rejected(f"'{role}' has {len(value):,} characters, over the limit of {MAX_CELL_CHARACTERS:,}")
        return value

    def text(self, role: str) -> str:
        return as_text(self.raw(role))

    def optional_text(self, role: str) -> str | None:
        return self.text(role) if self.has(role) else None

    def number(self, role: str) -> float:
        return self._number(role, value if isinstance(value := self.values.get(role), float) else self.raw(role))

    def weight(self) -> float:
        """1 where the cell is blank."""
        weight = self.number("weight") if self.has_number("weight") else 1.0
        if weight < 0:
            raise Rejected("'weight' is negative")
        if weight > _MAX_WEIGHT:
            raise Rejected(f"'weight' is {weight:g}, over the limit of {_MAX_WEIGHT:g}")
        return weight

    def numbers(self, role: str) -> list[float]:
        return [self._number(role, item) for item in self.items(role)]

    def items(self, role: str) -> list[Any]:
        value = self.raw(role)
        if isinstance(value, str):
            value = _parse_list(value.strip())
        if not isinstance(value, list | tuple):
            raise Rejected(f"'{role}' is not a list. Write it as JSON, in square brackets")
        if len(value) > MAX_GROUP_SIZE:
            raise Rejected(f"'{role}' has {len(value):,} items, over the limit of {MAX_GROUP_SIZE:,}")
        return list(value)

    def _number(self, role: str, value: Any) -> float:
        try:
            number = float(self._plain(role, value) if isinstance(value, str) else value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise Rejected(f"'{role}' is not a number: {str(value)[:60]!r}")
        return number

    def _plain(self, role: str, text: str) -> str:
        text = _SPACED.sub("", text.strip().translate(_TYPED_MARKS))
        if "_" in text:
            raise ValueError(text)
        if match := _BOTH_MARKS.fullmatch(text):
            text = text.replace(match[1], "")
        elif _GROUPED.fullmatch(text) and (self.mark == "," if "." in text else self.mark in (".", None)):
            raise Rejected(f"'{role}' is {text!r}, which may be a decimal or thousands. Write it without grouping")
        return text.replace(",", ".")


def _parse_list(text: str) -> Any:
    if text.startswith("["):
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's quotes
            try:
                return parse(text)
            except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                continue
    return None
