"""Finding, among this project's images, versions of the images that a checkpoint was trained on.

A checkpoint holds only hashes of its training images, since small pictures of them would travel with every copy of it.
Their measures are taken from the cache of the project that trained it, where that is at hand.
"""

from pathlib import Path

import numpy as np

from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE
from curation_pipeline.mining.image_issues.measures import SPACES, CachedMeasures
from curation_pipeline.mining.image_issues.versions import version_clusters
from curation_pipeline.reward.arrays.hashing import hash_ids
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys

_IMAGES_IN_SHARD = 8192


def seen_with_versions(
    seen: TrainingSetKeys | None,
    checkpoint: Path,
    ids: np.ndarray,
    cache: VectorCache,
    min_similarity: float,
    memo_folder: Path,
) -> TrainingSetKeys | None:
    """Returns what a checkpoint has `seen`, and with it those of the packed `ids` that are versions of that.

    `checkpoint` is its folder in the project that trained it, and `cache` is this project's.
    """
    if seen is None:
        return None
    its_work_folder = checkpoint.resolve().parent.parent
    _copy_measures(seen, VectorCache(its_work_folder / "cache"), cache)
    values, miniatures, colours = map(cache.space, SPACES)
    measured = _measured_ids(cache)
    compared = measured[seen.has_images(measured) | np.isin(measured, ids)]
    cluster = version_clusters(
        CachedMeasures(values, miniatures, colours, set(), {}), compared, min_similarity, memo_folder
    )
    versions = compared[np.isin(cluster, cluster[seen.has_images(compared)])]
    return seen._replace(images=np.union1d(seen.images, hash_ids(versions)))


def _copy_measures(seen: TrainingSetKeys, source: VectorCache, target: VectorCache) -> None:
    """Copies the measures of the seen images that the `target` lacks."""
    available = _measured_ids(source)
    wanted = np.setdiff1d(available[seen.has_images(available)], _measured_ids(target))
    for description in SPACES:
        origin, destination = source.space(description), target.space(description)
        for start in range(0, len(wanted), _IMAGES_IN_SHARD):
            shard = wanted[start : start + _IMAGES_IN_SHARD]
            destination.add(shard, origin.read(origin.require(shard)))


def _measured_ids(cache: VectorCache) -> np.ndarray:
    """Returns the sorted, packed ids of the images that have all their measures in the cache."""
    first, *others = map(cache.space, SPACES)
    ids = np.unique(np.concatenate([np.zeros(0, PACKED_ID_DTYPE), *(shard.ids for shard in first.shards)]))
    return ids[np.all([space.locate(ids) >= 0 for space in others], axis=0)]
