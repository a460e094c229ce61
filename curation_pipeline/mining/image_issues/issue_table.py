"""The table `image_issues`: the measures of each file, and the issues that they amount to."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import IMAGE_ISSUE_NAMES
from curation_pipeline.core.store.schemas import IMAGE_ISSUES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.arrays import list_array, offsets_from_sizes
from curation_pipeline.images.catalog import FileChanged
from curation_pipeline.mining.image_issues.measures import BLANK_CONTRAST, MEASURES, CachedMeasures
from curation_pipeline.mining.image_issues.outliers import FEWEST_IMAGES, MOST_COMPARED_WITH, isolation_scores


def issue_table(
    files: pa.Table, measured: CachedMeasures, cluster: np.ndarray, embeddings: Embeddings | None
) -> Tables:
    """`files` are the usable rows of `raw_images`. `cluster` is for the sorted ids of those that decode."""
    failed = pc.is_in(files["image_id"], pa.array(list(measured.failures), pa.string()))
    unread, files = files.filter(failed), files.filter(pc.invert(failed))
    if not len(files):
        return Tables.empty(IMAGE_ISSUES_SCHEMA, "No image could be decoded.", rejected=len(unread))
    ids, image = np.unique(pack_ids(files["image_id"]), return_inverse=True)
    values = measured.values.read(measured.values.require(ids)).astype(np.float32)
    width, height = (files[name].to_numpy().astype(float) for name in ("width", "height"))
    columns = {name: values[image, number] for number, name in enumerate(MEASURES)} | {
        "side": np.sqrt(width * height),
        "elongation": np.maximum(width / height, height / width),
        "isolation": (isolation_scores(embeddings, ids) if embeddings else np.full(len(ids), np.nan))[image],
    }
    cluster = cluster[image]
    has_copies = np.bincount(cluster)[cluster] > 1
    found = _faults(columns) | {"near_duplicate": has_copies}
    marks = np.column_stack([found[name] for name in IMAGE_ISSUE_NAMES])
    numbered = np.searchsorted(np.unique(cluster[has_copies]), cluster)
    table = pa.table(
        {name: files[name] for name in ("image_id", "path", "source")}
        | {
            "issues": list_array(
                offsets_from_sizes(marks.sum(1)), pa.array(IMAGE_ISSUE_NAMES).take(np.nonzero(marks)[1])
            )
        }
        | {"cluster": pa.array(numbered, mask=~has_copies)}
        | {name: pa.array(own.astype(float).round(3), from_pandas=True) for name, own in columns.items()},
        IMAGE_ISSUES_SCHEMA,
    )
    metadata = {
        "computed": len(measured.computed),
        "reused": len(ids) - len(measured.computed),
        "rejected": len(unread),
        "with_issues": int(marks.any(1).sum()),
        "issues": dict(zip(IMAGE_ISSUE_NAMES, marks.sum(0).tolist(), strict=True)),
        "note": _note(unread, measured, len(ids), embedded=embeddings is not None),
    }
    return Tables(
        table,
        metadata=metadata,
        preview=table.filter(marks.any(1)).select(["path", "issues", "cluster"]),
        reusable=not any(isinstance(problem, FileChanged) for problem in measured.failures.values()),
    )


def _faults(of: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A blank picture is nothing else: it has no exposure or focus to judge."""
    blank = of["contrast"] < BLANK_CONTRAST
    return {
        "blank": blank,
        "dark": ~blank & (of["highlights"] < 0.42),
        "bright": ~blank & ((of["shadows"] > 0.55) | (of["clipped"] > 0.4)),
        "blurry": ~blank & (of["sharpness"] < 1.85),
        "small": (of["side"] < 32) | (of["side"] <= min(np.median(of["side"]) / 3, 200)),
        "odd_shape": of["elongation"] > 3,
        "outlier": of["isolation"] > 3,
    }


def _note(unread: pa.Table, measured: CachedMeasures, images: int, *, embedded: bool) -> str:
    notes = []
    if len(unread):
        why = measured.failures[unread["image_id"][0].as_py()]
        notes.append(f"{len(unread):,} files have no row. The first: {unread['path'][0]}: {why}.")
    if not embedded:
        notes.append("Nothing is embedded, so outliers are not looked for.")
    elif images < FEWEST_IMAGES:
        notes.append(f"Outliers are looked for from {FEWEST_IMAGES} images on.")
    elif images > MOST_COMPARED_WITH:
        notes.append(f"Outliers are judged against a sample of {MOST_COMPARED_WITH:,} images.")
    return " ".join(notes)
