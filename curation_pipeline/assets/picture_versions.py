"""What `judgements` and `image_issues` both need of the pixels. Whichever comes first does the work."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.engine.context import Context
from curation_pipeline.core.store.layout import VERSION_SEARCH_FOLDER
from curation_pipeline.core.store.vectors import pack_ids

if TYPE_CHECKING:
    from curation_pipeline.mining.image_issues.measures import CachedMeasures


def measure_and_cluster(context: Context, files: pa.Table) -> tuple["CachedMeasures", np.ndarray, np.ndarray]:
    """Returns the measures of these rows of `raw_images`, the sorted ids of those that decode, and each one's cluster.

    The versions of one picture share a cluster.
    """
    from curation_pipeline.mining.image_issues.measures import measure_missing
    from curation_pipeline.mining.image_issues.versions import version_clusters

    ids = np.unique(pack_ids(files["image_id"]))
    begun = context.pop_early_work("image_issues")
    sources = context.inputs.sources
    measured = measure_missing(context.cache, context.work_path, sources, files, ids, context.workers, begun)
    decoded = ids[~np.isin(ids, pack_ids(measured.failures))]
    min_similarity = context.config.review.duplicate_cosine
    return (
        measured,
        decoded,
        version_clusters(measured, decoded, min_similarity, context.memo_path(VERSION_SEARCH_FOLDER)),
    )
