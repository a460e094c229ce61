"""Serving the last run's HTML report from the app."""

from functools import partial

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from curation_pipeline.app.workspace import Workspace
from curation_pipeline.evaluation.report.in_app import report_for_app
from curation_pipeline.project import Project

# No script runs: the page may have come with somebody else's project, and its address holds the token.
_CONTENT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


def report_routes(workspace: Workspace) -> list[Route]:
    """Returns the route `GET /report`."""
    return [Route("/report", partial(_send_report, workspace))]


def _send_report(workspace: Workspace, request: Request) -> Response:
    """Responds with the last run's HTML report, which here leads to the app's own tabs."""
    stored_page = Project(workspace.config).report().read_text("utf-8", errors="replace")
    return HTMLResponse(report_for_app(stored_page), headers={"content-security-policy": _CONTENT_POLICY})
