"""Finding, among a project's images, the copies, crops and other versions of those that a checkpoint was trained on.

Versions are found by the images' *measures*, which include small grey pictures of them. A checkpoint holds only hashes
of its training images, since such pictures would travel with every copy of it. So their measures must be in this
project's cache, or in the folder `cache` of the work folder that the checkpoint lies in. No versions are found of a
training image whose measures are in neither.
"""

from pathlib import Path

import numpy as np

from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE
from curation_pipeline.mining.image_issues.measure_cache import IMAGES_PER_SHARD, CachedMeasures, open_measure_spaces
from curation_pipeline.mining.image_issues.versions import version_clusters
from curation_pipeline.reward.arrays.hashing import hash_ids
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys


def seen_with_versions(
    seen: TrainingSetKeys | None,
    checkpoint: Path,
    ids: np.ndarray,
    cache: VectorCache,
    min_similarity: float,
    memo_folder: Path,
) -> TrainingSetKeys | None:
    """Returns a checkpoint's training set, widened by the images that are versions of those in it.

    Args:
        seen: The hashes of what the checkpoint was trained on. None, if that is unknown, is returned as it is.
        checkpoint: Its folder, in the work folder of the project that trained it.
        ids: The ids, packed as 32 bytes each, of the images that may be such versions.
        cache: This project's cache, which has their measures. The training images' measures are copied into it.
        min_similarity: The cosine of aligned edges from which two images are versions of each other.
        memo_folder: Where the comparisons are remembered.
    """
    if seen is None:
        return None
    training_workdir = checkpoint.resolve().parent.parent
    _copy_training_measures(seen, VectorCache(training_workdir / "cache"), cache)

    values, miniatures, colours = open_measure_spaces(cache)
    measures = CachedMeasures(values, miniatures, colours, computed=set(), failures={})
    measured_ids = _measured_ids(cache)
    compared_ids = measured_ids[seen.has_images(measured_ids) | np.isin(measured_ids, ids)]
    cluster = version_clusters(measures, compared_ids, min_similarity, memo_folder)
    trained_clusters = cluster[seen.has_images(compared_ids)]
    version_ids = compared_ids[np.isin(cluster, trained_clusters)]
    return seen._replace(images=np.union1d(seen.images, hash_ids(version_ids)))


def _copy_training_measures(seen: TrainingSetKeys, source: VectorCache, target: VectorCache) -> None:
    """Copies the measures of the training images that the `source` cache has and the `target` lacks."""
    available_ids = _measured_ids(source)
    wanted_ids = np.setdiff1d(available_ids[seen.has_images(available_ids)], _measured_ids(target))
    for source_space, target_space in zip(open_measure_spaces(source), open_measure_spaces(target), strict=True):
        for start in range(0, len(wanted_ids), IMAGES_PER_SHARD):
            shard_ids = wanted_ids[start : start + IMAGES_PER_SHARD]
            target_space.add(shard_ids, source_space.read(source_space.require(shard_ids)))


def _measured_ids(cache: VectorCache) -> np.ndarray:
    """Returns the sorted, packed ids of the images that have all their measures in the cache."""
    first_space, *other_spaces = open_measure_spaces(cache)
    no_ids = np.zeros(0, PACKED_ID_DTYPE)
    ids = np.unique(np.concatenate([no_ids, *(shard.ids for shard in first_space.shards)]))
    is_in_all_spaces = np.all([space.locate(ids) >= 0 for space in other_spaces], axis=0)
    return ids[is_in_all_spaces]
