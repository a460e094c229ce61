"""Decodes the run-length code in which Label Studio stores brush strokes."""

import io
from collections.abc import Sequence

import numpy as np

from curation_pipeline.images.file_checks import MAX_PIXELS

_CHANNELS = 4  # red, green, blue and alpha


def painted_pixels(packed: Sequence[int], width: int, height: int) -> np.ndarray:
    """Returns [height, width] of bool: where the brush has painted.

    `packed` are the bytes of a stream of bits, which holds an RGBA image as runs of values:

        header   32 bits for the count of values, 5 for the bits of one value, and 4 times 4 for the sizes that a
                 run's length may have
        a run    1 bit for whether it repeats one value, 2 for which size its length has, the length, and then the
                 one value or all of them

    Every size and length is stored less one. Raises ValueError if the stream does not fit the image.
    """
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def read_bits(count: int) -> int:
        return int(bits.read(count), 2)

    value_count = read_bits(32)
    bits_per_value = read_bits(5) + 1
    if value_count != _CHANNELS * width * height or width * height > MAX_PIXELS:
        raise ValueError("the brush mask does not have the image's size")
    length_sizes = [read_bits(4) + 1 for _ in range(4)]

    values = np.zeros(value_count, bool)
    start = 0
    while start < value_count:
        is_repeated = read_bits(1)
        length = read_bits(length_sizes[read_bits(2)]) + 1
        if is_repeated:
            values[start : start + length] = read_bits(bits_per_value)
        else:
            values[start : start + length] = [read_bits(bits_per_value) for _ in range(length)]
        start += length
    return values.reshape(height, width, _CHANNELS)[..., -1]  # alpha
