"""Leaving out of what is shown the labels whose pictures have been deleted. They still teach, but cannot be judged."""

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import any_in_list


def about_present_images(judgements: pa.Table, files: pa.Table) -> pa.Table:
    """Returns the rows of `judgements` whose `image_ids` are all in the column `image_id` of `files`."""
    judged_ids = pc.list_flatten(judgements["image_ids"])
    missing_ids = judged_ids.filter(pc.invert(pc.is_in(judged_ids, files["image_id"].combine_chunks())))
    return judgements.filter(pa.array(~any_in_list(judgements["image_ids"], missing_ids)))
