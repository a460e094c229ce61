"""Exporting a selection, or the rest, from the app.

A *file* here is an index into `PipelineResults.files`, and a *snapshot* is all that the app knows of one aspect (what
is judged, such as quality). A *side* of a selection is its files or the rest, each as the grid shows them: with one
version of a picture, unless stacks are off.
"""

import re
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from curation_pipeline.app.requests.selection import ExportRequest
from curation_pipeline.app.selection.files import column_or_nulls
from curation_pipeline.app.selection.scores import current_labels
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import EXPORTS_FOLDER, WINDOWS_DEVICE_NAME
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.errors import Rejected
from curation_pipeline.export import Options
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline.mining.curation.rules import with_columns
from curation_pipeline.mining.curation.selection import Selection
from curation_pipeline.project import Project

_SUFFIX_OF_FORMAT = {"folder": "", "csv": ".csv", "parquet": ".parquet", "webdataset": ".tar"}
_MAX_NAME_BYTES = 160  # file systems allow 255, and the export's hidden mark and temporary name add to it
_NOT_IN_FILE_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f]')


def problem_with_name(typed: str) -> str | None:
    """Returns why an export cannot have this name, in words for the user, or None if it can."""
    name = typed.strip()
    if not name:
        return "Give the export a name."
    if _NOT_IN_FILE_NAMES.search(name):
        return 'A name cannot hold / \\ : * ? " < > or |.'
    if name.startswith(".") or name.endswith("."):
        return "A name cannot start or end with a dot."
    if WINDOWS_DEVICE_NAME.match(name):
        return "Windows reserves this name. Choose another."
    if len(name.encode()) > _MAX_NAME_BYTES:
        return "This name is too long for a file. Shorten it."
    return None


def export_files(snapshot: AspectSnapshot, selection: Selection, request: ExportRequest) -> tuple[Path, int]:
    """Exports one side of the selection, and returns the new file or folder, and how many files it has.

    The name must have no `problem_with_name`. It raises Rejected if there are no files, if they are not those that the
    page showed, or if no run has listed them yet.
    """
    results = snapshot.results
    files = selection.shown(selection.ranking.best_first, request.side)
    if selection_digest(selection) != request.digest:
        raise Rejected("The selection has just changed, so nothing was written. Look at it, and export again.")
    if not len(files):
        raise Rejected("There is nothing to export.")
    if "raw_images" not in results.outputs:
        raise Rejected("The files are still being listed. Export them in a moment.")

    suffix = _SUFFIX_OF_FORMAT[request.format]
    destination = _unused_path(results.config.root / EXPORTS_FOLDER, request.to.strip().removesuffix(suffix), suffix)
    rows = _as_curated_images(snapshot, selection, files)
    listing = Listing(Project(results.config), "curated_images", rows, files=results.files)
    export_listing(listing, destination, request.format, Options(keep_metadata=request.keep_metadata))
    return destination, len(files)


def selection_digest(selection: Selection) -> str:
    """Returns a hash that tells whether two selections have the same images in, and the same number out."""
    selected_ids = selection.ranking.rows["image_id"].filter(selection.is_selected)
    return json_digest([selected_ids.to_pylist(), int(selection.is_top.sum())])


def _unused_path(folder: Path, name: str, suffix: str) -> Path:
    """Returns the path with this name, or if that is taken, the first that is free of "name 2", "name 3" and so on."""
    names = (name if number == 1 else f"{name} {number}" for number in count(1))
    paths = (folder / (name + suffix) for name in names)
    return next(path for path in paths if not path.exists())


def _as_curated_images(snapshot: AspectSnapshot, selection: Selection, files: np.ndarray) -> pa.Table:
    """Returns a row for each of the files, with the columns of the table `curated_images`, which the exporters take."""
    rows = selection.ranking.as_ranked(files)
    predicted_classes = column_or_nulls(snapshot, "predicted class", pa.string()).take(files)
    columns = {
        "aspect": pa.repeat(snapshot.aspect, len(files)),
        "class": current_labels(snapshot).majority_classes(rows["image_id"], predicted_classes),
        "novelty": column_or_nulls(snapshot, "novelty", pa.float64()).take(files),
    }
    return with_columns(rows, columns)
