"""AVA.txt: an index, an image id, ten vote counts, two tags and a challenge, with no header."""

from collections.abc import Mapping
from typing import Any

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.readers.base import Table, TableRow, numbered_lines
from curation_pipeline.feedback.readers.encoding import text_and_notes
from curation_pipeline.feedback.readers.tables import read_bytes

_COLUMNS = ("index", "image", "votes", "tag_1", "tag_2", "challenge")
_FIELDS = 15


class Ava(Format):
    layouts = (Layout("rating", {"image": ["image"], "votes": ["votes"]}),)

    def read(self, location: str, name: str) -> Table:
        rows, (text, notes) = [], text_and_notes(read_bytes(location, name), name, self.settings.encoding)
        for number, line in numbered_lines(text):
            if len(fields := line.split()) == _FIELDS:
                values = [fields[0], f"{fields[1]}.jpg", fields[2:12], *fields[12:]]
                rows.append(TableRow(dict(zip(_COLUMNS, values, strict=True)), f"line {number}"))
            else:
                rows.append(TableRow({}, f"line {number}", f"it has {len(fields)} fields, not {_FIELDS}"))
        return Table(name, _COLUMNS, rows, notes=notes)

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        votes = cells.numbers("votes")
        if min(votes) < 0:
            raise Rejected("a vote count is negative")
        if not sum(votes):
            raise Unlabelled("it has no votes")
        return {**cells.values, "rating": sum(score * count for score, count in enumerate(votes, 1)) / sum(votes)}
