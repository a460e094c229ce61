"""Splitting a prompt into phrases, so that a text tower with a short context gets to read all of it.

Exported rewards carry this file, so it runs on Python 3.10 with NumPy alone.
"""

import re
import textwrap
from collections.abc import Sequence

import numpy as np

_PHRASE_BREAK = re.compile(
    r"(?<!\d),|,(?!\d)"  # a comma that is not inside a number
    r"|[;|\n\u060c\u0964\u3001\u3002\uff0c\uff1b]"  # other separators, also Arabic, Indic and East Asian ones
    r"|(?<=\w\w\w)[.!?](?=\s|$)"  # the end of a sentence, but not of a short abbreviation
)
_MAX_LATIN_CHARACTERS = 160  # in a phrase. In English they come to some 40 tokens
_MAX_OTHER_CHARACTERS = 48  # in scripts where most characters take a token each
_MAX_PHRASES = 8  # each costs a pass through the text tower, so a long list of tags is read several at a time


def split_into_phrases(prompt: str) -> list[str]:
    """Returns a prompt's phrases: its parts between commas, sentence ends and the like. There is at least one.

    More than eight parts are merged into eight. A phrase that is too long for a text tower is then cut into several.
    """
    parts = [part.strip() for part in _PHRASE_BREAK.split(prompt) if any(map(str.isalnum, part))]
    if len(parts) > _MAX_PHRASES:
        bounds = [len(parts) * number // _MAX_PHRASES for number in range(_MAX_PHRASES + 1)]
        parts = [", ".join(parts[bounds[number] : bounds[number + 1]]) for number in range(_MAX_PHRASES)]
    if not parts:
        parts = [prompt.strip()]
    phrases = []
    for part in parts:
        phrases += _cut_to_length(part)
    return phrases or [prompt]


def _cut_to_length(phrase: str) -> list[str]:
    """Cuts a phrase, between words where it can, into pieces that a text tower reads whole."""
    ascii_count = sum(map(str.isascii, phrase))
    is_mostly_latin = 2 * ascii_count >= len(phrase)
    return textwrap.wrap(phrase, _MAX_LATIN_CHARACTERS if is_mostly_latin else _MAX_OTHER_CHARACTERS)


def texts_and_weights(prompts: Sequence[str | None], *, by_phrase: bool) -> tuple[list[str], np.ndarray]:
    """Returns the texts to run through the text tower, and how to mix their vectors into those of the prompts.

    Args:
        prompts: One for each image. None or an empty one gets no weights, and so a vector of zeros.
        by_phrase: Whether the whole prompt counts half and its phrases share the other half. If not, it counts alone.

    Returns:
        The distinct texts, and float32 [prompts, texts]: the weight of each text's vector in each prompt's.
    """
    column_of_text: dict[str, int] = {}
    entries = []
    for row, prompt in enumerate(prompts):
        if not prompt:
            continue
        equal_shares = [[prompt], split_into_phrases(prompt)] if by_phrase else [[prompt]]
        for texts in equal_shares:
            weight = 1 / len(equal_shares) / len(texts)
            for text in texts:
                column = column_of_text.setdefault(text, len(column_of_text))
                entries.append((row, column, weight))

    weights = np.zeros((len(prompts), len(column_of_text)), np.float32)
    for row, column, weight in entries:
        weights[row, column] += weight
    return list(column_of_text), weights
