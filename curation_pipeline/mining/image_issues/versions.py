"""Finding the versions of each picture: its copies, crops and recolourings, and the other frames of a burst.

This is the one grouping that splits, folds, comparisons and curation share. Tiny layouts and colour histograms propose
pairs, and aligning their pixels decides. No encoder takes part, so that changing it moves no split.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.progress import progress
from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.mining.image_issues.alignment import aligned_similarity
from curation_pipeline.mining.image_issues.measures import BLANK_CONTRAST, MEASURES, CachedMeasures
from curation_pipeline.mining.image_issues.neighbours import nearest_pairs
from curation_pipeline.reward.arrays.hashing import hash_columns, hash_ids

_COMPARED = pa.schema({"pair": pa.uint64(), "likeness": pa.float32()})
_PAIRS_AT_ONCE = 64
_NEIGHBOURS_BY_LAYOUT, _LEAST_LAYOUT_COSINE = 2, 0.6
_NEIGHBOURS_BY_COLOUR, _LEAST_COLOUR_COSINE = 2, 0.7


def version_clusters(measured: CachedMeasures, ids: np.ndarray, min_similarity: float, memo_folder: Path) -> np.ndarray:
    """Returns a number for each image [n] that the versions of one picture share.

    `ids` are packed, sorted and distinct. The result, and each pair that was aligned, are kept in `memo_folder`.
    """
    if len(ids) < 2 or min_similarity >= 1:
        return np.arange(len(ids))
    memo = Memo(memo_folder, module_version(__name__))

    def search() -> pa.Table:
        earlier = memo.get("compared pairs", None)
        known = earlier[0] if earlier else _COMPARED.empty_table()
        clusters, compared = _aligned_clusters(measured, ids, _proposed_pairs(measured, ids), min_similarity, known)
        memo.put("compared pairs", None, compared, {})
        return pa.table({"cluster": clusters})

    version = [bytes_digest(ids.tobytes()), min_similarity]
    return memo.get_or_compute("clusters", version, search)["cluster"].to_numpy()


def _proposed_pairs(measured: CachedMeasures, ids: np.ndarray) -> np.ndarray:
    """Returns pairs [n, 2] of indices into `ids`. A recolouring keeps the layout, and a crop most of the colours."""
    values = measured.values.read(measured.values.require(ids))
    # All blank pictures look alike, and are still no versions of each other.
    images = np.flatnonzero(values[:, MEASURES.index("contrast")] >= BLANK_CONTRAST)
    colour_positions = measured.colours.require(ids[images])

    def layouts(rows: np.ndarray) -> np.ndarray:
        layout = values[images[rows], len(MEASURES) :].astype(np.float32)
        return layout - layout.mean(1, keepdims=True)

    def colours(rows: np.ndarray) -> np.ndarray:
        return measured.colours.read(colour_positions[rows])

    by_layout = nearest_pairs(_of_length_one(layouts), len(images), _NEIGHBOURS_BY_LAYOUT, _LEAST_LAYOUT_COSINE)
    by_colour = nearest_pairs(_of_length_one(colours), len(images), _NEIGHBOURS_BY_COLOUR, _LEAST_COLOUR_COSINE)
    return images[np.concatenate([by_layout, by_colour])]


def _of_length_one(read: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rows: F.normalize(torch.from_numpy(read(rows)).float(), dim=1).numpy()


def _aligned_clusters(
    measured: CachedMeasures, ids: np.ndarray, pairs: np.ndarray, min_similarity: float, known: pa.Table
) -> tuple[np.ndarray, pa.Table]:
    """Returns each image's cluster, and the likeness of every pair. Only pairs that are not `known` are aligned."""
    pairs = np.sort(pairs, axis=1)
    keys, first_mention = np.unique(hash_columns(*hash_ids(ids)[pairs.T]), return_index=True)
    pairs = pairs[first_mention]
    likenesses = np.full(len(pairs), np.nan, np.float32)
    _, here, there = np.intersect1d(keys, known["pair"].to_numpy(), assume_unique=True, return_indices=True)
    likenesses[here] = known["likeness"].to_numpy()[there]

    new = np.flatnonzero(np.isnan(likenesses))
    positions = measured.miniatures.require(ids)
    with progress("Comparing", len(new), "pairs of images") as advance:
        for start in range(0, len(new), _PAIRS_AT_ONCE):
            block = new[start : start + _PAIRS_AT_ONCE]
            first, second = (measured.miniatures.read(positions[images]) for images in pairs[block].T)
            likenesses[block] = aligned_similarity(first, second)
            advance(len(block))
    clusters = component_numbers(len(ids), *pairs[likenesses >= min_similarity].T)
    return clusters, pa.table([keys, likenesses], schema=_COMPARED)
