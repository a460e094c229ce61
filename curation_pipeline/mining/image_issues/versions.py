"""Finding the versions of each picture: its copies, crops and recolourings, and the other frames of a burst.

This is the one grouping that splits, folds, comparisons and curation share. Each image's cached *measures* include its
*layout* (8 by 8 grey levels), a histogram of its colours, and a *miniature* (32 by 32 grey levels). Layouts and
histograms propose pairs, and aligning the two miniatures decides. No encoder takes part, so that changing the encoder
moves no image to another split.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from curation_pipeline.core.compute.heap import keeping_freed_memory
from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.progress import progress
from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.mining.image_issues.alignment import aligned_similarity
from curation_pipeline.mining.image_issues.measure_cache import CachedMeasures
from curation_pipeline.mining.image_issues.measures import BLANK_CONTRAST, MEASURES
from curation_pipeline.mining.image_issues.neighbours import nearest_pairs
from curation_pipeline.reward.arrays.hashing import hash_columns, hash_ids

# A row for each pair that was aligned: a hash of its two ids, and its similarity.
_COMPARED_PAIRS_SCHEMA = pa.schema({"pair": pa.uint64(), "likeness": pa.float32()})
_PAIRS_PER_BATCH = 64
_NEIGHBOURS_BY_LAYOUT = 2
_MIN_LAYOUT_COSINE = 0.6
_NEIGHBOURS_BY_COLOUR = 2
_MIN_COLOUR_COSINE = 0.7


def version_clusters(measured: CachedMeasures, ids: np.ndarray, min_similarity: float, memo_folder: Path) -> np.ndarray:
    """Returns a number [n] for each image, which the versions of one picture share, even through a chain of pairs.

    Args:
        measured: The images' cached measures.
        ids: Their packed ids [n], of 32 bytes each, sorted and distinct.
        min_similarity: The cosine of aligned edges from which two images are versions. At 1, none are.
        memo_folder: Where neighbours, aligned pairs and the result are kept, so that a later call does only new work.
    """
    if len(ids) < 2 or min_similarity >= 1:
        return np.arange(len(ids))
    memo = Memo(memo_folder, module_version(__name__))

    def find_clusters() -> pa.Table:
        remembered = memo.get("compared pairs", None)
        known_pairs = remembered.table if remembered else _COMPARED_PAIRS_SCHEMA.empty_table()
        pairs, pair_keys = _distinct_pairs(ids, _proposed_pairs(measured, ids, memo_folder))
        similarities = _recall_similarities(pair_keys, known_pairs)
        is_new = np.isnan(similarities)
        similarities[is_new] = _align_pairs(measured, ids, pairs[is_new])
        memo.put("compared pairs", None, pa.table([pair_keys, similarities], schema=_COMPARED_PAIRS_SCHEMA), {})

        first_images, second_images = pairs[similarities >= min_similarity].T
        return pa.table({"cluster": component_numbers(len(ids), first_images, second_images)})

    inputs_version = [bytes_digest(ids.tobytes()), min_similarity]
    return memo.get_or_compute("clusters", inputs_version, find_clusters)["cluster"].to_numpy()


def _proposed_pairs(measured: CachedMeasures, ids: np.ndarray, memo_folder: Path) -> np.ndarray:
    """Returns pairs [n, 2] of indices into `ids` that are near in layout or in colours. A pair may repeat.

    Both are needed: a recolouring keeps the layout, and a crop keeps most of the colours.
    """
    values = measured.values.read(measured.values.require(ids))
    # All blank pictures look alike, and are still no versions of each other.
    candidates = np.flatnonzero(values[:, MEASURES.index("contrast")] >= BLANK_CONTRAST)
    colour_positions = measured.colours.require(ids[candidates])

    def read_layouts(rows: np.ndarray) -> np.ndarray:
        layouts = values[candidates[rows], len(MEASURES) :].astype(np.float32)
        return _unit_vectors(layouts - layouts.mean(1, keepdims=True))

    def read_colours(rows: np.ndarray) -> np.ndarray:
        return _unit_vectors(measured.colours.read(colour_positions[rows]))

    keys = hash_ids(ids[candidates])
    layout_memo = Memo(memo_folder / "layouts", module_version(__name__))
    colour_memo = Memo(memo_folder / "colours", module_version(__name__))
    by_layout = nearest_pairs(read_layouts, keys, _NEIGHBOURS_BY_LAYOUT, _MIN_LAYOUT_COSINE, layout_memo)
    by_colour = nearest_pairs(read_colours, keys, _NEIGHBOURS_BY_COLOUR, _MIN_COLOUR_COSINE, colour_memo)
    return candidates[np.concatenate([by_layout, by_colour])]


def _unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return F.normalize(torch.from_numpy(vectors).float(), dim=1).numpy()


def _distinct_pairs(ids: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pair [n, 2] of indices into `ids` once, and its key [n]: a hash of both ids, the same in any run."""
    pairs = np.sort(pairs, axis=1)
    first_hashes, second_hashes = hash_ids(ids)[pairs.T]
    keys, first_occurrence = np.unique(hash_columns(first_hashes, second_hashes), return_index=True)
    return pairs[first_occurrence], keys


def _recall_similarities(pair_keys: np.ndarray, known_pairs: pa.Table) -> np.ndarray:
    """Returns float32 [n]: the similarity of each pair that is among the `known_pairs`, and NaN for the others."""
    similarities = np.full(len(pair_keys), np.nan, np.float32)
    known_keys = known_pairs["pair"].to_numpy()
    _, rows, known_rows = np.intersect1d(pair_keys, known_keys, assume_unique=True, return_indices=True)
    similarities[rows] = known_pairs["likeness"].to_numpy()[known_rows]
    return similarities


def _align_pairs(measured: CachedMeasures, ids: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns float32 [n]: the cosine of the edges of each pair [n, 2] of indices into `ids`, where they fit best."""
    similarities = np.empty(len(pairs), np.float32)
    positions = measured.miniatures.require(ids)
    with progress("Comparing", len(pairs), "pairs of images") as advance, keeping_freed_memory():
        for start in range(0, len(pairs), _PAIRS_PER_BATCH):
            batch = pairs[start : start + _PAIRS_PER_BATCH]
            first = measured.miniatures.read(positions[batch[:, 0]])
            second = measured.miniatures.read(positions[batch[:, 1]])
            similarities[start : start + len(batch)] = aligned_similarity(first, second)
            advance(len(batch))
    return similarities
