"""The Starlette application: the page, the pictures, and `Api` as routes."""

import base64
import hashlib
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import jinja2
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from curation_pipeline.app import pictures
from curation_pipeline.app.api import Api
from curation_pipeline.app.guard import Guard
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.core.errors import CurationError, Rejected
from curation_pipeline.evaluation.report.drawing import with_mask_shown
from curation_pipeline.evaluation.report.page import TEMPLATES
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.project import Project

_STATIC = Path(__file__).parent / "static"
_FOR_EVER = {"cache-control": "private, max-age=31536000, immutable"}  # an id is a hash of the bytes


def build_app(workspace: Workspace, token: str, *, any_host: bool = False, seed: int | None = None) -> Starlette:
    """Every route lies under `/<token>/`, so the page names them by relative addresses."""

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        workspace.open()
        yield
        workspace.close()

    def content(image_id: str) -> bytes:
        if not re.fullmatch("[0-9a-f]{64}", image_id):
            raise Rejected("An image's id is 64 hexadecimal digits.")
        return workspace.ground.results.read(image_id)

    def image(request: Request) -> Response:
        if (size := request.path_params["size"]) not in (*pictures.SIDES, "full"):
            raise Rejected("The size is small, large or full.")
        data, media_type = pictures.picture(content(request.path_params["id"]), size)
        return Response(data, headers=_FOR_EVER, media_type=media_type)

    def mask(request: Request) -> Response:
        items, sample = workspace.ground.results.review_items, request.path_params["sample"]
        if not (items and (found := items.judgements_by_id([sample]).get(sample)) and found["attachment"]):
            raise Rejected("The project has no such mask.")
        data, media_type = pictures.encoded(
            with_mask_shown(found["attachment"], pictures.reduced(content(found["image_ids"][0]), "large"))
        )
        return Response(data, media_type=media_type)

    def heat(request: Request) -> Response:
        picture, checkpoint = decode_image(content(request.path_params["id"])), Project(workspace.config).checkpoint()
        data, media_type = pictures.encoded(
            workspace.models.heat_map(checkpoint, picture, request.query_params.get("aspect"))
        )
        return Response(data, media_type=media_type)

    def report(_: Request) -> Response:
        return FileResponse(Project(workspace.config).report(), headers={"content-security-policy": _report_policy()})

    methods = inspect.getmembers(Api(workspace, seed), inspect.ismethod)
    routes = [
        Route("/", lambda _: FileResponse(_STATIC / "index.html")),
        Route("/image/{id}/{size}", image),
        Route("/mask/{sample}", mask),
        Route("/heat/{id}", heat),
        Route("/report", report),
        *(Route(f"/api/{name}", _endpoint(method), methods=["POST"]) for name, method in methods if name[0] != "_"),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Mount("/shared", StaticFiles(directory=TEMPLATES)),
    ]
    handlers = dict.fromkeys((CurationError, ValidationError, OSError), _explained)
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(Guard, token, any_host=any_host)],
        exception_handlers=handlers,
        lifespan=lifespan,
    )


def _report_policy() -> str:
    """Lets the report run this release's script and no other: the stored page may have come with the project."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
    (template,) = re.findall("<script>(.*?)</script>", (TEMPLATES / "report.html").read_text("utf-8"), re.DOTALL)
    digest = hashlib.sha256(environment.from_string(template).render().encode()).digest()
    return (
        f"default-src 'none'; script-src 'sha256-{base64.b64encode(digest).decode()}'; img-src data:; "
        "style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    )


def _endpoint(method: Callable[[Any], dict[str, Any]]) -> Callable[[Request], Awaitable[Response]]:
    (parameter,) = inspect.signature(method).parameters.values()

    async def endpoint(request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            return JSONResponse({"error": "Send JSON."}, 415)  # which another site's form cannot
        return JSONResponse(
            await run_in_threadpool(method, parameter.annotation.model_validate_json(await request.body()))
        )

    return endpoint


def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return JSONResponse({"error": f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}."}, 400)
    if isinstance(error, OSError):
        return JSONResponse({"error": f"Cannot use {error.filename or 'the disk'}: {error.strerror}."}, 500)
    text = str(error)
    return JSONResponse(
        {"error": text[:1].upper() + text[1:].rstrip(".") + "." if isinstance(error, Rejected) else text},
        404 if request.method == "GET" else 400,
    )
