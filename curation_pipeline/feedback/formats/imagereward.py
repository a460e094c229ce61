"""ImageRewardDB: people's rankings and ratings of images generated from one prompt."""

from curation_pipeline.feedback.formats.base import Format, Layout

_IMAGE_COLUMNS = ("image", "image_path")


class ImageReward(Format):
    """Reads its JSON list of rankings, or the Hub's row for each image. With `kind: rating`, it reads the ratings."""

    layouts = (
        Layout("ranking", {"images": ["generations"], "ranks": ["ranking"]}),
        Layout("ranking", {"group": ["prompt_id"], "image": _IMAGE_COLUMNS, "rank": ["rank"]}),
        Layout("rating", {"image": _IMAGE_COLUMNS, "rating": ["overall_rating"]}, {"group": ["prompt_id"]}),
    )
