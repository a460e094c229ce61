"""Cutting the grid's files in two at a score, and exporting one side.

A *file* here is an index into `PipelineResults.files`. A *snapshot* is all that the app knows of one aspect (what is
judged, such as quality), and a *tile* is a file's id and values as the grid shows them. The score of a labelled image
is taken from its labels, and not from the model.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation_pipeline.app.cut_scores import current_labels, file_scores
from curation_pipeline.app.grid import tiles_of
from curation_pipeline.app.requests.selection import ExportRequest
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA
from curation_pipeline.errors import Rejected
from curation_pipeline.export import Options
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.project import Project

_HISTOGRAM_BINS = 40
_TILES_PER_SIDE = 10
_SUFFIX_OF_FORMAT = {"folder": "", "csv": ".csv", "parquet": ".parquet", "webdataset": ".tar"}


def describe_cut(snapshot: AspectSnapshot, files: np.ndarray, cut: float | None) -> dict[str, Any]:
    """Returns how a cut divides these files, for the page to draw. Without a `cut`, it lies near their median.

    Returns:
        The histogram's `bins`, which span the scores from `low` to `high`, and the `cut`. For the sides `below` and
        `above`, which includes the cut itself, their `count` and the tiles `nearest` to the cut. `unscored` counts the
        files on neither side, and `within_prompts` says whether each score is a lead over the median of its prompt.
        If no file has a score, there are only `unscored` and an empty `bins`.
    """
    all_scores = file_scores(snapshot)
    scored_files = files[np.isfinite(all_scores.for_cut[files])]
    if not len(scored_files):
        return {"bins": [], "unscored": len(files)}
    lowest_first = scored_files[np.argsort(all_scores.for_cut[scored_files], kind="stable")]
    sorted_scores = all_scores.for_cut[lowest_first]
    counts, edges = np.histogram(sorted_scores, _HISTOGRAM_BINS)
    if cut is None:
        cut = _default_cut(sorted_scores, score_range=edges[-1] - edges[0])
    below, above = np.split(lowest_first, [np.searchsorted(sorted_scores, cut)])
    return {
        "bins": counts.tolist(),
        "low": edges[0],
        "high": edges[-1],
        "cut": cut,
        "within_prompts": all_scores.within_prompts,
        "unscored": len(files) - len(scored_files),
        "below": {"count": len(below), "nearest": tiles_of(snapshot, below[::-1][:_TILES_PER_SIDE])},
        "above": {"count": len(above), "nearest": tiles_of(snapshot, above[:_TILES_PER_SIDE])},
    }


def export_files(snapshot: AspectSnapshot, files: np.ndarray, request: ExportRequest) -> Path:
    """Exports those of the files that are on the requested side of the cut, and returns the new file or folder.

    It raises Rejected if there are none, or not as many as the page expected; if the export's name is not a plain one;
    or if no run has listed the files yet.
    """
    results = snapshot.results
    selected = _on_requested_side(snapshot, files, request)
    if len(selected) != request.count:
        raise Rejected(
            f"The selection has changed from {request.count:,} to {len(selected):,} files. Look at it again."
        )
    if not len(selected):
        raise Rejected("No file is selected.")
    if not re.fullmatch(r"\w[\w .-]*", request.to):
        raise Rejected("Name the export with letters, digits, spaces, dots and dashes.")
    if "raw_images" not in results.outputs:
        raise Rejected("The files are still being listed. Export them in a moment.")

    suffix = _SUFFIX_OF_FORMAT[request.format]
    destination = results.config.root / EXPORTS_FOLDER / (request.to.removesuffix(suffix) + suffix)
    listing = Listing(Project(results.config), "curated_images", _as_curated_images(snapshot, selected))
    export_listing(listing, destination, request.format, Options(keep_metadata=request.keep_metadata))
    return destination


def _default_cut(scores: np.ndarray, score_range: float) -> float:
    """Returns the rounded median of the scores, or the second lowest value if the median is not above the lowest.

    So where half of the files share the lowest score, as dislikes do, they fall below the cut.
    """
    decimals = max(2 - int(np.floor(np.log10(score_range))), 0)  # three significant digits of the range
    median = round(float(np.median(scores)), decimals)
    higher_scores = scores[scores > scores.min()]
    if median > scores.min() or not len(higher_scores):
        return median
    return float(higher_scores.min())


def _on_requested_side(snapshot: AspectSnapshot, files: np.ndarray, request: ExportRequest) -> np.ndarray:
    """Returns the files on one side of the cut, in their order. Without a cut it returns all, also unscored ones."""
    if request.cut is None:
        return files
    scores = file_scores(snapshot).for_cut[files]
    if request.side == "above":
        return files[scores >= request.cut]
    return files[scores < request.cut]


def _as_curated_images(snapshot: AspectSnapshot, files: np.ndarray) -> pa.Table:
    """Returns a row for each of the files, with the columns of the table `curated_images`, which the exporters take."""
    results = snapshot.results
    scores = file_scores(snapshot)
    is_unscored = np.isnan(scores.for_cut[files])

    def column_or_nulls(name: str) -> Column:
        return snapshot.column(name).take(files) if name in snapshot.columns else pa.nulls(len(files))

    image_ids = results.files["image_id"].take(files)
    predicted_classes = column_or_nulls("predicted class").cast(pa.string())
    columns = {
        "image_id": image_ids,
        "path": results.files["path"].take(files),
        "source": results.files["source"].take(files),
        "prompt": results.prompts.take(files),
        "aspect": pa.repeat(snapshot.aspect, len(files)),
        "score": pa.array(scores.score[files], mask=is_unscored),
        "percentile": pa.array(scores.percentile[files], mask=is_unscored),
        "class": current_labels(snapshot).majority_classes(image_ids, predicted_classes),
        "novelty": column_or_nulls("novelty"),
    }
    return pa.table(columns, CURATED_IMAGES_SCHEMA)
