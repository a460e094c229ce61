"""Measures the images' pixels, and finds the versions of each picture: its copies, crops and recolourings.

The assets `judgements` and `image_issues` both need this. Whichever runs first saves its work for the other.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.engine.context import Context
from curation_pipeline.core.store.layout import VERSION_SEARCH_FOLDER
from curation_pipeline.core.store.vectors import pack_ids

if TYPE_CHECKING:
    from curation_pipeline.mining.image_issues.measure_cache import CachedMeasures


class MeasuredPictures(NamedTuple):
    """What the pixels of a project's images show.

    Attributes:
        measures: Each image's sharpness, brightness and the like, and the error of each that failed to decode.
        image_ids: [images] The sorted ids of the distinct images that have measures, each packed as 32 bytes.
        clusters: [images] A number for each of those. The versions of one picture have the same number.
    """

    measures: "CachedMeasures"
    image_ids: np.ndarray
    clusters: np.ndarray


def measure_and_cluster(context: Context, images: pa.Table, departed: pa.Table) -> MeasuredPictures:
    """Measures and clusters these rows of the table `raw_images`, decoding only those with no cached measures.

    The `departed` images, which were answered about and are gone, take part as far as their measures are cached. So
    deleting one frame of a burst does not part the frames that it joined.
    """
    from curation_pipeline.mining.image_issues.measure_cache import measure_missing
    from curation_pipeline.mining.image_issues.versions import version_clusters

    image_ids = np.unique(pack_ids(images["image_id"]))
    measured_earlier = context.pop_early_work("image_issues")
    measures = measure_missing(
        context.cache, context.work_path, context.inputs.sources, images, image_ids, context.workers, measured_earlier
    )
    decoded_ids = image_ids[~np.isin(image_ids, pack_ids(measures.failures))]
    departed_ids = pack_ids(departed["image_id"])
    spaces = (measures.values, measures.miniatures, measures.colours)
    is_measured = np.all([space.locate(departed_ids) >= 0 for space in spaces], axis=0)
    clustered_ids = np.union1d(decoded_ids, departed_ids[is_measured])
    min_similarity = context.config.review.duplicate_cosine
    clusters = version_clusters(measures, clustered_ids, min_similarity, context.memo_path(VERSION_SEARCH_FOLDER))
    return MeasuredPictures(measures, clustered_ids, clusters)
