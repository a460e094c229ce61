"""The run-length code in which Label Studio stores brush strokes."""

import io
from collections.abc import Sequence

import numpy as np

from curation_pipeline.images.file_checks import MAX_PIXELS


def painted_pixels(packed: Sequence[int], width: int, height: int) -> np.ndarray:
    """Brush strokes are RGBA bytes in runs.

    A header gives their count, a value's bits, and four sizes of run length.
    """
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, value_bits = take(32), take(5) + 1
    if total != 4 * width * height or width * height > MAX_PIXELS:
        raise ValueError("the brush mask does not have the image's size")
    length_bits, values, filled = [take(4) + 1 for _ in range(4)], np.zeros(total, bool), 0
    while filled < total:
        repeated, length = take(1), take(length_bits[take(2)]) + 1
        values[filled : filled + length] = take(value_bits) if repeated else [take(value_bits) for _ in range(length)]
        filled += length
    return values.reshape(height, width, 4)[..., 3]
