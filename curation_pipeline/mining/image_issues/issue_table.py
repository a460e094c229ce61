"""The table `image_issues`: the measures of each file, and the issues that they amount to.

An *issue* is a fault that is found without labels, such as "blurry". A *measure* is a number that an issue is judged
by, such as the sharpness. *Versions* of a picture are its copies, crops and recolourings, and the other frames of its
burst. They make up a *cluster*.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import IMAGE_ISSUE_NAMES
from curation_pipeline.core.store.schemas import IMAGE_ISSUES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import list_array, offsets_from_sizes
from curation_pipeline.images.catalog import FileChanged
from curation_pipeline.mining.image_issues.measure_cache import CachedMeasures
from curation_pipeline.mining.image_issues.measures import BLANK_CONTRAST, MEASURES
from curation_pipeline.mining.image_issues.outliers import (
    MAX_REFERENCE_IMAGES,
    MIN_IMAGES_FOR_OUTLIERS,
    isolation_scores,
)

# Levels and shares run from 0 to 1.
_DARK_HIGHLIGHTS = 0.42  # the level that even the brightest 1% of a dark image's pixels stay under
_BRIGHT_SHADOWS = 0.55  # the level that even the darkest 1% of a bright image's pixels are over
_BRIGHT_CLIPPED_SHARE = 0.4
_BLURRY_SHARPNESS = 1.85  # how many times a further blur flattens the steepest edges
_ALWAYS_SMALL_SIDE = 32
_MAX_SMALL_SIDE = 200  # up to here, an image is small if its side is at most a third of the median
_ODD_ELONGATION = 3
_OUTLIER_ISOLATION = 3  # robust standard deviations


def issue_table(
    files: pa.Table, measured: CachedMeasures, cluster: np.ndarray, embeddings: Embeddings | None, memo_folder: Path
) -> Tables:
    """Returns the result of `image_issues`: a row for each file that decodes, with its issues and its measures.

    Args:
        files: The usable rows of `raw_images`, the table of all the project's image files.
        measured: The cached measures of their images, and those that failed to decode.
        cluster: The number of each image's cluster, for the distinct images that decode, in the order of their ids.
        embeddings: The images' vectors, for finding outliers. None if there are none.
        memo_folder: Where the search for outliers is remembered.
    """
    has_failed = pc.is_in(files["image_id"], pa.array(list(measured.failures), pa.string()))
    failed_files = files.filter(has_failed)
    files = files.filter(pc.invert(has_failed))
    if not len(files):
        return Tables.empty(IMAGE_ISSUES_SCHEMA, "No image could be decoded.", rejected=len(failed_files))

    # Files with the same bytes are one image.
    ids, image_of_file = np.unique(pack_ids(files["image_id"]), return_inverse=True)
    isolation = isolation_scores(embeddings, ids, memo_folder) if embeddings else np.full(len(ids), np.nan)
    measures = _measures_by_file(files, measured, isolation, ids, image_of_file)
    cluster_of_file = cluster[image_of_file]
    has_versions = np.bincount(cluster_of_file)[cluster_of_file] > 1
    flags_by_issue = _flag_faults(measures) | {"near_duplicate": has_versions}
    flags = np.column_stack([flags_by_issue[name] for name in IMAGE_ISSUE_NAMES])  # [files, issues]
    has_issue = flags.any(1)

    # The table numbers only the clusters of several files, from 0.
    cluster_numbers = np.searchsorted(np.unique(cluster_of_file[has_versions]), cluster_of_file)
    columns = {name: files[name] for name in ("image_id", "path", "source")}
    columns["issues"] = _issue_lists(flags)
    columns["cluster"] = pa.array(cluster_numbers, mask=~has_versions)
    for name, values in measures.items():
        columns[name] = pa.array(values.astype(float).round(3), from_pandas=True)  # which turns NaN into null
    table = pa.table(columns, IMAGE_ISSUES_SCHEMA)

    metadata = {
        "computed": len(measured.computed),
        "reused": len(ids) - len(measured.computed),
        "rejected": len(failed_files),
        "with_issues": int(has_issue.sum()),
        "issues": dict(zip(IMAGE_ISSUE_NAMES, flags.sum(0).tolist(), strict=True)),
        "note": _note(failed_files, measured.failures, len(ids), has_embeddings=embeddings is not None),
    }
    has_changed_files = any(isinstance(problem, FileChanged) for problem in measured.failures.values())
    preview = table.filter(has_issue).select(["path", "issues", "cluster"])
    return Tables(table, metadata=metadata, preview=preview, reusable=not has_changed_files)


def _measures_by_file(
    files: pa.Table, measured: CachedMeasures, isolation: np.ndarray, ids: np.ndarray, image_of_file: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns each measure [files] by its name. `image_of_file` holds each file's index into the distinct `ids`.

    Beside the cached `MEASURES` there are "side", that of a square of the same area; "elongation", the longer side over
    the shorter; and "isolation", how unlike the other images it is, which is given for each of the `ids`.
    """
    values = measured.values.read(measured.values.require(ids)).astype(np.float32)
    measures = {name: values[image_of_file, column] for column, name in enumerate(MEASURES)}
    width = files["width"].to_numpy().astype(float)
    height = files["height"].to_numpy().astype(float)
    measures["side"] = np.sqrt(width * height)
    measures["elongation"] = np.maximum(width / height, height / width)
    measures["isolation"] = isolation[image_of_file]
    return measures


def _flag_faults(measures: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns bool [files] by the name of each issue but "near_duplicate".

    A blank picture is never also dark, bright or blurry.
    """
    is_blank = measures["contrast"] < BLANK_CONTRAST
    is_washed_out = (measures["shadows"] > _BRIGHT_SHADOWS) | (measures["clipped"] > _BRIGHT_CLIPPED_SHARE)
    side = measures["side"]
    is_small_among_others = side <= min(np.median(side) / 3, _MAX_SMALL_SIDE)
    return {
        "blank": is_blank,
        "dark": ~is_blank & (measures["highlights"] < _DARK_HIGHLIGHTS),
        "bright": ~is_blank & is_washed_out,
        "blurry": ~is_blank & (measures["sharpness"] < _BLURRY_SHARPNESS),
        "small": (side < _ALWAYS_SMALL_SIDE) | is_small_among_others,
        "odd_shape": measures["elongation"] > _ODD_ELONGATION,
        "outlier": measures["isolation"] > _OUTLIER_ISOLATION,
    }


def _issue_lists(flags: np.ndarray) -> pa.Array:
    """Returns the names of each file's issues, from bool [files, issues]."""
    _, issue_indices = np.nonzero(flags)
    names = pa.array(IMAGE_ISSUE_NAMES).take(issue_indices)
    return list_array(offsets_from_sizes(flags.sum(1)), names)


def _note(failed_files: pa.Table, failures: Mapping[str, Rejected], image_count: int, *, has_embeddings: bool) -> str:
    """Returns what to tell the user of the files that are left out, and of how outliers were looked for."""
    sentences = []
    if len(failed_files):
        reason = failures[failed_files["image_id"][0].as_py()]
        sentences.append(f"{len(failed_files):,} files have no row. The first: {failed_files['path'][0]}: {reason}.")
    if not has_embeddings:
        sentences.append("Nothing is embedded, so outliers are not looked for.")
    elif image_count < MIN_IMAGES_FOR_OUTLIERS:
        sentences.append(f"Outliers are looked for only among {MIN_IMAGES_FOR_OUTLIERS} images or more.")
    elif image_count > MAX_REFERENCE_IMAGES:
        sentences.append(f"Outliers are judged against a sample of {MAX_REFERENCE_IMAGES:,} images.")
    return " ".join(sentences)
