"""Serving the last run's HTML report from the app."""

import base64
import hashlib
import re
from functools import partial

import jinja2
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from curation_pipeline.app.workspace import Workspace
from curation_pipeline.evaluation.report.page import TEMPLATES
from curation_pipeline.project import Project


def report_routes(workspace: Workspace) -> list[Route]:
    """Returns the route `GET /report`."""
    return [Route("/report", partial(_send_report, workspace))]


def _send_report(workspace: Workspace, request: Request) -> Response:
    """Responds with the last run's HTML report."""
    report = Project(workspace.config).report()
    return FileResponse(report, headers={"content-security-policy": _content_policy_for_report()})


def _content_policy_for_report() -> str:
    """Returns a policy that lets the report run this release's script, by its hash, and no other.

    The stored page may have come with somebody else's project, and it is served at an address that holds the token.
    """
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
    page_template = (TEMPLATES / "report.html").read_text("utf-8")
    (script_template,) = re.findall("<script>(.*?)</script>", page_template, re.DOTALL)
    script = environment.from_string(script_template).render()
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{script_hash}'; img-src data:; "
        "style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    )
