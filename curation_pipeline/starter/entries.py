"""What `curation init` makes of a user's files: entries for the project file, and notes on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

Entry = dict[str, Any]
"""One item under `feedback` in a project file, such as `{"kind": "rating", "path": "ratings.csv"}`."""

UNLIMITED_WIDTH = 1 << 20  # for `yaml.safe_dump`, so that it breaks no line
_MAX_NAMES_QUOTED = 8


@dataclass
class FeedbackGuess:
    """The feedback that a table, or a set of folders, seems to hold.

    Attributes:
        entries: What to propose. They have no `path` yet.
        notes: Sentences for the user, on what was unsure and what was passed over.
    """

    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def extend(self, other: "FeedbackGuess") -> None:
        """Adds another guess's entries and notes after these."""
        self.entries += other.entries
        self.notes += other.notes


def quote_names(names: Sequence[str]) -> str:
    """Returns the first few names in quotes, for a sentence, as in: `'a', 'b' and 3 more`."""
    quoted = ", ".join(map(repr, names[:_MAX_NAMES_QUOTED]))
    if len(names) > _MAX_NAMES_QUOTED:
        return f"{quoted} and {len(names) - _MAX_NAMES_QUOTED:,} more"
    return quoted


def yaml_line(value: Any) -> str:
    """Returns an entry or a list as YAML in one line, as in: `{kind: rating, path: ratings.csv}`."""
    text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=UNLIMITED_WIDTH)
    return text.strip()
