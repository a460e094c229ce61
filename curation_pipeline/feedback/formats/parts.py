"""Formats whose files hold the answers to several questions, each of which is read by itself."""

from collections.abc import Sequence
from typing import NamedTuple

from curation_pipeline.feedback.formats.base import Format
from curation_pipeline.feedback.readers.base import Table


class Part(NamedTuple):
    format: Format  # its settings have the part's aspect
    table: Table
    records: Sequence[int] | None = None  # for each row, its record's position in the file, if that is another
    question: str = ""


class FormatInParts(Format):
    def parts(self, table: Table, *, is_listed_once: bool) -> tuple[list[Part], list[str]]:
        """Returns the parts of a table that `read` gave, and notes for the user on how it was divided."""
        raise NotImplementedError
