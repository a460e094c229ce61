"""Reading a prompt phrase by phrase. Exported rewards carry this file."""

import re
import textwrap
from collections.abc import Sequence

import numpy as np

_BREAK = re.compile(r"(?<!\d),|,(?!\d)|[;|\n\u060c\u0964\u3001\u3002\uff0c\uff1b]|(?<=\w\w\w)[.!?](?=\s|$)")
_LONGEST = 160  # characters, which in English come to some 40 tokens
_LONGEST_IN_OTHER_SCRIPTS = 48  # where most characters take a token each
_MOST_PHRASES = 8  # each costs a pass through the text tower, so a long list of tags is read several at a time


def split_into_phrases(prompt: str) -> list[str]:
    parts = [part.strip() for part in _BREAK.split(prompt) if any(map(str.isalnum, part))]
    if len(parts) > _MOST_PHRASES:
        bounds = [len(parts) * number // _MOST_PHRASES for number in range(_MOST_PHRASES + 1)]
        parts = [", ".join(parts[bounds[number] : bounds[number + 1]]) for number in range(_MOST_PHRASES)]
    return [stretch for part in parts or [prompt.strip()] for stretch in _stretches(part)] or [prompt]


def _stretches(phrase: str) -> list[str]:
    is_latin = 2 * sum(map(str.isascii, phrase)) >= len(phrase)
    return textwrap.wrap(phrase, _LONGEST if is_latin else _LONGEST_IN_OTHER_SCRIPTS)


def texts_and_weights(prompts: Sequence[str | None], *, by_phrase: bool) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and float32 [prompts, texts]: the weight of each one's vector in a prompt's.

    By phrase, the whole prompt counts half, and its phrases share the other half. No prompt has no weights.
    """
    places, entries = dict[str, int](), list[tuple[int, int, float]]()
    for row, prompt in enumerate(prompts):
        groups = [] if not prompt else [[prompt], split_into_phrases(prompt)] if by_phrase else [[prompt]]
        for group in groups:
            entries += [(row, places.setdefault(text, len(places)), 1 / len(groups) / len(group)) for text in group]
    weights = np.zeros((len(prompts), len(places)), np.float32)
    for row, place, weight in entries:
        weights[row, place] += weight
    return list(places), weights
