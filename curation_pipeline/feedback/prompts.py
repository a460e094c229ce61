"""Works out the prompts under which each image file is scored."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages


def files_and_prompts(images: RawImages, judgements: Judgements) -> pa.Table:
    """Returns a row for each usable image file and each prompt that it is scored under.

    A file's prompts are the one from its caption and those that it was judged under. A file with neither takes the
    prompts that identical files were judged under. Failing those too, it has one row with a null prompt.

    The columns are `image_id`, `path`, `source` and `prompt`.
    """
    files = images.usable().select(["image_id", "path", "source", "prompt"])
    is_sound = pc.is_in(judgements["status"], pa.array([OK, SET_ASIDE]))
    gives_prompt = pc.and_(is_sound, judgements["prompt"].is_valid())
    if not pc.any(gives_prompt).as_py():
        return files

    # The tables are joined as numbers, which take a tenth of the memory. A prompt's number is its position in
    # `prompts`, and an id's or a path's is the position of the first file that has it.
    prompts = pc.unique(pa.chunked_array([*files["prompt"].chunks, *judgements["prompt"].chunks])).drop_null().sort()
    judged = _judged_images(judgements, gives_prompt, files, prompts)
    numbered_files = pa.table(
        {
            "image_id": pc.index_in(files["image_id"], files["image_id"]),
            "path": pc.index_in(files["path"], files["path"]),
            "file": np.arange(len(files)),
        }
    )
    captioned = pa.table({"file": numbered_files["file"], "prompt": pc.index_in(files["prompt"], prompts)}).drop_null()
    judged_by_path = numbered_files.join(judged, ["image_id", "path"], join_type="inner")
    direct = pa.concat_tables([captioned, judged_by_path.select(["file", "prompt"])])
    without_prompt = numbered_files.join(direct, "file", join_type="left anti")
    from_copies = without_prompt.join(judged.drop_columns("path"), "image_id", join_type="left outer")

    pairs = _distinct_rows(pa.concat_tables([direct, from_copies.select(["file", "prompt"])]))
    pairs = pairs.sort_by([("file", "ascending"), ("prompt", "ascending")])
    return files.drop_columns("prompt").take(pairs["file"]).append_column("prompt", prompts.take(pairs["prompt"]))


def _judged_images(judgements: Judgements, is_wanted: pa.ChunkedArray, files: pa.Table, prompts: pa.Array) -> pa.Table:
    """Returns each distinct `image_id`, `path` and `prompt` of the judgements for which `is_wanted` is true.

    An id or a path is given as the first row of `files` that has it, and a prompt as its position in `prompts`.
    """
    image_ids = pc.list_flatten(judgements["image_ids"].filter(is_wanted))
    paths = pc.list_flatten(judgements.detail("paths").filter(is_wanted))
    row_of_image = pc.list_parent_indices(judgements["image_ids"])
    row_of_image = row_of_image.filter(is_wanted.take(row_of_image))
    columns = {
        "image_id": pc.index_in(image_ids, files["image_id"]),
        "path": pc.index_in(paths, files["path"]),
        "prompt": pc.index_in(judgements["prompt"], prompts).take(row_of_image),
    }
    return _distinct_rows(pa.table(columns))


def _distinct_rows(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names).aggregate([])
