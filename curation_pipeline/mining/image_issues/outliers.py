"""Images that are unlike all others: in content, by the pooled vectors, or in texture, by the mid-layer ones.

The *pooled* vector is the encoder's usual output, and the *mid-layer* one summarises its inner blocks. The *reference*
images are the first 2,048 by id, and only they can be an image's neighbours. Distances are remembered, and measured
again only for the images whose neighbours may have changed.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.store.vectors import VectorSpace, pack_ids, unpack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.mining.image_issues.neighbours import COSINE_ROUNDING

MIN_IMAGES_FOR_OUTLIERS = 30
MAX_REFERENCE_IMAGES = 2048  # each image is compared with at most this many others
_NEIGHBOURS = 15
_IMAGES_PER_BLOCK = 512
_MAX_COLUMNS = 768  # of a wider vector, only evenly spaced columns are compared
_MAD_TO_STANDARD_DEVIATION = 1.4826  # for a normal distribution
_MIN_STANDARD_DEVIATION = 1e-3


def isolation_scores(embeddings: Embeddings, ids: np.ndarray, memo_folder: Path) -> np.ndarray:
    """Returns how far each image is from its 15 nearest others, in robust standard deviations above the median.

    Args:
        embeddings: The images' cached vectors.
        ids: The images' ids [n], packed as 32 bytes each, and sorted. As they are hashes, the first ones are a random
            sample that new images hardly change.
        memo_folder: Where the distances are remembered, so that a later call does only new work.

    Returns:
        [n]: the larger of the scores by the pooled and by the mid-layer vectors. All NaN with under 30 images.
    """
    if len(ids) < MIN_IMAGES_FOR_OUTLIERS:
        return np.full(len(ids), np.nan)
    memo = Memo(memo_folder, module_version(__name__))
    in_content = _robust_z_scores(_neighbour_distances(embeddings.space(View(POOLED)), ids, memo))
    in_texture = _robust_z_scores(_neighbour_distances(embeddings.space(View(MID)), ids, memo))
    return np.maximum(in_content, in_texture)


def _neighbour_distances(space: VectorSpace, ids: np.ndarray, memo: Memo) -> np.ndarray:
    """Returns [n]: the root of 1 less each image's mean cosine with its nearest reference images, itself left out."""
    distances = np.full(len(ids), np.nan)
    last_cosines = np.full(len(ids), np.nan)  # with the farthest of each image's neighbours
    view = space.description["view"]
    if remembered := memo.get(view, space.description):
        images, old_rows = _images_with_same_neighbours(space, ids, remembered.table)
        distances[images] = remembered.table["distance"].to_numpy()[old_rows]
        last_cosines[images] = remembered.table["last_cosine"].to_numpy()[old_rows]

    positions = space.require(ids)
    references = _unit_vectors(space, positions[:MAX_REFERENCE_IMAGES])
    for images in _in_blocks(np.flatnonzero(np.isnan(distances)), positions):
        vectors = _unit_vectors(space, positions[images])
        # BLAS rounds by the shape of a product, and a kept distance must equal one that is measured anew.
        full_block = F.pad(vectors, (0, 0, 0, _IMAGES_PER_BLOCK - len(images)))
        cosines = (full_block @ references.T)[: len(images)]
        rows_of_references = np.flatnonzero(images < len(references))
        cosines[rows_of_references, images[rows_of_references]] = -1  # an image is not its own neighbour
        nearest_cosines = cosines.topk(_NEIGHBOURS).values
        distances[images] = (1 - nearest_cosines.mean(1)).clamp(min=0).sqrt().numpy()
        last_cosines[images] = nearest_cosines[:, -1].numpy()

    if len(ids) > MAX_REFERENCE_IMAGES:  # fewer are quick to measure, and each new one changes the product's shape
        table = pa.table({"image_id": unpack_ids(ids), "distance": distances, "last_cosine": last_cosines})
        memo.put(view, space.description, table, {})
    return distances


def _images_with_same_neighbours(
    space: VectorSpace, ids: np.ndarray, remembered: pa.Table
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images whose remembered distance still holds: their indices [m] into `ids`, and their rows [m].

    It holds unless an image that has joined or left the references is as near as the last neighbour was. `remembered`
    has the sorted `image_id` of each image of an earlier call, and that neighbour's cosine as `last_cosine`.
    """
    old_ids = pack_ids(remembered["image_id"])
    _, images, old_rows = np.intersect1d(ids, old_ids, assume_unique=True, return_indices=True)
    changed_references = space.locate(np.setxor1d(ids[:MAX_REFERENCE_IMAGES], old_ids[:MAX_REFERENCE_IMAGES]))
    if not len(changed_references):
        return images, old_rows
    if (changed_references < 0).any():  # `curation gc` has removed the vector of a former reference
        return images[:0], old_rows[:0]

    changed_vectors = _unit_vectors(space, changed_references)
    positions = space.require(ids[images])
    best_cosines = np.empty(len(images))
    for block in _in_blocks(np.arange(len(images)), positions):
        best_cosines[block] = (_unit_vectors(space, positions[block]) @ changed_vectors.T).amax(1).numpy()
    still_holds = best_cosines < remembered["last_cosine"].to_numpy()[old_rows] - COSINE_ROUNDING
    return images[still_holds], old_rows[still_holds]


def _in_blocks(images: np.ndarray, positions: np.ndarray) -> Iterator[np.ndarray]:
    """Yields these indices into `positions` a block at a time, in the order in which they are quickest to read."""
    in_stored_order = images[np.argsort(positions[images])]
    for start in range(0, len(images), _IMAGES_PER_BLOCK):
        yield in_stored_order[start : start + _IMAGES_PER_BLOCK]


def _unit_vectors(space: VectorSpace, positions: np.ndarray) -> torch.Tensor:
    """Returns the compared columns [n, columns] of the vectors at these positions [n], scaled to length 1."""
    column_step = math.ceil(space.shape[0] / _MAX_COLUMNS)
    vectors = space.read(positions)[:, ::column_step]
    return F.normalize(torch.from_numpy(vectors).float(), dim=1)


def _robust_z_scores(values: np.ndarray) -> np.ndarray:
    """Returns how far each value lies above the median, in standard deviations as the median deviation gives them."""
    deviations = values - np.median(values)
    standard_deviation = _MAD_TO_STANDARD_DEVIATION * float(np.median(np.abs(deviations)))
    return deviations / max(standard_deviation, _MIN_STANDARD_DEVIATION)
