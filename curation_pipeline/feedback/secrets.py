"""Keeps the passwords and signatures of the URLs in feedback files out of everything that is stored."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
from curation_pipeline.feedback.names.keys import image_reference, name_key
from curation_pipeline.feedback.names.lookup import FoundImages, ImageFinder
from curation_pipeline.urls import has_secrets, stands_for_secret_url, storable_name, without_secrets

# Prompts, raters and labels stay as they are: they are the user's own words, and part of ids and decisions.
_COLUMNS_TO_CLEAN = ("fields", "group", "reason")
_URL_THAT_MAY_HOLD_SECRETS = "://.*[?#@]"


class SecretUrlFinder(ImageFinder):
    """An `ImageFinder` that also finds the images that rows point to by a URL with a password or a signature.

    `raw_images`, the table of the project's images, holds such an image under a stand-in name without the secret, so
    the URL itself would match nothing. A *key* is a cell that names an image, as one text.
    """

    def find(self, keys: pa.Array, folders: Column) -> FoundImages:
        """Looks up names as `ImageFinder.find` does, after replacing each such URL with its image's id."""
        if self._keys_by_stand_in:
            keys = map_texts(lambda key: self._keys_by_stand_in.get(storable_name(key), key), keys)
        return super().find(keys, folders)

    @cached_property
    def _keys_by_stand_in(self) -> dict[str, str]:
        """For each stand-in name, a key that names the image by its id."""
        images = self.images.take(_rows_that_may_hold_secrets(self.images["file"]))
        return {
            image["file"]: name_key(image_reference(image["image_id"], image["path"], image["reason"]))
            for image in images.to_pylist()
            if stands_for_secret_url(image["file"])
        }


def holds_secrets(parsed: pa.Table, attachments: Iterable[str]) -> bool:
    """Whether a URL with a secret is in any cell of a file's parsed records, or in `attachments`, its masks' paths."""
    records = parsed["fields"]  # each with all of its cells, as JSON
    suspects = iter_values(records.take(_rows_that_may_hold_secrets(records)))
    return any(map(has_secrets, chain(attachments, suspects)))


def judgements_without_secrets(table: pa.Table) -> pa.Table:
    """Returns the judgements with no password or signature in their records, groups, reasons and images' paths."""
    columns = {name: _texts_without_secrets(table[name]) for name in _COLUMNS_TO_CLEAN}
    paths = pc.list_flatten(table["paths"])
    if len(_rows_that_may_hold_secrets(paths)):
        columns["paths"] = list_array(offsets_from_sizes(list_sizes(table["paths"])), _texts_without_secrets(paths))
    for name, column in columns.items():
        table = table.set_column(table.schema.get_field_index(name), table.schema.field(name), column)
    return table


def _rows_that_may_hold_secrets(texts: Column) -> np.ndarray:
    """Returns the positions of the texts with a URL that has a login, a query or a fragment. It is a quick filter."""
    return np.flatnonzero(as_numpy(pc.fill_null(pc.match_substring_regex(texts, _URL_THAT_MAY_HOLD_SECRETS), False)))


def _texts_without_secrets(texts: Column) -> Column:
    """Returns the column with the secrets taken out of every URL in it."""
    rows = _rows_that_may_hold_secrets(texts)
    if not len(rows):
        return texts
    cleaned = pa.array(map(without_secrets, iter_values(texts.take(rows))), texts.type)
    is_replaced = np.zeros(len(texts), bool)
    is_replaced[rows] = True
    return pc.replace_with_mask(as_array(texts), pa.array(is_replaced), cleaned)
