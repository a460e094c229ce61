"""The routes that send pictures: a project's images, its masks, and the checkpoint's heat maps."""

import re
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from curation_pipeline.app.pictures import LONGEST_SIDE, encode_picture, picture_for_browser
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.errors import Rejected
from curation_pipeline.evaluation.report.drawing import with_mask_shown
from curation_pipeline.images.catalog import IMAGE_ID_PATTERN
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.thumbnails import thumbnail
from curation_pipeline.project import Project

_CACHE_FOR_EVER = {"cache-control": "private, max-age=31536000, immutable"}  # an image's id is a hash of its bytes


def picture_routes(workspace: Workspace) -> list[Route]:
    """Returns the routes `/image/<id>/<size>`, `/mask/<sample>` and `/heat/<id>`."""
    return [
        Route("/image/{id}/{size}", partial(_send_image, workspace)),
        Route("/mask/{sample}", partial(_send_mask, workspace)),
        Route("/heat/{id}", partial(_send_heat_map, workspace)),
    ]


def _read_image(workspace: Workspace, image_id: str) -> bytes:
    """Returns the bytes of one of the project's images. It raises Rejected for a malformed or unknown id."""
    if not re.fullmatch(IMAGE_ID_PATTERN, image_id):
        raise Rejected("An image's id is 64 hexadecimal digits.")
    return workspace.read_image(image_id)


def _send_image(workspace: Workspace, request: Request) -> Response:
    """Responds with one of the project's images, at the size that the address names."""
    size = request.path_params["size"]
    if size not in (*LONGEST_SIDE, "full"):
        raise Rejected("The size is small, large or full.")
    picture = picture_for_browser(_read_image(workspace, request.path_params["id"]), size)
    return Response(picture.data, headers=_CACHE_FOR_EVER, media_type=picture.media_type)


def _send_mask(workspace: Workspace, request: Request) -> Response:
    """Responds with an image that a rater has marked, with the mask drawn over it. `sample` is the label's id."""
    sample_id = request.path_params["sample"]
    review_items = workspace.results.review_items
    judgement = review_items.judgements_by_id([sample_id]).get(sample_id) if review_items else None
    if not (judgement and judgement["attachment"]):
        raise Rejected("The project has no such mask.")
    image = thumbnail(_read_image(workspace, judgement["image_ids"][0]), LONGEST_SIDE["large"])
    picture = encode_picture(with_mask_shown(judgement["attachment"], image))
    return Response(picture.data, media_type=picture.media_type)


def _send_heat_map(workspace: Workspace, request: Request) -> Response:
    """Responds with an image that is tinted where the checkpoint in use would mark it."""
    image = decode_image(_read_image(workspace, request.path_params["id"]))
    checkpoint = Project(workspace.config).checkpoint()
    picture = encode_picture(workspace.models.heat_map(checkpoint, image, request.query_params.get("aspect")))
    return Response(picture.data, media_type=picture.media_type)
