"""A cut through the scores of the files that a query finds, and the export of one side."""

import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from curation_pipeline.app.cut_scores import file_scores, labels_in
from curation_pipeline.app.grid import Query, tiles
from curation_pipeline.app.requests import Name
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA
from curation_pipeline.export import Options
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline.project import Project

_BINS, _SHOWN = 40, 10
_SUFFIXES = {"folder": "", "csv": ".csv", "parquet": ".parquet", "webdataset": ".tar"}


class Cut(Query):
    cut: float | None = None  # the median if none is given


class Export(Cut):
    """With no cut, every file that the query finds. `count` is how many the page has promised."""

    side: Literal["above", "below"] = "above"
    count: int
    to: Name
    format: Literal["folder", "csv", "parquet", "webdataset"] = "folder"
    keep_metadata: bool = False


def sides(scene: AspectSnapshot, files: np.ndarray, cut: float | None) -> dict[str, Any]:
    ranked = file_scores(scene)
    scores = ranked.for_cut
    scored = files[np.argsort(scores[files], kind="stable")[: np.isfinite(scores[files]).sum()]]
    if not len(scored):
        return {"bins": [], "unscored": len(files)}
    counts, edges = np.histogram(scores[scored], _BINS)
    digits = max(2 - int(np.floor(np.log10(edges[-1] - edges[0]))), 0)
    cut = _default_cut(scores[scored], digits) if cut is None else cut
    below, above = np.split(scored, [np.searchsorted(scores[scored], cut)])
    return {
        "bins": counts.tolist(),
        "low": edges[0],
        "high": edges[-1],
        "cut": cut,
        "within_prompts": ranked.within_prompts,
        "unscored": len(files) - len(scored),
        "below": {"count": len(below), "nearest": tiles(scene, below[::-1][:_SHOWN], [])},
        "above": {"count": len(above), "nearest": tiles(scene, above[:_SHOWN], [])},
    }


def _default_cut(scores: np.ndarray, digits: int) -> float:
    """The median. Where half of the files share the lowest score, as dislikes do, the cut lies above them."""
    cut = round(float(np.median(scores)), digits)
    if cut > scores.min() or not np.ptp(scores):
        return cut
    return float(scores[scores > scores.min()].min())


def export_files(scene: AspectSnapshot, files: np.ndarray, wanted: Export) -> Path:
    results = scene.ground.results
    ranked = file_scores(scene)
    scores = ranked.for_cut
    if wanted.cut is not None:
        files = files[scores[files] >= wanted.cut if wanted.side == "above" else scores[files] < wanted.cut]
    if len(files) != wanted.count:
        raise Rejected(f"The selection has changed from {wanted.count:,} to {len(files):,} files. Look at it again.")
    if not len(files):
        raise Rejected("No file is selected.")
    if not re.fullmatch(r"\w[\w .-]*", wanted.to):
        raise Rejected("Name the export with letters, digits, spaces, dots and dashes.")
    if "raw_images" not in results.outputs:
        raise Rejected("The files are still being listed. Export them in a moment.")
    unscored = np.isnan(scores[files])
    columns = {name: results.files[name].take(files) for name in ("image_id", "path", "source")} | {
        "prompt": results.prompts.take(files),
        "aspect": pa.repeat(scene.aspect, len(files)),
        "score": pa.array(ranked.score[files], mask=unscored),
        "percentile": pa.array(ranked.percentile[files], mask=unscored),
    }
    for name, shown in (("class", "predicted class"), ("novelty", "novelty")):
        columns[name] = scene.column(shown).take(files) if shown in scene.columns else pa.nulls(len(files))
    columns["class"] = labels_in(scene).majority_classes(columns["image_id"], columns["class"].cast(pa.string()))
    suffix = _SUFFIXES[wanted.format]
    destination = results.config.root / EXPORTS_FOLDER / (wanted.to.removesuffix(suffix) + suffix)
    listing = Listing(Project(results.config), "curated_images", pa.table(columns, CURATED_IMAGES_SCHEMA))
    export_listing(listing, destination, wanted.format, Options(keep_metadata=wanted.keep_metadata))
    return destination
