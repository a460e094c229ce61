"""Finding labelled images among scored rows. An *item* is an image under one prompt, or under none."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import as_numpy, list_sizes


class LabelledItems:
    """The distinct items that some judgements are about, numbered from 0.

    Attributes:
        table: Each item's `image_id` and `prompt`.
    """

    def __init__(self, judgements: Sequence[pa.Table], scored_ids: pa.ChunkedArray) -> None:
        """Gathers the items of these tables of judgements, without any whose image is not among `scored_ids`."""
        judged = pa.concat_tables([_judged_images(table) for table in judgements])
        scored = judged.filter(pc.is_in(judged["image_id"], scored_ids))
        self.table = scored.group_by(["image_id", "prompt"], use_threads=False).aggregate([])

    def __len__(self) -> int:
        return len(self.table)

    def numbers_in(self, judgements: pa.Table) -> np.ndarray:
        """Returns the item's number for each image of each judgement, end to end; -1 for an image with no score."""
        return find_same_item(_judged_images(judgements), self.table)


def find_same_item(wanted: pa.Table, among: pa.Table) -> np.ndarray:
    """Returns int [wanted]: the first row of `among` with the same `image_id` and `prompt`, or -1 if there is none."""

    def item_keys(table: pa.Table) -> pa.ChunkedArray:
        """One number for each image and prompt, which is null if `among` lacks either."""
        image_numbers = pc.index_in(table["image_id"], among["image_id"]).cast(pa.int64())
        prompt_numbers = pc.index_in(table["prompt"], among["prompt"])
        return pc.add(pc.multiply(image_numbers, len(among)), prompt_numbers)

    return as_numpy(pc.index_in(item_keys(wanted), item_keys(among)).fill_null(-1))


def find_same_item_or_image(wanted: pa.Table, among: pa.Table) -> np.ndarray:
    """Returns int [wanted]: the row of `among` with the same image and prompt, else the first with that image, or -1.

    A label holds for its image under any caption.
    """
    same_item = find_same_item(wanted, among)
    same_image = as_numpy(pc.index_in(wanted["image_id"], among["image_id"]).fill_null(-1))
    return np.where(same_item >= 0, same_item, same_image)


def _judged_images(judgements: pa.Table) -> pa.Table:
    """Returns a row with an `image_id` and a `prompt` for each image of each judgement."""
    id_lists = judgements["image_ids"]
    judgement_of_image = np.repeat(np.arange(len(judgements)), list_sizes(id_lists))
    return pa.table({"image_id": pc.list_flatten(id_lists), "prompt": judgements["prompt"].take(judgement_of_image)})
