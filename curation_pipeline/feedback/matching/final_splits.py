"""Two corrections to the splits of a table of judgements: something must train, and no image may leak.

An *aspect* is what is judged, such as quality. Unless the user states a judgement's split, it follows from a hash of
its group, which is usually its prompt. To *set aside* a judgement is to keep its row but not use it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.core.store.vectors import pack_ids, unpack_ids
from curation_pipeline.feedback.arrays import CodedLists, as_numpy, concat_texts, rows_equal, with_values
from curation_pipeline.feedback.judgements import OK, set_aside
from curation_pipeline.feedback.splits.assignment import TRAIN, find_overlaps, hashed_splits
from curation_pipeline.feedback.versions import Versions


def split_by_image_where_nothing_trains(
    table: pa.Table, images: CodedLists, versions: Versions, shares: SplitSettings
) -> tuple[pa.Table, list[str]]:
    """Splits an aspect again by its images, if the hash of its prompts or groups left it no training rows.

    That may happen with one prompt for everything. The first try hashes the picture that each judgement's lowest image
    id shows, which keeps versions of one picture, such as its crops, together. If still nothing trains, the second
    hashes that id itself. Splits that the user stated are never changed.

    Args:
        table: The judgements, with the column `split_is_hashed`, which is false where the user stated the split.
        images: The image ids of each judgement.
        versions: Which images are versions of one picture.
        shares: The shares of the validation and test splits.

    Returns:
        The table, and the aspects that have gained training rows.
    """
    is_used = rows_equal(table["status"], OK)
    aspects = table["aspect"]
    resplit_aspects = set[str]()
    for kept_together in (versions, Versions()):
        trained_aspects = aspects.filter(is_used & rows_equal(table["split"], TRAIN)).unique()
        aspect_trains = as_numpy(pc.is_in(aspects, trained_aspects))
        rows = np.flatnonzero(is_used & as_numpy(table["split_is_hashed"]) & ~aspect_trains)
        if not len(rows):
            break
        lowest_image_ids = pack_ids(images.texts.take(images.take(rows).reduce(np.minimum)))
        pictures = pa.array(unpack_ids(kept_together.picture_of(lowest_image_ids)))
        splits = hashed_splits(pictures, shares)
        resplit_aspects.update(aspects.take(rows).filter(pc.equal(splits, TRAIN)).unique().to_pylist())
        table = with_values(table, rows, {"split": splits})
    return table, sorted(resplit_aspects)


def set_aside_overlaps(table: pa.Table, images: CodedLists) -> tuple[pa.Table, bool]:
    """Sets aside each judgement that shares an image with a later split, in the order train, validation, test.

    `images` holds the image ids of each judgement.

    Returns:
        The table, and whether the splits still share images. They do if parting them would cost too many judgements.
    """
    used_rows = np.flatnonzero(rows_equal(table["status"], OK))
    losers, winning_splits, stay_shared = find_overlaps(table["split"].take(used_rows), images.take(used_rows))
    reasons = concat_texts("one of its images is also in the ", winning_splits, " split")
    return set_aside(table, used_rows[losers], reasons), stay_shared
