"""The table of all routes that take and give JSON."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from curation_pipeline.app.api.accuracy import AccuracyRoutes
from curation_pipeline.app.api.answers import AnswerRoutes
from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.api.grid import GridRoutes
from curation_pipeline.app.api.names import NameRoutes
from curation_pipeline.app.api.pipeline import PipelineRoutes
from curation_pipeline.app.api.questions import QuestionRoutes
from curation_pipeline.app.api.review import ReviewRoutes
from curation_pipeline.app.api.selection import SelectionRoutes
from curation_pipeline.app.api.viewer import ViewerRoutes
from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.app.workspace import Workspace

_GROUPS = (
    PipelineRoutes,
    NameRoutes,
    AnswerRoutes,
    AccuracyRoutes,
    GridRoutes,
    SelectionRoutes,
    ViewerRoutes,
    QuestionRoutes,
    ReviewRoutes,
)


def api_functions(workspace: Workspace, seed: int | None = None) -> dict[str, Callable[[Any], Json]]:
    """Returns each route's function by its name: `state`, and the public methods that the groups add to `RouteGroup`.

    `seed` fixes the random part in the choice of questions.
    """
    rng = np.random.default_rng(seed)
    groups = [group(workspace, rng) for group in _GROUPS]

    def state(request: AspectRequest) -> Json:
        """Returns what the page shows around the pictures."""
        snapshot = workspace.aspect_snapshot(request.aspect)
        fields: Json = {"problems": []}
        for group in groups:
            fields |= group.state_fields(snapshot)
            fields["problems"] += group.problems(snapshot)
        return fields

    functions: dict[str, Callable[[Any], Json]] = {"state": state}
    for group in groups:
        for name, method in inspect.getmembers(group, inspect.ismethod):
            if not name.startswith("_") and not hasattr(RouteGroup, name):
                functions[name] = method
    return functions
