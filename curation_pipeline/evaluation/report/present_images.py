"""Leaving out of what is shown the labels whose pictures have been deleted. They still teach, but cannot be judged."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def about_present_images(judgements: pa.Table, files: pa.Table) -> pa.Table:
    """Returns the rows of `judgements` whose `image_ids` are all in the column `image_id` of `files`."""
    image_ids = judgements["image_ids"]
    is_missing = pc.invert(pc.is_in(pc.list_flatten(image_ids), files["image_id"].combine_chunks()))
    is_kept = np.ones(len(judgements), bool)
    is_kept[pc.list_parent_indices(image_ids).filter(is_missing).to_numpy()] = False
    return judgements.filter(pa.array(is_kept))
