"""The routes for the grid, which shows the project's files as tiles."""

import numpy as np

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.grid import describe_column, matching_files, tiles_of
from curation_pipeline.app.requests.grid import ColumnRequest, GridPageRequest, GridQuery
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace


class GridRoutes(RouteGroup):
    """Searches, sorts and filters the files."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the grid's columns, and whether the pictures can be searched by text."""
        return {
            "version": snapshot.version,  # the grid is loaded again when this changes
            "columns": list(snapshot.columns),
            "reads_text": snapshot.run.features is not None and self._workspace.models.reads_text,
        }

    def images(self, request: GridPageRequest) -> Json:
        """Returns one page of the grid, and the `total` number of files that match its search and filters."""
        snapshot, files = files_for(self._workspace, request)
        columns_in_use = [column_filter.column for column_filter in request.filters]
        if request.sort:
            columns_in_use.insert(0, request.sort)
        page = files[request.offset : request.offset + request.limit]
        return {"version": snapshot.version, "total": len(files), "tiles": tiles_of(snapshot, page, columns_in_use)}

    def column(self, request: ColumnRequest) -> Json:
        """Returns a column's kind and commonest values, for the form that adds a filter."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        return describe_column(snapshot.column(request.column))


def files_for(workspace: Workspace, request: GridQuery) -> tuple[AspectSnapshot, np.ndarray]:
    """Returns what is known of the request's aspect, and the matching rows of `results.files`, in order."""
    snapshot = workspace.aspect_snapshot(request.aspect)
    # The search is cached by its query, so the page's offset and the cut must not be part of that.
    query = GridQuery(**{name: getattr(request, name) for name in GridQuery.model_fields})
    return snapshot, matching_files(snapshot, workspace.models, query)
