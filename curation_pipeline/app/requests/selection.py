"""Requests about the selection: the files that are to be exported."""

from typing import Literal

from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.app.requests.grid import GridQuery
from curation_pipeline.mining.curation.selection_rule import SelectionRule


class SelectionQuery(GridQuery):
    """Selects among the grid's files by the rule `selection`. `show` says which of them the grid is to show."""

    selection: SelectionRule = SelectionRule()
    show: Literal["all", "selected", "rest"] = "all"


class SaveSelectionRequest(AspectRequest):
    """Asks to keep a rule as the project's own, for the app's next start and for `curation export`."""

    selection: SelectionRule


class ExportRequest(SelectionQuery):
    """Asks to export the selected files, or the rest of the grid's.

    Attributes:
        digest: That of the selection which the page has shown. If the selection has changed, nothing is exported.
        to: The export's name, within the project's folder of exports. If it is taken, a number is added.
        format: As for `curation export`.
        keep_metadata: Whether GPS positions and serial numbers stay in the image files.
    """

    side: Literal["selected", "rest"] = "selected"
    digest: str
    to: str
    format: Literal["folder", "csv", "parquet", "webdataset"] = "folder"
    keep_metadata: bool = False
