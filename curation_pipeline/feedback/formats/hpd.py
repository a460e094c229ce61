"""The Human Preference Dataset (HPD), versions 1 to 3: people's choices among images generated from one prompt."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.judgements import OTHER_ANSWERS

_PATH_COLUMNS = ("file_path", "image_path")
_RANK_COLUMNS = ("rank", "annotation")


class HpdV1(Format):
    """Version 1: a list of images, and the position of the one that the user chose."""

    layouts = (Layout("choice", {"images": _PATH_COLUMNS, "winner": ["human_preference"]}, {"rater": ["user_hash"]}),)


class HpdV2(Format):
    """Version 2. The training file holds pairs. The test file holds rankings, with each rater's own beside them."""

    layouts = (
        Layout("pair", {"images": _PATH_COLUMNS, "preference": ["human_preference"]}, {"rater": ["user_hash"]}),
        Layout("ranking", {"images": _PATH_COLUMNS, "ranks": _RANK_COLUMNS}, {"annotations": ["raw_annotations"]}),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Unpacks a pair's two images and their votes, or adds the single raters' ranks to a ranking."""
        if "preference" not in cells.values:
            return {**cells.values, OTHER_ANSWERS: list(_ranks_of_each_rater(cells))}
        image_a, image_b = _two_items(cells, "images")
        votes_a, votes_b = _two_items(cells, "preference")
        return {**cells.values, "image_a": image_a, "image_b": image_b, "votes_a": votes_a, "votes_b": votes_b}


class HpdV3(Format):
    """Version 3: pairs in which the first image always wins. The votes or the confidence say by how much."""

    layouts = (
        Layout("pair", {"image_a": ["path1"], "image_b": ["path2"]}, {"votes": ["choice_dist"], "p_a": ["confidence"]}),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Gives the first image the larger count of votes. Without votes it is the `winner`, which `p_a` overrules."""
        if not cells.has_number("votes"):
            return {**cells.values, "winner": "a"}
        fewer, more = sorted(Cells({"votes": _two_items(cells, "votes")}).numbers("votes"))
        return {**cells.values, "votes_a": more, "votes_b": fewer}


def _ranks_of_each_rater(cells: Cells) -> Iterator[list[float]]:
    """Yields each rater's own ranks [images]. They are optional, so any that cannot be read are skipped."""
    annotations = cells.values.get("annotations")
    if isinstance(annotations, dict):  # `datasets` turns a list of records into a record of lists
        list_columns = [column for column in _RANK_COLUMNS if isinstance(annotations.get(column), list)]
        annotations = [{column: ranks} for column in list_columns for ranks in annotations[column]]
    try:
        records = Cells({"annotations": annotations}).items("annotations")
    except Rejected:
        return
    for answer in (Cells(record) for record in records if isinstance(record, dict)):
        column = next(filter(answer.has, _RANK_COLUMNS), _RANK_COLUMNS[0])
        with suppress(Rejected):
            yield answer.numbers(column)


def _two_items(cells: Cells, role: str) -> list[Any]:
    items = cells.items(role)
    if len(items) != 2:
        raise Rejected(f"'{role}' has {len(items)} items, not 2")
    return items
