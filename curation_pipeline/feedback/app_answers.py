"""The split of the answers that were given in the app. They all train, so that none of a user's effort is left out.

A split is *named* if the user states it, as by a `split` column, `test.csv` or a folder `test/`. Otherwise it is
*hashed* from the judgement's *group*, which is usually its prompt. A *picture* is an image with its copies and crops.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.arrays import CodedLists, Column, as_numpy, rows_equal, with_values
from curation_pipeline.feedback.judgements import OK, set_aside
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.versions import Versions

HELD_OUT_PICTURE = "one of its images, or a version of it, is held out for testing or validation"  # a `reason`


def is_from_app(entry: FeedbackSettings) -> bool:
    """Whether an item of `feedback` reads one of the app's files of answers."""
    return entry.format == "curation_ui"


def with_app_answers_in_training(
    table: pa.Table, images: CodedLists, versions: Versions, entries: Sequence[FeedbackSettings]
) -> pa.Table:
    """Moves the app's answers to the training split, unless they are about a picture that the user has held out.

    Nothing leaks either way. An answer about a picture of a named test or validation row is set aside. And a hashed
    group that shares a picture with one of the other answers goes to training with it.

    Args:
        table: The judgements, with the column `split_is_hashed`, which is false where the split is named.
        images: The image ids of each judgement.
        versions: Which images are versions of one picture.
        entries: The items of `feedback`.
    """
    app_sources = [entry.source for entry in entries if is_from_app(entry)]
    if not app_sources:
        return table
    is_used = rows_equal(table["status"], OK)
    is_answer = is_used & as_numpy(pc.is_in(table["source"], pa.array(app_sources)))
    is_hashed = is_used & as_numpy(table["split_is_hashed"])
    is_named_held_out = is_used & ~is_hashed & ~rows_equal(table["split"], TRAIN)
    codes, code_of_entry = np.unique(images.codes, return_inverse=True)  # not all `texts` are ids: one may be null
    pictures = versions.picture_of(pack_ids(images.texts.take(codes)))
    picture_of_entry = np.unique(pictures, return_inverse=True)[1][code_of_entry]

    def shares_picture_with(is_wanted: np.ndarray) -> np.ndarray:
        """Returns [rows]: whether each has a picture of any of the rows for which `is_wanted` [rows] holds."""
        is_shared = np.isin(picture_of_entry, picture_of_entry[is_wanted[images.row_of_entry]])
        return np.bincount(images.row_of_entry[is_shared], minlength=len(table)) > 0

    would_train = is_answer & ~is_named_held_out
    would_leak = would_train & shares_picture_with(is_named_held_out)
    trains = would_train & ~would_leak
    answered_groups = table["group"].filter(is_hashed & shares_picture_with(trains)).unique()
    moved_rows = np.flatnonzero(is_hashed & as_numpy(pc.is_in(table["group"], answered_groups)))
    in_training = {"split": pa.repeat(TRAIN, len(moved_rows)), "split_is_hashed": pa.repeat(False, len(moved_rows))}
    return set_aside(with_values(table, moved_rows, in_training), np.flatnonzero(would_leak), HELD_OUT_PICTURE)


def held_out_by_name(judgements: Judgements, app_sources: pa.Array) -> Column:
    """Returns the ids of the images in the stored test and validation rows whose split is named.

    A table of an earlier release does not say which those are. There, all count that are not from the `app_sources`.
    """
    is_held_out = rows_equal(judgements["status"], OK) & ~rows_equal(judgements["split"], TRAIN)
    if "split_is_hashed" in pq.read_schema(judgements.output.folder / f"{DETAILS_TABLE}.parquet").names:
        is_hashed = judgements.detail("split_is_hashed")
    else:
        is_hashed = pc.is_in(judgements["source"], app_sources)
    return pc.list_flatten(judgements["image_ids"].filter(is_held_out & ~as_numpy(is_hashed))).unique()
