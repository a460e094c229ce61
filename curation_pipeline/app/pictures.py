"""The pictures that the app serves, always by an image's id and never by a path."""

from typing import Any
from urllib.parse import urlencode

from PIL import Image

from curation_pipeline.app.results import PipelineResults
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.images.thumbnails import image_bytes, thumbnail

SIDES = {"small": 384, "large": 1600}
_AS_BROWSERS_SHOW = {"JPEG": "image/jpeg", "MPO": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}


def reduced(data: bytes, size: str) -> Image.Image:
    return thumbnail(data, SIDES[size])


def encoded(image: Image.Image, format: str = "JPEG") -> tuple[bytes, str]:
    return image_bytes(image, format, quality=90, compress_level=1), _AS_BROWSERS_SHOW[format]


def picture(data: bytes, size: str) -> tuple[bytes, str]:
    """Bytes and their media type. What is judged is not compressed again, unless it is too large for a screen."""
    opened = open_image(data)
    if size != "full" and (size == "small" or max(opened.size) > SIDES[size]):
        return encoded(reduced(data, size))
    if opened.format in _AS_BROWSERS_SHOW and not opened.has_transparency_data and opened.mode != "CMYK":
        return data, _AS_BROWSERS_SHOW[opened.format]
    return encoded(decode_image(data), "PNG")


def heat_map_links(results: PipelineResults, image_id: str) -> dict[str, str]:
    """By aspect, for those that the checkpoint has learned from masks."""
    heads = (
        results.outputs["reward_checkpoint"].metadata.get("heads", {}) if "reward_checkpoint" in results.outputs else {}
    )
    aspects = [aspect for aspect, _, head in (name.rpartition("/") for name in heads) if head == REGIONS]
    return {aspect: f"heat/{image_id}?{urlencode({'aspect': aspect})}" for aspect in aspects}


def picture_links(results: PipelineResults, item: dict[str, Any]) -> list[dict[str, Any]]:
    """The pictures of a review item. A mask gets two more: itself, and the model's heat map."""
    links = [
        own | {"src": f"image/{own['image_id']}/large", "thumbnail": f"image/{own['image_id']}/small"}
        for own in item["pictures"]
    ]
    if item["is_mask"]:
        links.append({"src": f"mask/{item['sample_id']}", "path": "The mask, in red"})
        if heat := heat_map_links(results, item["image_ids"][0]).get(item["aspect"]):
            links.append({"src": heat, "path": "The model's heat map, as the encoder sees it"})
    return links
