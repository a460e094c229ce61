"""Cells and prompts as text, the same in feedback and at scoring time. Exported rewards carry this file."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

from curation_pipeline.errors import InputError

Prompts = str | Sequence[str | None] | None  # one for all images, one for each, or none


def is_empty(value: Any) -> bool:
    """Whether a cell is blank: None, only spaces, or NaN, which is how pandas writes a gap."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any) -> str:
    """Returns a cell as text in one standard form: composed accents, Unix line ends, and no spaces around it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # spreadsheets hold every number as a float
    text = unicodedata.normalize("NFC", str(value)).strip().replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()  # JSON may hold half of a surrogate pair, which UTF-8 cannot


def one_prompt_each(prompts: Prompts, count: int) -> list[str | None]:
    """Returns a prompt for each of `count` images, in the form of `as_text`. A blank one becomes None."""
    listed = [prompts] * count if prompts is None or isinstance(prompts, str) else list(prompts)
    if len(listed) != count:
        raise InputError(f"There are {count} images but {len(listed)} prompts. Give one for each, or one for all.")
    return [None if is_empty(prompt) else as_text(prompt) for prompt in listed]
