"""The pages of the manual, and the examples in them."""

import re
import shlex
from typing import NamedTuple

from curation_pipeline_tests.support.projects import REPOSITORY

TUTORIALS = sorted(REPOSITORY.glob("docs/tutorials/*.md"))
REFERENCE_PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *sorted(REPOSITORY.glob("docs/*.md"))]
ALL_PAGES = [*REFERENCE_PAGES, *TUTORIALS, REPOSITORY / "CHANGELOG.md"]

_FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    language: str
    text: str


def examples_in(page):
    """Returns the page's fenced blocks, in order."""
    return [Example(*match) for match in _FENCED_BLOCK.findall(page.read_text(encoding="utf-8"))]


def prose_of(page):
    """Returns the page without its fenced blocks."""
    return _FENCED_BLOCK.sub("", page.read_text(encoding="utf-8"))


def commands_in(text):
    """Returns each command of a shell example, as a list of words."""
    lines = text.replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [words for words in commands if words]
