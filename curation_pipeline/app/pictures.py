"""Pictures in the forms that the page shows, and their addresses, which name an image by its id and never by a path."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from PIL import Image

from curation_pipeline.app.results import PipelineResults
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.images.thumbnails import image_bytes, thumbnail

LONGEST_SIDE = {"small": 384, "large": 1600}  # in pixels; the third size, "full", is the image's own
# The formats that every browser shows, by Pillow's names. An MPO file is a JPEG with further views.
_MEDIA_TYPES = {"JPEG": "image/jpeg", "MPO": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}


class EncodedPicture(NamedTuple):
    """A picture as it is sent to the browser."""

    data: bytes
    media_type: str


def encode_picture(image: Image.Image, format: str = "JPEG") -> EncodedPicture:
    """Encodes a picture as a JPEG of high quality, or as a PNG that is quick to write."""
    return EncodedPicture(image_bytes(image, format, quality=90, compress_level=1), _MEDIA_TYPES[format])


def picture_for_browser(data: bytes, size: str) -> EncodedPicture:
    """Returns an image file's bytes in a form that browsers show, at the size "small", "large" or "full".

    Large and full pictures are what raters judge, so they are not compressed with loss again, unless a large one must
    be reduced to fit a screen.
    """
    opened = open_image(data)
    if size == "small" or (size == "large" and max(opened.size) > LONGEST_SIDE["large"]):
        return encode_picture(thumbnail(data, LONGEST_SIDE[size]))
    looks_as_decoded = not opened.has_transparency_data and opened.mode != "CMYK"
    if opened.format in _MEDIA_TYPES and looks_as_decoded:
        return EncodedPicture(data, _MEDIA_TYPES[opened.format])
    return encode_picture(decode_image(data), "PNG")


def heat_map_links(results: PipelineResults, image_id: str) -> dict[str, str]:
    """Returns the address of an image's heat map, for each aspect that the checkpoint has learned from masks.

    An aspect is what is judged, such as artefacts. Its heat map shows where the checkpoint would mark the image.
    """
    checkpoint = results.outputs.get("reward_checkpoint")
    if checkpoint is None:
        return {}
    links = {}
    for name in checkpoint.metadata.get("heads", {}):
        aspect, _, head = name.rpartition("/")
        if head == REGIONS:
            links[aspect] = f"heat/{image_id}?{urlencode({'aspect': aspect})}"
    return links


def pictures_with_links(results: PipelineResults, review_item: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the `pictures` of a label under review, each with the addresses `src` and `thumbnail` added.

    If the label is a mask, up to two more follow, with only a `src` and a caption under `path`: the mask drawn over its
    image, and the checkpoint's heat map if it has one.
    """
    pictures = []
    for picture in review_item["pictures"]:
        address = f"image/{picture['image_id']}"
        pictures.append(picture | {"src": f"{address}/large", "thumbnail": f"{address}/small"})
    if review_item["is_mask"]:
        pictures.append({"src": f"mask/{review_item['sample_id']}", "path": "The mask, in red"})
        heat_map = heat_map_links(results, review_item["image_ids"][0]).get(review_item["aspect"])
        if heat_map:
            pictures.append({"src": heat_map, "path": "The model's heat map, as the encoder sees it"})
    return pictures
