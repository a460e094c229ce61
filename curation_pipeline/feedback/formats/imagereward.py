"""ImageRewardDB: its JSON list of rankings, or the Hub's row for each image."""

from curation_pipeline.feedback.formats.base import Format, Layout

_IMAGE = ("image", "image_path")


class ImageReward(Format):
    layouts = (
        Layout("ranking", {"images": ["generations"], "ranks": ["ranking"]}),
        Layout("ranking", {"group": ["prompt_id"], "image": _IMAGE, "rank": ["rank"]}),
        Layout("rating", {"image": _IMAGE, "rating": ["overall_rating"]}, {"group": ["prompt_id"]}),
    )
