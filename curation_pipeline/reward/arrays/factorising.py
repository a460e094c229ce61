"""Turning a column of texts into numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.reward.arrays.indexing import positions_of


def factorise(values: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Returns for each value its index among the distinct values, or -1 for null; and the distinct values.

    Those are sorted, so that the order of the rows plays no part in the numbering.
    """
    indices, distinct_values = factorise_to_arrow(values)
    return indices, distinct_values.to_pylist()


def factorise_to_arrow(values: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Returns what `factorise` does, but leaves the distinct values in an Arrow array, which suits many of them."""
    chunked = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    encoded = pc.dictionary_encode(chunked)
    if not encoded.num_chunks:
        return np.zeros(0, np.int64), pa.array([], pa.string())
    encoded = encoded.combine_chunks()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    sorted_index = positions_of(order, len(order) + 1)  # its extra last element is -1, for null
    return sorted_index[encoded.indices.fill_null(-1).to_numpy()], encoded.dictionary.take(order)
