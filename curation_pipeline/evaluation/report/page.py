"""The report's page."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from curation_pipeline.feedback.decisions.saved import DECISIONS_FORMAT

TEMPLATES = Path(__file__).parent / "templates"


@dataclass
class Card:
    """Images side by side. `pictures` holds a key into the page's pictures and a caption for each."""

    pictures: Sequence[tuple[str, str]]
    title: str
    facts: Mapping[str, Any]
    prompt: str | None = None


@dataclass
class Gallery:
    title: str
    explanation: str
    cards: Sequence[Card]


@dataclass
class Review:
    """`items` come from `ReviewItems`, with a key into the page's pictures as each `src`."""

    items: Sequence[Mapping[str, Any]]
    flagged: int


@dataclass
class TextTable:
    """A table of text. `total` counts the rows that it stands for."""

    title: str
    rows: Sequence[Mapping[str, Any]]
    total: int | None = None


@dataclass
class Page:
    project: str
    conclusions: Sequence[str]
    plots: Mapping[str, str | None] = field(default_factory=dict)
    review: Review | None = None
    galleries: Sequence[Gallery] = ()
    listings: Sequence[TextTable] = ()
    pictures: Mapping[str, str] = field(default_factory=dict)
    lineage: str = ""
    summary: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the conclusions, under headings
    first_screen: Sequence[str] = ()  # those of the headings that stand above all else
    opening_plots: Mapping[str, str | None] = field(default_factory=dict)
    date: str = ""

    @property
    def review_pictures(self) -> dict[str, str]:
        items = self.review.items if self.review else ()
        return {picture["src"]: self.pictures[picture["src"]] for item in items for picture in item["pictures"]}

    def render(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            autoescape=True,
            trim_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters["plain"] = _plain
        environment.filters["anchor"] = lambda title: re.sub(r"\W+", "-", title.lower()).strip("-")
        return environment.get_template("report.html").render(page=self, decisions_format=DECISIONS_FORMAT)


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return "" if value is None else f"{value:z.3g}" if isinstance(value, float) else str(value)
