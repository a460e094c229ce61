"""Reading, checking and decoding one image on the CPU, as far as the device cannot do it better.

The *device* is where the model runs, such as a GPU. This module imports no torch, so that worker processes start
quickly.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.errors import Rejected
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_opened
from curation_pipeline.images.file_checks import ImageHeader, open_image, read_header

# The forms in which an image can travel to the device.
MODEL_SIZE = "model size"  # pixels that are resized and cropped, and ready for the model
FULL_SIZE = "full size"  # pixels that the device is to resize
JPEG = "jpeg"  # a file that the device is to decode, turn upright and resize

_MAX_PIXELS_AT_FULL_SIZE = 1 << 21
_MAX_PIXELS_AS_JPEG = 1 << 25
_MIN_DOWNSCALING_AS_JPEG = 1.25


class DecodeOptions(NamedTuple):
    """How images are prepared for an encoder.

    Attributes:
        preprocessing: The encoder's resize and crop.
        exact: Whether large JPEGs must be decoded at their full size, and not at a reduced one.
        on_device: Whether the device decodes and resizes what it can.
    """

    preprocessing: Preprocessing
    exact: bool = False
    on_device: bool = False


class PreparedImage(NamedTuple):
    """An image on its way to the device.

    Attributes:
        image_id: The hash of its file.
        form: `MODEL_SIZE`, `FULL_SIZE` or `JPEG`.
        data: uint8. Upright pixels [height, width, 3], or in the form `JPEG` the bytes of the file.
        size: The upright width and height that the device has to resize. Zeros in the form `MODEL_SIZE`.
        orientation: The EXIF orientation that the device has yet to apply. 1 is upright.
    """

    image_id: str
    form: str
    data: np.ndarray
    size: tuple[int, int] = (0, 0)
    orientation: int = 1


class FailedImage(NamedTuple):
    """An image that could not be read or decoded, and why."""

    image_id: str
    problem: Rejected


def prepare_image(options: DecodeOptions, image: StoredImage) -> PreparedImage | FailedImage:
    """Reads an image and prepares it for the device. A bad file is returned as a `FailedImage`, not raised."""
    try:
        return prepare_bytes(options, image.image_id, image.read())
    except Rejected as problem:
        return FailedImage(image.image_id, problem.with_traceback(None))


def prepare_from_header(options: DecodeOptions, image: StoredImage) -> PreparedImage | None:
    """Prepares an image at next to no cost, if its header is known and the device is to decode it. Else gives None."""
    if image.header and _is_for_device_to_decode(options, image.header):
        return _still_encoded(image.image_id, image.read(), image.header)
    return None


def prepare_bytes(options: DecodeOptions, image_id: str, data: bytes) -> PreparedImage:
    """Prepares an image file's bytes for the device. Without `options.on_device`, the result is ready for the model.

    With it, a JPEG that suits the device is left encoded. An image of another format is decoded but not resized, if it
    has more pixels than the model takes and at most about two million.

    Raises:
        Rejected: The bytes are not a whole image.
    """
    image = open_image(data)
    preprocessing = options.preprocessing
    model_side = max(preprocessing.resize)

    is_jpeg = image.format in ("JPEG", "MPO")
    full_size = None  # needed only for a JPEG, which may be decoded at a reduced size
    if is_jpeg:
        header = read_header(image)
        if _is_for_device_to_decode(options, header):
            return _still_encoded(image_id, data, header)
        full_size = (header.width, header.height)

    min_side = None if options.exact else preprocessing.least_decoded_side
    decoded = decode_opened(image, data, min_side)
    if options.on_device and not is_jpeg and model_side**2 < image.width * image.height <= _MAX_PIXELS_AT_FULL_SIZE:
        pixels = np.asarray(decoded)
        height, width, _ = pixels.shape
        return PreparedImage(image_id, FULL_SIZE, pixels, (width, height))
    if isinstance(decoded, np.ndarray):
        decoded = Image.fromarray(decoded)
    return PreparedImage(image_id, MODEL_SIZE, preprocessing.sheet(decoded, full_size))


def _is_for_device_to_decode(options: DecodeOptions, header: ImageHeader) -> bool:
    """Whether the device decodes JPEGs, and this is one of a kind and a size that suit a GPU's decoder.

    A GPU upsamples colour more crudely than Pillow, which shows unless the image is then scaled down.
    """
    return (
        options.on_device
        and header.is_plain_jpeg
        and min(header.width, header.height) >= _MIN_DOWNSCALING_AS_JPEG * max(options.preprocessing.resize)
        and header.width * header.height <= _MAX_PIXELS_AS_JPEG
    )


def _still_encoded(image_id: str, data: bytes, header: ImageHeader) -> PreparedImage:
    size = (header.width, header.height)
    return PreparedImage(image_id, JPEG, np.frombuffer(data, np.uint8), size, header.orientation)
