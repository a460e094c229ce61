"""Images that are unlike all others: in content, by the pooled vectors, or in texture, by the mid-layer ones.

The *pooled* vector is the encoder's usual output, and the *mid-layer* one summarises its inner blocks. The *reference*
images are the first 2,048 by id, and only they can be an image's neighbours.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.core.store.vectors import VectorSpace
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED

MIN_IMAGES_FOR_OUTLIERS = 30
MAX_REFERENCE_IMAGES = 2048  # each image is compared with at most this many others
_NEIGHBOURS = 15
_IMAGES_PER_BLOCK = 2048
_MAX_COLUMNS = 768  # of a wider vector, only evenly spaced columns are compared
_MAD_TO_STANDARD_DEVIATION = 1.4826  # for a normal distribution
_MIN_STANDARD_DEVIATION = 1e-3


def isolation_scores(embeddings: Embeddings, ids: np.ndarray) -> np.ndarray:
    """Returns how far each image is from its 15 nearest others, in robust standard deviations above the median.

    Args:
        embeddings: The images' cached vectors.
        ids: The images' ids [n], packed as 32 bytes each, and sorted. As they are hashes, the first ones are a random
            sample that new images hardly change.

    Returns:
        [n]: the larger of the scores by the pooled and by the mid-layer vectors. All NaN with under 30 images.
    """
    if len(ids) < MIN_IMAGES_FOR_OUTLIERS:
        return np.full(len(ids), np.nan)
    in_content = _robust_z_scores(_neighbour_distances(embeddings.space(View(POOLED)), ids))
    in_texture = _robust_z_scores(_neighbour_distances(embeddings.space(View(MID)), ids))
    return np.maximum(in_content, in_texture)


def _neighbour_distances(space: VectorSpace, ids: np.ndarray) -> np.ndarray:
    """Returns [n]: the root of 1 less each image's mean cosine with its nearest reference images, itself left out."""
    positions = space.require(ids)
    column_step = math.ceil(space.shape[0] / _MAX_COLUMNS)

    def unit_vectors(images: np.ndarray) -> torch.Tensor:
        vectors = space.read(positions[images])[:, ::column_step]
        return F.normalize(torch.from_numpy(vectors).float(), dim=1)

    references = unit_vectors(np.arange(min(len(ids), MAX_REFERENCE_IMAGES)))
    distances = np.empty(len(ids))
    in_stored_order = np.argsort(positions)  # which is quickest to read
    for images in np.array_split(in_stored_order, len(ids) // _IMAGES_PER_BLOCK + 1):
        cosines = unit_vectors(images) @ references.T
        rows_of_references = np.flatnonzero(images < len(references))
        cosines[rows_of_references, images[rows_of_references]] = -1  # an image is not its own neighbour
        mean_cosines = cosines.topk(_NEIGHBOURS).values.mean(1)
        distances[images] = (1 - mean_cosines).clamp(min=0).sqrt().numpy()
    return distances


def _robust_z_scores(values: np.ndarray) -> np.ndarray:
    """Returns how far each value lies above the median, in standard deviations as the median deviation gives them."""
    deviations = values - np.median(values)
    standard_deviation = _MAD_TO_STANDARD_DEVIATION * float(np.median(np.abs(deviations)))
    return deviations / max(standard_deviation, _MIN_STANDARD_DEVIATION)
