"""The Human Preference Dataset, versions 1 to 3."""

from collections.abc import Mapping
from typing import Any

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.base import OTHER_ANSWERS, Format, Layout

_PATHS = ("file_path", "image_path")


class HpdV1(Format):
    layouts = (Layout("choice", {"images": _PATHS, "winner": ["human_preference"]}, {"rater": ["user_hash"]}),)


class HpdV2(Format):
    """The training file holds pairs, the test file rankings."""

    layouts = (
        Layout("pair", {"images": _PATHS, "preference": ["human_preference"]}, {"rater": ["user_hash"]}),
        Layout("ranking", {"images": _PATHS, "ranks": ["rank"]}, {"annotations": ["raw_annotations"]}),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        if "preference" in cells.values:
            (image_a, image_b), (votes_a, votes_b) = _two(cells, "images"), _two(cells, "preference")
            return {**cells.values, "image_a": image_a, "image_b": image_b, "votes_a": votes_a, "votes_b": votes_b}
        annotations = cells.items("annotations") if cells.has("annotations") else []
        answers = [Cells(answer).numbers("rank") for answer in annotations if isinstance(answer, dict)]
        return {**cells.values, OTHER_ANSWERS: answers}


class HpdV3(Format):
    """The first image always wins; the votes or the confidence say by how much."""

    layouts = (
        Layout("pair", {"image_a": ["path1"], "image_b": ["path2"]}, {"votes": ["choice_dist"], "p_a": ["confidence"]}),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        if cells.has("votes"):
            votes = sorted(Cells({"votes": _two(cells, "votes")}).numbers("votes"))
            return {**cells.values, "votes_a": votes[1], "votes_b": votes[0]}
        return {**cells.values, "winner": "a"}


def _two(cells: Cells, role: str) -> list[Any]:
    if len(items := cells.items(role)) != 2:
        raise Rejected(f"'{role}' has {len(items)} items, not 2")
    return items
