"""The asset `image_issues`: the faults that can be seen in an image without any label.

An image is *outlying* if its embedding is far from all others. A *cluster* is a picture with its copies and crops.
"""

from typing import Annotated

import numpy as np

from curation_pipeline.assets import files
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.learning import EmbeddingsInput
from curation_pipeline.assets.picture_versions import measure_and_cluster
from curation_pipeline.core.store.layout import OUTLIER_SEARCH_FOLDER
from curation_pipeline.core.store.schemas import DEPARTED_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.stored import departed_images
from curation_pipeline.images.raw_images_output import RawImages


@asset(settings=["cache", "review.duplicate_cosine"], files=[files.UNDECODABLE])
def image_issues(
    context: Context,
    raw_images: RawImages,
    judgements: Annotated[Output | None, Only((f"{DEPARTED_TABLE}.parquet",))],
    image_embeddings: EmbeddingsInput,
) -> Tables:
    """Blank, dark, bright, blurry, small, oddly shaped and outlying images, and copies. It needs no labels."""
    from curation_pipeline.mining.image_issues.issue_table import issue_table

    usable_images = raw_images.usable()
    pictures = measure_and_cluster(context, usable_images, departed_images(judgements))
    is_present = np.isin(pictures.image_ids, pack_ids(usable_images["image_id"]))
    clusters = pictures.clusters[is_present]
    memo_folder = context.memo_path(OUTLIER_SEARCH_FOLDER)
    return issue_table(usable_images, pictures.measures, clusters, image_embeddings.open(), memo_folder)
