"""Wording that the parts of a verdict, the model's grade in plain words, share.

A `figure` is a row of the table `evaluation`: a metric's `value`, its interval from `low` to `high`, and its count `n`.
"""

import re

from curation_pipeline.evaluation.headlines import Row
from curation_pipeline.evaluation.sentences import counted

GUESSING_GIVES_50 = "Guessing gives 50."

_FILE_OF_THE_APP = re.compile(r"curation_answers/[^/]+\.(\w+)\.jsonl")
_WAYS_IN_WORDS = {
    "stars": "your star ratings",
    "likes": "your likes",
    "pairs": "your A-or-B answers",
    "choices": "your best-of-several answers",
    "classes": "your classes",
}


def source_in_words(source: str) -> str:
    """Returns a label file's name as it is, and for a file of the app's answers words such as "your star ratings"."""
    match = _FILE_OF_THE_APP.fullmatch(source)
    return _WAYS_IN_WORDS.get(match[1], source) if match else source


def per_hundred(share: float) -> int:
    """Returns a share between 0 and 1 as a whole number out of 100."""
    return round(100 * share)


def how_often(figure: Row) -> str:
    """Returns a share and its interval in words, as in "about 74 times in 100 (likely 70 to 78)"."""
    text = f"about {per_hundred(figure['value'])} times in 100"
    if figure["low"] is not None:
        text += f" (likely {per_hundred(figure['low'])} to {per_hundred(figure['high'])})"
    return text


def over_pairs(figure: Row) -> str:
    """Returns how many pairs of images a figure rests on, as in "over 104 such pairs"."""
    return f"over {counted(figure['n'], 'such pair')}"
