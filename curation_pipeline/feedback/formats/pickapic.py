"""Pick-a-Pic: Parquet files that hold both images of each vote."""

from collections.abc import Mapping
from typing import Any

from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout


class PickAPic(Format):
    layouts = (
        Layout(
            "pair",
            {"image_a": ["jpg_0"], "image_b": ["jpg_1"], "votes_a": ["label_0"], "votes_b": ["label_1"]},
            {"prompt": ["caption"], "rater": ["user_id"], "has_label": ["has_label"], "different": ["are_different"]},
        ),
    )

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        for role, reason in (("has_label", "it has no label"), ("different", "its two images are the same")):
            if role in cells.values and (cells.optional_text(role) or "0").casefold() in ("0", "false"):
                raise Unlabelled(reason)
        return cells.values
