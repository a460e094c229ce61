"""Gives each judgement a `sample_id`, which outlasts sorting its file and correcting its label.

Saved review decisions name judgements by these ids, so how they are made must never change.
"""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import (
    ROWS_AT_ONCE,
    CodedLists,
    Column,
    as_numpy,
    concat_texts,
    factorise,
    json_quoted,
    replace_rows,
)

IDENTITY_COLUMNS = ("source", "kind", "aspect", "image_ids", "paths", "prompt", "rater")  # all that an id depends on
_HEX_DIGITS = 64


def sample_ids(judgements: pa.Table, images: CodedLists) -> Column:
    """Returns the id of each judgement. `images` is the table's `image_ids` as numbers.

    With `digest` for the SHA-256 of a compact JSON list, an id is `digest(identity, repeat)`:

    - `identity` is `digest(source, kind, aspect, images, prompt, rater)`. The images are their ids, or their names if
      they were not found. They are sorted, because in some formats their order is the label.
    - `repeat` counts the judgements that share an identity, from 0.

    The JSON is put together in Arrow, a batch of rows at a time.
    """
    quoted_ids = images.sorted()._replace(texts=json_quoted(images.texts))
    count = len(judgements)
    batches = [np.arange(start, min(start + ROWS_AT_ONCE, count)) for start in range(0, count, ROWS_AT_ONCE)]
    identities = _sha256_of_each(
        _identity_json(judgements.slice(rows[0], len(rows)), quoted_ids.take(rows)) for rows in batches
    )
    repeats = pa.array(_repeat_numbers(identities, judgements["paths"]))
    return _sha256_of_each(
        concat_texts('["', identities.take(rows), '",', repeats.take(rows).cast(pa.string()), "]") for rows in batches
    )


def _identity_json(judgements: pa.Table, quoted_ids: CodedLists) -> Column:
    """Returns `[source,kind,aspect,[images],prompt,rater]` as JSON for each judgement.

    `quoted_ids` has each one's sorted image ids as JSON strings. Where it has none, the images' names stand in.
    """
    unmatched_rows = np.flatnonzero(quoted_ids.sizes == 0)
    names = CodedLists.of(judgements["paths"].take(unmatched_rows)).sorted()
    quoted_names = names._replace(texts=json_quoted(names.texts))
    images = pc.binary_join(quoted_ids.to_arrow(), ",")
    images = replace_rows(images, unmatched_rows, pc.binary_join(quoted_names.to_arrow(), ","))
    source, kind, aspect, prompt, rater = (
        _as_json(judgements[name]) for name in ("source", "kind", "aspect", "prompt", "rater")
    )
    return concat_texts("[", source, ",", kind, ",", aspect, ",[", images, "],", prompt, ",", rater, "]")


def _as_json(texts: Column) -> Column:
    """Returns each text as a JSON string, and a null as the text `null`."""
    codes, distinct_texts = factorise(texts)
    return pc.fill_null(json_quoted(distinct_texts), "null").take(codes)


def _sha256_of_each(batches: Iterable[Column]) -> pa.Array:
    """Returns the SHA-256 of every text in the batches, in hexadecimal. They are written straight into one buffer."""
    hex_digits = bytearray()
    for texts in batches:
        digests = [sha256(text).digest() for text in as_numpy(texts.cast(pa.binary()))]
        hex_digits += b"".join(digests).hex().encode()
    offsets = pa.array(np.arange(0, len(hex_digits) + 1, _HEX_DIGITS), pa.int32())
    return pa.StringArray.from_buffers(len(offsets) - 1, offsets.buffers()[1], pa.py_buffer(hex_digits))


def _repeat_numbers(identities: pa.Array, paths: Column) -> np.ndarray:
    """Returns [rows]: 0, 1, 2, ... among the judgements of each identity.

    They count in the order of their images' paths, so identical files keep their ids when the rows are sorted.
    """
    identity, _ = factorise(identities)
    rows = np.flatnonzero(np.bincount(identity)[identity] > 1)
    joined_paths = pc.binary_join(CodedLists.of(paths.take(rows)).sorted().to_arrow(), "\0")
    sort_keys = pa.table({"identity": identity[rows], "paths": joined_paths})
    rows = rows[as_numpy(pc.sort_indices(sort_keys, [("identity", "ascending"), ("paths", "ascending")]))]
    first_with_same_identity = np.searchsorted(identity[rows], identity[rows])
    repeats = np.zeros(len(identity), int)
    repeats[rows] = np.arange(len(rows)) - first_with_same_identity
    return repeats
