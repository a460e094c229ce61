"""The Starlette application: the page, the pictures, the report, and the routes of `api`."""

import inspect
import mimetypes
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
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
from curation_pipeline.app.picture_routes import picture_routes
from curation_pipeline.app.refusals import error_response, parse_request
from curation_pipeline.app.report_routes import report_routes
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.errors import CurationError
from curation_pipeline.evaluation.report.page import TEMPLATES

_STATIC_FOLDER = Path(__file__).parent / "static"
# On Windows, Python takes these from the registry, where a program may have called scripts plain text. A browser
# refuses to run those.
_MEDIA_TYPE_BY_SUFFIX = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}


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
        *picture_routes(workspace),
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
