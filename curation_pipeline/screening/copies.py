"""Clusters of copies. The encoder and a tiny layout propose pairs, and aligning their pixels decides."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch

from curation_pipeline.encoders.views import Embeddings
from curation_pipeline.mining.duplicates import CentredVectors, joined_clusters
from curation_pipeline.mining.neighbours import earlier_neighbours
from curation_pipeline.reward.hashing import id_keys, mixed_keys
from curation_pipeline.screening.alignment import are_copies
from curation_pipeline.store.vectors import VectorSpace

COMPARED = pa.schema({"pair": pa.uint64(), "same": pa.bool_()})
_MOST_EXACT, _BLOCK = 20_000, 512
_BY_ENCODER, _BY_LAYOUT = (3, 0.4), (2, 0.9)  # how many neighbours are proposed, and from what cosine


def copy_clusters(
    ids: np.ndarray, layouts: np.ndarray, miniatures: VectorSpace, embeddings: Embeddings | None, known: pa.Table
) -> tuple[np.ndarray, pa.Table]:
    """A cluster number for each of the sorted, packed ids, and the `COMPARED` pairs, which are `known` next time."""
    if len(ids) < 2:
        return np.arange(len(ids)), COMPARED.empty_table()
    layouts = layouts - layouts.mean(1, keepdims=True)
    layouts /= np.linalg.norm(layouts, axis=1, keepdims=True).clip(1e-6)
    proposed = [_nearest_pairs(layouts.__getitem__, len(ids), *_BY_LAYOUT)]
    if embeddings is not None:
        proposed.append(_nearest_pairs(_reader(CentredVectors(embeddings, ids)), len(ids), *_BY_ENCODER))
    pairs = np.sort(np.concatenate(proposed), axis=1)
    keys, first = np.unique(mixed_keys(*id_keys(ids)[pairs.T]), return_index=True)
    pairs, positions = pairs[first], miniatures.require(ids)
    earlier = known["pair"].to_numpy()
    same = np.isin(keys, earlier[known["same"].to_numpy()])
    new = np.flatnonzero(~np.isin(keys, earlier))
    for start in range(0, len(new), _BLOCK):
        block = new[start : start + _BLOCK]
        same[block] = are_copies(*(miniatures.read(positions[side]) for side in pairs[block].T))
    return joined_clusters(np.arange(len(ids)), pairs[same]), pa.table([keys, same], schema=COMPARED)


def _reader(vectors: CentredVectors) -> Callable[[np.ndarray], np.ndarray]:
    """Large sets are searched by short random sketches of their vectors."""
    if vectors.count <= _MOST_EXACT:
        return lambda images: vectors.read(images).numpy()
    return vectors.sketch


def _nearest_pairs(read: Callable[[np.ndarray], np.ndarray], count: int, most: int, least_cosine: float) -> np.ndarray:
    """[n, 2]: each image with its nearest few."""
    if count > _MOST_EXACT:
        nearest = earlier_neighbours(read, count, least_cosine)[:, : most - 1]  # about half are later ones
    else:
        vectors, parts = torch.from_numpy(read(np.arange(count))), []
        for start in range(0, count, _BLOCK):
            cosines = vectors[start : start + _BLOCK] @ vectors.T
            cosines.diagonal(start).fill_(-1)
            best, found = cosines.topk(min(most, count - 1))
            parts.append(found.masked_fill(best < least_cosine, -1).numpy())
        nearest = np.concatenate(parts)
    images, places = np.nonzero(nearest >= 0)
    return np.column_stack([images, nearest[images, places]])
