"""Pick-a-Pic: users' votes between two images generated from one prompt."""

from collections.abc import Mapping
from typing import Any

from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout


class PickAPic(Format):
    """Parquet files that hold both images of each vote. The labels are 1 and 0, or 0.5 each for a tie."""

    layouts = (
        Layout(
            "pair",
            {"image_a": ["jpg_0"], "image_b": ["jpg_1"], "votes_a": ["label_0"], "votes_b": ["label_1"]},
            {"prompt": ["caption"], "rater": ["user_id"], "has_label": ["has_label"], "different": ["are_different"]},
        ),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Returns a vote's cells. Raises Unlabelled if the data set marks it as having no label or identical images."""
        if _is_switched_off(cells, "has_label"):
            raise Unlabelled("it has no label")
        if _is_switched_off(cells, "different"):
            raise Unlabelled("its two images are the same")
        return cells.values


def _is_switched_off(cells: Cells, role: str) -> bool:
    """Whether the file has this flag, and it is blank, 0 or false."""
    return role in cells.values and (cells.optional_text(role) or "0").casefold() in ("0", "false")
