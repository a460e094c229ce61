"""What every group of routes has."""

from typing import Any

import numpy as np

from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace

Json = dict[str, Any]


class RouteGroup:
    """The routes for one part of the page. A route raises Rejected to refuse a request, with words for the user."""

    def __init__(self, workspace: Workspace, rng: np.random.Generator) -> None:
        self._workspace = workspace
        self._rng = rng

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns this group's part of the route `state`, which the page asks for once a second."""
        return {}

    def problems(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the sentences that the page is to show above all else."""
        return []
