"""What a user asks the final selection to be, such as "the best 30", and the file in which the app keeps that.

A rule says what the selection means, and names no score, so it holds however the model changes. The app saves the
latest one beside its answers, where the table `curated_images` finds it.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from curation_pipeline.core.config.mining import DEFAULT_MIN_PERCENTILE, CurateSettings
from curation_pipeline.core.store.records import read_irreplaceable_record, write_record
from curation_pipeline.errors import StoreError

SELECTION_FILE = "selection.json"
SELECTION_FORMAT = 1
_REMEDY = "It holds the selection that you last chose in the app. Choose one there again, or delete the file."


class SelectionRule(BaseModel):
    """Which pictures to select. Under every rule, the user's picks are in and the rejects are out.

    Attributes:
        keep: Which others are in: "all", the "best" `count`, those with at least so many "stars", or none ("picks").
            Until the user chooses it is "unset": the app then selects all, and `curated_images` ignores the rule.
        count: How many the best are, picks included.
        stars: The least that the user's own stars for a picture must average.
        stacks: Whether the versions of a picture, such as its copies or the frames of a burst, count as one.
        flawed: Whether blank and blurred pictures may be in.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    keep: Literal["unset", "all", "best", "picks", "stars"] = "unset"
    count: int = Field(30, ge=1, title="The number of pictures")
    stars: int = Field(4, ge=1, le=5, title="The number of stars")
    stacks: bool = True
    flawed: bool = False

    def in_words(self) -> str:
        """Returns what the rule selects, as part of a sentence, such as "the best 30"."""
        if self.keep == "best":
            return f"the best {self.count:,}"
        if self.keep == "stars":
            return f"the pictures that you gave {self.stars} or more stars"
        return "only your picks" if self.keep == "picks" else "all pictures"


class SavedSelection(BaseModel):
    """A rule with the `aspect` whose score it goes by: what is judged, such as quality."""

    model_config = ConfigDict(frozen=True)

    aspect: str
    rule: SelectionRule


def has_own_rules(settings: CurateSettings, aspect: str) -> bool:
    """Returns whether the project file has rules under `curate`, which come before a selection by this aspect.

    Naming that aspect is no such rule. Nor is the default, the better half, which a new project file spells out.
    """
    given = settings.model_dump(exclude_defaults=True)
    values_that_ask_nothing = {"aspect": aspect, "min_percentile": DEFAULT_MIN_PERCENTILE}
    return any(value != values_that_ask_nothing.get(key) for key, value in given.items())


def read_saved_selection(folder: Path) -> SavedSelection | None:
    """Returns the selection that is stored in this folder of answers, if any. Raises StoreError if it is damaged."""
    path = folder / SELECTION_FILE
    record = read_irreplaceable_record(path, SELECTION_FORMAT, SavedSelection.model_fields, _REMEDY)
    try:
        return None if record is None else SavedSelection.model_validate(record)
    except ValidationError:
        raise StoreError(f"{path} is damaged. {_REMEDY}") from None


def write_saved_selection(folder: Path, saved: SavedSelection) -> None:
    """Stores the selection in this folder of answers, in place of any earlier one."""
    write_record(folder / SELECTION_FILE, saved.model_dump(), SELECTION_FORMAT)
