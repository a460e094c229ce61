"""Finds the *departed* images: those that an answer names by id, and that no file of the project holds any more.

People delete the pictures that they disliked, and a model that lost those answers would know only what they like. An
id is a hash of the file's bytes, so the answer still says which picture it was about, and the cache still has that
picture's vectors. An edited picture has a new id, and its earlier form is departed.

A label that names its image by path gets no such treatment. A path that matches nothing may as well be a typing
mistake, and a new file may take it at any time.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import Column, iter_values
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.names.keys import JSON_KEY_PREFIX, parse_key
from curation_pipeline.images.catalog import IMAGE_ID_PATTERN, RAW_IMAGES_SCHEMA


def find_departed(
    names: Iterable[Column], raw_images: pa.Table, earlier_listings: Iterable[pa.Table], sources: Sequence[str]
) -> pa.Table:
    """Returns the row that each departed image had in `raw_images`, sorted by id.

    With that row, an answer keeps the prompt of the image's caption, and the split that its folder stated.

    Args:
        names: For each feedback file, each record's list of the keys that name its images.
        raw_images: The table of the project's images.
        earlier_listings: Earlier tables of that sort, the newest first. They are read only as far as needed. An image
            that none of them lists gets a row with just the path that its answer gives.
        sources: The labels of the project's image sources.
    """
    path_by_id = _paths_of_absent_images(names, raw_images)
    rows: dict[str, dict[str, Any]] = {}
    for listing in earlier_listings if path_by_id else ():
        is_wanted = pc.field("image_id").isin(list(path_by_id.keys() - rows.keys()))
        for row in listing.filter(is_wanted & pc.field("source").isin(sources)).to_pylist():
            rows.setdefault(row["image_id"], row)
        if len(rows) == len(path_by_id):
            break
    for image_id, path in path_by_id.items():
        bare_row = {"image_id": image_id, "path": path, "status": OK, "source": sources[0], "file": path}
        rows.setdefault(image_id, bare_row)
    return pa.Table.from_pylist([rows[image_id] for image_id in sorted(rows)], RAW_IMAGES_SCHEMA)


def _paths_of_absent_images(names: Iterable[Column], raw_images: pa.Table) -> dict[str, str]:
    """Returns, for each id that the records name and `raw_images` lacks, the path that came with it."""
    path_by_id: dict[str, str] = {}
    for lists in names:
        keys = pc.list_flatten(lists)
        references = keys.filter(pc.starts_with(keys, JSON_KEY_PREFIX)).unique()
        for cell in map(parse_key, iter_values(references)):
            if cell.image_id and not cell.reason and re.fullmatch(IMAGE_ID_PATTERN, cell.image_id):
                path_by_id.setdefault(cell.image_id, cell.name)
    ids = pa.array(path_by_id.keys(), pa.string())
    absent_ids = ids.filter(pc.invert(pc.is_in(ids, raw_images["image_id"])))
    return {image_id: path_by_id[image_id] for image_id in absent_ids.to_pylist()}
