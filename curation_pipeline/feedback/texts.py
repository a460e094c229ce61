"""Cells and prompts as text, the same in feedback and at scoring time. Exported rewards carry this file."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from curation_pipeline.core.errors import InputError

Prompts = str | Sequence[str | None] | None


def is_empty(value: Any) -> bool:
    return (
        value is None or (isinstance(value, str) and not value.strip()) or (isinstance(value, float) and value != value)
    )


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # spreadsheets hold every number as a float
    text = unicodedata.normalize("NFC", str(value)).strip().replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else text.encode(errors="replace").decode()


def one_prompt_each(prompts: Prompts, count: int) -> list[str | None]:
    listed = [prompts] * count if prompts is None or isinstance(prompts, str) else list(prompts)
    if len(listed) != count:
        raise InputError(f"There are {count} images but {len(listed)} prompts. Give one for each, or one for all.")
    return [None if is_empty(prompt) else as_text(prompt) for prompt in listed]
