"""The parts that the report's page is made of, and rendering them into one HTML file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from curation_pipeline.feedback.decisions.saved import DECISIONS_FORMAT

TEMPLATES = Path(__file__).parent / "templates"


class CardPicture(NamedTuple):
    """One picture on a card. `key` finds it in `Page.pictures`."""

    key: str
    caption: str


@dataclass
class Card:
    """Images side by side, above a title, their prompt and a few named facts. Empty facts are not shown."""

    pictures: Sequence[CardPicture]
    title: str
    facts: Mapping[str, Any]
    prompt: str | None = None


@dataclass
class Gallery:
    """A section of cards. One without cards is not shown."""

    title: str
    explanation: str
    cards: Sequence[Card]


@dataclass
class Review:
    """The section in which the user keeps, fixes or drops the labels that look wrong.

    Attributes:
        items: The labels to show, as `review.js` takes them. Each picture's `src` is a key into `Page.pictures`.
        flagged_count: How many labels look wrong in all, which may be more than are shown.
    """

    items: Sequence[Mapping[str, Any]]
    flagged_count: int


@dataclass
class TextTable:
    """A table, which is not shown if it has no rows. `total_rows` counts those of which these are the first."""

    title: str
    rows: Sequence[Mapping[str, Any]]
    total_rows: int | None = None


@dataclass
class Page:
    """All that the report shows, from top to bottom.

    Attributes:
        project: The project's name.
        date: When the report was written.
        sections: Paragraphs of conclusions, by heading.
        first_screen: Those of the headings that stand above all else.
        opening_plots: By title, the plots that come before the review, as data URIs. None is not shown.
        review: The labels that look wrong.
        plots: The plots that come after it.
        galleries: Cards of images.
        tables: The metrics, the unreliable raters, and the files and feedback that were not used.
        lineage: The encoder, data and settings that the checkpoint was made from, as YAML.
        pictures: The data URI of every picture in the review and the galleries, by its key.
    """

    project: str
    date: str
    sections: Mapping[str, Sequence[str]]
    first_screen: Sequence[str]
    opening_plots: Mapping[str, str | None]
    review: Review
    plots: Mapping[str, str | None]
    galleries: Sequence[Gallery]
    tables: Sequence[TextTable]
    lineage: str
    pictures: Mapping[str, str]

    @property
    def review_pictures(self) -> dict[str, str]:
        """The data URIs of just those pictures that the review's script needs, by key."""
        keys = [picture["src"] for item in self.review.items for picture in item["pictures"]]
        return {key: self.pictures[key] for key in keys}

    def render(self) -> str:
        """Returns the page as HTML that needs no other file. The user's own text is escaped."""
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            autoescape=True,
            trim_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters["cell_text"] = _cell_text
        environment.filters["anchor"] = _anchor
        return environment.get_template("report.html").render(page=self, decisions_format=DECISIONS_FORMAT)


def _anchor(title: str) -> str:
    """Returns the id by which a link finds the section with this title."""
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def _cell_text(value: Any) -> str:
    """Returns a value as a table shows it: a float to three digits, a list with commas, and None as nothing."""
    if value is None:
        return ""
    if isinstance(value, list):
        return ", ".join(map(_cell_text, value))
    if isinstance(value, float):
        return f"{value:z.3g}"
    return str(value)
