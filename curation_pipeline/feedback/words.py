"""The words that help a head to learn from a few answers: the user's own, and those for some common qualities.

An encoder with a text tower tells how much nearer an image is to one text than to another. A *head* is the small model
that predicts an *aspect*, such as quality, from the encoder's vectors.
"""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.core.config.answers import ANSWERS_FORMAT
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.records import read_irreplaceable_record
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.app_answers import is_from_app

SETTINGS_FILE = "settings.json"  # in the folder of answers: each aspect's words and classes
WORDS_TABLE = "words"  # beside an asset's own table: the user's words as that run read them
_WORDS_SCHEMA = pa.schema({"aspect": pa.string(), "like": pa.string(), "dislike": pa.string()})


class Words(NamedTuple):
    """A text for what is liked, and one for what is disliked. Either may be empty."""

    like: str = ""
    dislike: str = ""

    @property
    def texts(self) -> list[str]:
        """Those of the two that are not empty."""
        return [text for text in self if text]


# Most tastes follow some of these, and a few answers show which.
QUALITIES = (
    Words("a sharp photo", "a blurry photo"),
    Words("a good photo", "a bad photo"),
    Words("a beautiful image", "an ugly image"),
    Words("a high quality image", "a low quality image"),
    Words("a well lit photo", "a dark photo"),
)


def read_words(config: ProjectConfig) -> dict[str, Words]:
    """Returns what the user has typed in the app, for each aspect that has both words and answers."""
    answered_aspects = {entry.aspect for entry in config.feedback if is_from_app(entry)}
    if not answered_aspects:
        return {}
    file = config.resolve(config.answers) / SETTINGS_FILE
    settings = read_irreplaceable_record(file, ANSWERS_FORMAT, [], "Correct it, or move it away.") or {}
    words_by_aspect = {}
    for aspect, typed in sorted(settings.get("aspects", {}).items()):
        words = Words(typed.get("like", ""), typed.get("dislike", ""))
        if words.texts and aspect in answered_aspects:
            words_by_aspect[aspect] = words
    return words_by_aspect


def words_table(words_by_aspect: Mapping[str, Words]) -> pa.Table:
    """Returns the form in which an asset stores the words, under the name `WORDS_TABLE`."""
    rows = [{"aspect": aspect, **words._asdict()} for aspect, words in words_by_aspect.items()]
    return pa.Table.from_pylist(rows, _WORDS_SCHEMA)


def stored_words(output: Output) -> dict[str, Words]:
    """Returns the words that are stored with an asset's output, by aspect."""
    rows = output.table_or_empty(WORDS_TABLE, _WORDS_SCHEMA).to_pylist()
    return {row["aspect"]: Words(row["like"], row["dislike"]) for row in rows}
