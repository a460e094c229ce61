"""Sample ids, which outlast sorting a file and correcting a label."""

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

IDENTITY = ("source", "kind", "aspect", "image_ids", "paths", "prompt", "rater")
_HEX_DIGITS = 64


def sample_ids(judgements: pa.Table, images: CodedLists) -> Column:
    """Returns `digest(digest(source, kind, aspect, images, prompt, rater), repeat)` for each judgement.

    The images are their ids, or their names where they were not found. They are sorted, because in some formats
    their order is the label.
    """
    ids = images.sorted()._replace(texts=json_quoted(images.texts))
    count = len(judgements)
    parts = [np.arange(start, min(start + ROWS_AT_ONCE, count)) for start in range(0, count, ROWS_AT_ONCE)]
    identities = _hashes(_identity(judgements.slice(rows[0], len(rows)), ids.take(rows)) for rows in parts)
    repeats = pa.array(_repeats(identities, judgements["paths"]))
    return _hashes(
        concat_texts('["', identities.take(rows), '",', repeats.take(rows).cast(pa.string()), "]") for rows in parts
    )


def _identity(judgements: pa.Table, quoted_ids: CodedLists) -> Column:
    """Returns the JSON that `digest` would hash."""
    lost = np.flatnonzero(quoted_ids.sizes == 0)
    paths = CodedLists.of(judgements["paths"].take(lost)).sorted()
    by_name = pc.binary_join(paths._replace(texts=json_quoted(paths.texts)).to_arrow(), ",")
    images = replace_rows(pc.binary_join(quoted_ids.to_arrow(), ","), lost, by_name)
    source, kind, aspect, prompt, rater = (
        _json_values(judgements[name]) for name in ("source", "kind", "aspect", "prompt", "rater")
    )
    return concat_texts("[", source, ",", kind, ",", aspect, ",[", images, "],", prompt, ",", rater, "]")


def _json_values(column: Column) -> Column:
    codes, values = factorise(column)
    return pc.fill_null(json_quoted(values), "null").take(codes)


def _hashes(parts: Iterable[Column]) -> pa.Array:
    """Returns the SHA-256 of each text, in hexadecimal."""
    digits = bytearray()
    for texts in parts:
        digits += b"".join([sha256(text).digest() for text in as_numpy(texts.cast(pa.binary()))]).hex().encode()
    offsets = pa.array(np.arange(0, len(digits) + 1, _HEX_DIGITS), pa.int32())
    return pa.StringArray.from_buffers(len(offsets) - 1, offsets.buffers()[1], pa.py_buffer(digits))


def _repeats(identities: pa.Array, paths: Column) -> np.ndarray:
    """Repeats count in the order of their files' names, so identical files keep their ids when rows are sorted."""
    identity = factorise(identities)[0]
    rows, repeats = np.flatnonzero(np.bincount(identity)[identity] > 1), np.zeros(len(identity), int)
    names = pc.binary_join(CodedLists.of(paths.take(rows)).sorted().to_arrow(), "\0")
    keys = pa.table({"identity": identity[rows], "names": names})
    rows = rows[as_numpy(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))]
    repeats[rows] = np.arange(len(rows)) - np.searchsorted(identity[rows], identity[rows])
    return repeats
