"""The AVA data set of photographs, each with a histogram of votes from 1 to 10."""

from collections.abc import Mapping
from typing import Any

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.readers.base import Table, TableRow, numbered_lines
from curation_pipeline.feedback.readers.encoding import text_and_notes
from curation_pipeline.feedback.readers.tables import read_bytes

_COLUMNS = ("index", "image", "votes", "tag_1", "tag_2", "challenge")
_FIELDS_PER_LINE = 15


class Ava(Format):
    """`AVA.txt`. Each line has an index, an image id, ten vote counts, two tags and a challenge. There is no header."""

    layouts = (Layout("rating", {"image": ["image"], "votes": ["votes"]}),)

    def read(self, location: str, name: str) -> Table:
        """Returns a record for each line, with its ten counts as the list `votes`."""
        text, notes = text_and_notes(read_bytes(location, name), name, self.settings.encoding)
        rows = [_row(line.split(), f"line {number}") for number, line in numbered_lines(text)]
        return Table(name, _COLUMNS, rows, notes=notes)

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Adds the mean vote as the rating."""
        counts = cells.numbers("votes")
        if min(counts) < 0:
            raise Rejected("a vote count is negative")
        if not sum(counts):
            raise Unlabelled("it has no votes")
        mean_vote = sum(vote * count for vote, count in enumerate(counts, 1)) / sum(counts)
        return {**cells.values, "rating": mean_vote}


def _row(fields: list[str], where: str) -> TableRow:
    """Returns a line's fields as a record, or a record with a problem if it has too many or too few."""
    if len(fields) != _FIELDS_PER_LINE:
        return TableRow({}, where, f"it has {len(fields)} fields, not {_FIELDS_PER_LINE}")
    index, image_id, *counts, tag_1, tag_2, challenge = fields
    cells = (index, f"{image_id}.jpg", counts, tag_1, tag_2, challenge)
    return TableRow(dict(zip(_COLUMNS, cells, strict=True)), where)
