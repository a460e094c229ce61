"""Keeping the passwords and signatures of the URLs in feedback files out of what is stored."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.urls import has_secrets, stands_for_secret_url, storable_name, without_secrets
from curation_pipeline.feedback.arrays import (
    Column,
    as_array,
    as_numpy,
    iter_values,
    list_array,
    list_sizes,
    map_texts,
    offsets_from_sizes,
)
from curation_pipeline.feedback.names.lookup import FoundImages, ImageFinder, name_key
from curation_pipeline.images.scan_records import IMAGE_REFERENCE_KEY

# Prompts, raters and labels are the user's own words, and part of ids and decisions.
_MAY_HOLD_URLS = ("fields", "group", "reason")


class NamesWithLinks(ImageFinder):
    """Also finds the images that rows point to by a URL with a secret, which `raw_images` holds by its `link_name`."""

    def find(self, keys: pa.Array, folders: Column) -> FoundImages:
        if self._linked:
            keys = map_texts(lambda key: self._linked.get(storable_name(key), key), keys)
        return super().find(keys, folders)

    @cached_property
    def _linked(self) -> dict[str, str]:
        """For each such name, a key that names the image by its content."""
        images = self.images.take(_with_urls(self.images["file"]))
        return {
            image["file"]: name_key(
                {IMAGE_REFERENCE_KEY: image["image_id"], "name": image["path"], "reason": image["reason"]}
            )
            for image in images.to_pylist()
            if stands_for_secret_url(image["file"])
        }


def holds_secrets(parsed: pa.Table, attachments: Iterable[str]) -> bool:
    """Whether a file's parsed records do, whose `fields` hold every cell, or the locations of its masks."""
    return any(map(has_secrets, chain(attachments, iter_values(parsed["fields"].take(_with_urls(parsed["fields"]))))))


def judgements_without_secrets(table: pa.Table) -> pa.Table:
    columns = {name: _cleaned(table[name]) for name in _MAY_HOLD_URLS}
    if len(_with_urls(paths := pc.list_flatten(table["paths"]))):
        columns["paths"] = list_array(offsets_from_sizes(list_sizes(table["paths"])), _cleaned(paths))
    for name, column in columns.items():
        table = table.set_column(table.schema.get_field_index(name), table.schema.field(name), column)
    return table


def _with_urls(texts: Column) -> np.ndarray:
    return np.flatnonzero(as_numpy(pc.fill_null(pc.match_substring_regex(texts, "://.*[?#@]"), False)))


def _cleaned(texts: Column) -> Column:
    if not len(rows := _with_urls(texts)):
        return texts
    cleaned, chosen = (
        pa.array(map(without_secrets, iter_values(texts.take(rows))), texts.type),
        np.zeros(len(texts), bool),
    )
    chosen[rows] = True
    return pc.replace_with_mask(as_array(texts), pa.array(chosen), cleaned)
