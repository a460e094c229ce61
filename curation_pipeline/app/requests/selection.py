"""Requests about the selection: the files that are to be exported."""

from typing import Literal

from curation_pipeline.app.requests.base import Name
from curation_pipeline.app.requests.grid import GridQuery


class CutRequest(GridQuery):
    """Asks how the score `cut` divides the grid's files. Without one, the server chooses it."""

    cut: float | None = None


class ExportRequest(CutRequest):
    """Asks to export the grid's files on one side of the cut, or without a cut all of them.

    Attributes:
        side: "above" includes the files that are exactly at the cut.
        count: How many files the page has promised the user. If that is no longer right, nothing is exported.
        to: The export's name, within the project's folder of exports.
        format: As for `curation export`.
        keep_metadata: Whether GPS positions and serial numbers stay in the image files.
    """

    side: Literal["above", "below"] = "above"
    count: int
    to: Name
    format: Literal["folder", "csv", "parquet", "webdataset"] = "folder"
    keep_metadata: bool = False
