"""The routes for the selection: the files that are to be exported."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.api.grid import files_for
from curation_pipeline.app.cut import describe_cut, export_files
from curation_pipeline.app.read_only import why_cannot_export
from curation_pipeline.app.requests.selection import CutRequest, ExportRequest
from curation_pipeline.errors import Rejected


class SelectionRoutes(RouteGroup):
    """Chooses among the grid's files, and exports them."""

    def cut(self, request: CutRequest) -> Json:
        """Returns the histogram of the grid's scores, and the files on each side of a cut through them."""
        snapshot, files = files_for(self._workspace, request)
        return describe_cut(snapshot, files, request.cut)

    def export(self, request: ExportRequest) -> Json:
        """Exports the grid's files, or those on one side of a cut, and returns where to and how many."""
        obstacle = why_cannot_export(self._workspace.config)
        if obstacle:
            raise Rejected(obstacle)
        snapshot, files = files_for(self._workspace, request)
        destination = export_files(snapshot, files, request)
        return {"path": str(destination), "count": request.count}
