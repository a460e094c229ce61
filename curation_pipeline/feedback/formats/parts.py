"""Formats whose files hold the answers to several questions, each of which is read by itself as a *part*.

A *format* reads one sort of feedback file. A Label Studio export, for example, may rate each image for quality and for
fit to its prompt. Each question becomes an *aspect*, a thing that is judged and gets a score of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.readers.base import Table


class Part(NamedTuple):
    """The answers to one question of a file.

    Attributes:
        format: The format that reads them. Its settings have the part's aspect.
        table: Their rows.
        records: For each row, the position of its record in the file. None if the rows are the file's own.
        question: What the file calls the question.
    """

    format: Format
    table: Table
    records: Sequence[int] | None = None
    question: str = ""


class FormatInParts(Format):
    """A format that divides each file into parts, after `read` and before `prepare`."""

    def parts(self, table: Table, *, is_listed_once: bool) -> tuple[list[Part], list[str]]:
        """Returns the parts of a table that `read` gave, and notes for the user on how it was divided.

        `is_listed_once` is False if the project file lists this file several times, each for one of its questions.
        """
        raise NotImplementedError
