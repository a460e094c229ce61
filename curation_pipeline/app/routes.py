"""The Starlette application: the page, the pictures, the report, and the routes of `api`."""

import inspect
import mimetypes
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from curation_pipeline.app.api.table import api_functions
from curation_pipeline.app.guard import Guard
from curation_pipeline.app.pictures import LONGEST_SIDE, encode_picture, picture_for_browser
from curation_pipeline.app.refusals import error_response, parse_request
from curation_pipeline.app.report_routes import report_routes
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.errors import CurationError, Rejected
from curation_pipeline.evaluation.report.drawing import with_mask_shown
from curation_pipeline.evaluation.report.page import TEMPLATES
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.thumbnails import thumbnail
from curation_pipeline.project import Project

_STATIC_FOLDER = Path(__file__).parent / "static"
# On Windows, Python takes these from the registry, where a program may have called scripts plain text. A browser
# refuses to run those.
_MEDIA_TYPE_BY_SUFFIX = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CACHE_FOR_EVER = {"cache-control": "private, max-age=31536000, immutable"}  # an image's id is a hash of its bytes


def build_app(workspace: Workspace, token: str, *, any_host: bool = False, seed: int | None = None) -> Starlette:
    """Returns the web application for a project. It starts the workspace's threads, and stops them when it ends.

    Args:
        workspace: The project.
        token: The secret. Every route lies under `/<token>/`, so the page names them by relative addresses.
        any_host: Whether requests may name a host other than a loopback one.
        seed: Fixes the random part in the choice of questions.
    """
    for suffix, media_type in _MEDIA_TYPE_BY_SUFFIX.items():
        mimetypes.add_type(media_type, suffix)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        workspace.start()
        yield
        workspace.stop()

    routes = [
        Route("/", lambda _: FileResponse(_STATIC_FOLDER / "index.html")),
        Route("/image/{id}/{size}", partial(_send_image, workspace)),
        Route("/mask/{sample}", partial(_send_mask, workspace)),
        Route("/heat/{id}", partial(_send_heat_map, workspace)),
        *report_routes(workspace),
        *_api_routes(workspace, seed),
        Mount("/static", StaticFiles(directory=_STATIC_FOLDER)),
        Mount("/shared", StaticFiles(directory=TEMPLATES)),  # the scripts and styles that the report also uses
    ]
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(Guard, token, any_host=any_host)],
        exception_handlers=dict.fromkeys((CurationError, ValidationError, OSError), error_response),
        lifespan=lifespan,
    )


def _read_image(workspace: Workspace, image_id: str) -> bytes:
    """Returns the bytes of one of the project's images. It raises Rejected for a malformed or unknown id."""
    if not re.fullmatch("[0-9a-f]{64}", image_id):
        raise Rejected("An image's id is 64 hexadecimal digits.")
    return workspace.results.read_image(image_id)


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


def _api_routes(workspace: Workspace, seed: int | None) -> list[Route]:
    """Returns the routes `POST /api/<name>`."""
    functions = api_functions(workspace, seed)
    return [Route(f"/api/{name}", _json_endpoint(function), methods=["POST"]) for name, function in functions.items()]


def _json_endpoint(method: Callable[[Any], dict[str, Any]]) -> Callable[[Request], Awaitable[Response]]:
    """Returns an endpoint that parses the body as the pydantic model of the method's one parameter, and calls it."""
    (parameter,) = inspect.signature(method).parameters.values()
    request_model = parameter.annotation

    async def endpoint(request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0]
        if media_type != "application/json":  # which a form on another site cannot send
            return JSONResponse({"error": "Send JSON."}, 415)
        argument = parse_request(request_model, await request.body())
        return JSONResponse(await run_in_threadpool(method, argument))

    return endpoint
