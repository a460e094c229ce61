"""The Human Preference Dataset, versions 1 to 3."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.judgements import OTHER_ANSWERS

_PATHS = ("file_path", "image_path")
_RANKS = ("rank", "annotation")


class HpdV1(Format):
    layouts = (Layout("choice", {"images": _PATHS, "winner": ["human_preference"]}, {"rater": ["user_hash"]}),)


class HpdV2(Format):
    """The training file holds pairs, the test file rankings."""

    layouts = (
        Layout("pair", {"images": _PATHS, "preference": ["human_preference"]}, {"rater": ["user_hash"]}),
        Layout("ranking", {"images": _PATHS, "ranks": _RANKS}, {"annotations": ["raw_annotations"]}),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        if "preference" in cells.values:
            (image_a, image_b), (votes_a, votes_b) = _two(cells, "images"), _two(cells, "preference")
            return {**cells.values, "image_a": image_a, "image_b": image_b, "votes_a": votes_a, "votes_b": votes_b}
        return {**cells.values, OTHER_ANSWERS: list(_raters_ranks(cells))}


class HpdV3(Format):
    """The first image always wins; the votes or the confidence say by how much."""

    layouts = (
        Layout("pair", {"image_a": ["path1"], "image_b": ["path2"]}, {"votes": ["choice_dist"], "p_a": ["confidence"]}),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        if cells.has_number("votes"):
            votes = sorted(Cells({"votes": _two(cells, "votes")}).numbers("votes"))
            return {**cells.values, "votes_a": votes[1], "votes_b": votes[0]}
        return {**cells.values, "winner": "a"}


def _raters_ranks(cells: Cells) -> Iterator[list[float]]:
    """These are optional, so one that cannot be read costs only itself."""
    given = cells.values.get("annotations")
    if isinstance(given, dict):  # `datasets` turns a list of records into a record of lists
        given = [{name: own} for name in _RANKS if isinstance(given.get(name), list) for own in given[name]]
    try:
        answers = Cells({"annotations": given}).items("annotations")
    except Rejected:
        return
    for answer in (Cells(answer) for answer in answers if isinstance(answer, dict)):
        with suppress(Rejected):
            yield answer.numbers(next(filter(answer.has, _RANKS), _RANKS[0]))


def _two(cells: Cells, role: str) -> list[Any]:
    if len(items := cells.items(role)) != 2:
        raise Rejected(f"'{role}' has {len(items)} items, not 2")
    return items
