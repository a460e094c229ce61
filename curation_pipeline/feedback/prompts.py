"""Which prompts each image file is scored under."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages


def files_and_prompts(images: RawImages, judgements: Judgements) -> pa.Table:
    """Each usable file under its caption and the prompts that it was judged under; failing those, its copies'.

    The columns are `image_id`, `path`, `source` and `prompt`, which is null for a file that has none.
    """
    files = images.usable().select(["image_id", "path", "source", "prompt"])
    judged = pc.and_(pc.is_in(judgements["status"], pa.array([OK, SET_ASIDE])), judgements["prompt"].is_valid())
    if not pc.any(judged).as_py():
        return files
    # Joined as numbers, which take a tenth of the memory. Prompts are numbered in their sorted order.
    texts = pc.unique(pa.chunked_array([*files["prompt"].chunks, *judgements["prompt"].chunks])).drop_null().sort()
    parents = pc.list_parent_indices(judgements["image_ids"])
    columns = {"image_id": judgements["image_ids"], "path": judgements.detail("paths")}
    entries = {name: pc.index_in(pc.list_flatten(lists.filter(judged)), files[name]) for name, lists in columns.items()}
    entries["prompt"] = pc.index_in(judgements["prompt"], texts).take(parents.filter(judged.take(parents)))
    known = _distinct(pa.table(entries))
    numbered = pa.table(
        {name: pc.index_in(files[name], files[name]) for name in columns} | {"file": np.arange(len(files))}
    )
    captions = pa.table({"file": numbered["file"], "prompt": pc.index_in(files["prompt"], texts)}).drop_null()
    own = pa.concat_tables(
        [captions, numbered.join(known, list(columns), join_type="inner").select(["file", "prompt"])]
    )
    others = numbered.join(own, "file", join_type="left anti").join(known.drop_columns("path"), "image_id")
    found = _distinct(pa.concat_tables([own, others.select(["file", "prompt"])]))
    found = found.sort_by([("file", "ascending"), ("prompt", "ascending")])
    return files.drop_columns("prompt").take(found["file"]).append_column("prompt", texts.take(found["prompt"]))


def _distinct(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names).aggregate([])
