"""Turning a stream of images into batches of pixels on the device, at the size that the model takes.

On CUDA, the GPU decodes JPEGs and resizes images. The same code also runs on a CPU, where it is tested.
"""

import threading
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.parallel import in_background, map_ahead
from curation_pipeline.core.progress import log
from curation_pipeline.encoders.device_resizing import resize_and_crop_batch
from curation_pipeline.encoders.image_loading import (
    JPEG,
    MODEL_SIZE,
    DecodeOptions,
    FailedImage,
    PreparedImage,
    prepare_bytes,
)
from curation_pipeline.encoders.parallel_loading import prepare_images
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.errors import Rejected, first_line
from curation_pipeline.images.catalog import StoredImage

# A *group* is what goes to the device at once: a whole batch, or a part of one where the images are large.
_Group = Sequence[PreparedImage | FailedImage]
_MAX_PIXELS_PER_GROUP = 1 << 28
_MAX_BYTES_PER_GROUP = 1 << 27
_MAX_FAILURES_IN_A_ROW = 8  # after these, the device is no longer asked to decode or resize
# For each EXIF orientation: whether rows and columns swap, and which axes of [3, height, width] then flip.
_STEPS_TO_UPRIGHT = {
    2: (False, [2]),
    3: (False, [1, 2]),
    4: (False, [1]),
    5: (True, []),
    6: (True, [2]),
    7: (True, [1, 2]),
    8: (True, [1]),
}

warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision", DeprecationWarning)
# The tensors over a file's bytes are only read, so they need no copy of their own.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


class PixelBatch(NamedTuple):
    """Images that are ready for the model.

    Attributes:
        ids: The id of each image in `pixels`.
        pixels: uint8 [n, 3, height, width], on the device: each resized image, with any *crops of detail* stacked
            below it. Those are parts of the image that are cut out at its own resolution.
        failed: The batch's other images, which could not be read or decoded.
    """

    ids: list[str]
    pixels: torch.Tensor
    failed: list[FailedImage]


def pixel_batches(
    preprocessing: Preprocessing, accelerator: Accelerator, images: Iterable[StoredImage], size: int
) -> Generator[PixelBatch, None, None]:
    """Yields the images in order, in batches that are made ahead of their use.

    In each batch but the last, the `ids` and the `failed` images add up to `size`. Close the generator if you leave it
    early: that stops its threads and processes.
    """
    device = accelerator.device
    is_cuda = device.type == "cuda"
    options = DecodeOptions(preprocessing, accelerator.settings.exact, _should_use_device(preprocessing, accelerator))
    allocate = _allocate_pinned if is_cuda else None
    prepared = prepare_images(options, images, _decoding_workers(accelerator), allocate)
    groups = in_background(_split_into_groups(prepared, size), 2)

    preprocessor = DevicePreprocessor(preprocessing, device)
    if is_cuda:
        parts = map_ahead(preprocessor.preprocess, groups, workers=2, ahead=2)
    else:
        parts = (preprocessor.preprocess(group) for group in groups)

    parts_of_batch: list[PixelBatch] = []
    try:
        for part in parts:
            if is_cuda:
                # The pixels were made on another stream, which must not reuse their memory while this one reads it.
                part.pixels.record_stream(torch.cuda.current_stream(device))
            parts_of_batch.append(part)
            if sum(len(part.ids) + len(part.failed) for part in parts_of_batch) == size:
                yield _concatenate(parts_of_batch)
                parts_of_batch = []
        if parts_of_batch:
            yield _concatenate(parts_of_batch)
    finally:
        parts.close()  # type: ignore[attr-defined]
        groups.close()  # type: ignore[attr-defined]


def _should_use_device(preprocessing: Preprocessing, accelerator: Accelerator) -> bool:
    """Whether decoding and resizing are left to the device."""
    return (
        accelerator.decodes_on_device
        and not preprocessing.detail  # a GPU's decoder upsamples colour more crudely, which would show in those crops
        and preprocessing.interpolation in ("bicubic", "bilinear")
    )


def _decoding_workers(accelerator: Accelerator) -> int:
    """Returns how many threads or processes are to decode images."""
    if accelerator.settings.workers:
        return accelerator.settings.workers
    if accelerator.device.type == "cpu":
        # A model on the CPU waits for its slowest thread, so decoding takes at most half of the cores from it.
        return max(accelerator.workers // 2, 1)
    return max(accelerator.workers, 1)


def _allocate_pinned(size: int) -> np.ndarray:
    """Returns `size` bytes of page-locked memory, from which a GPU copies quickly."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def _split_into_groups(images: Iterable[PreparedImage | FailedImage], batch_size: int) -> Iterator[_Group]:
    """Yields the images in groups that end with each batch, or sooner where they hold too many pixels or bytes."""
    group: list[PreparedImage | FailedImage] = []
    pixel_count = 0
    byte_count = 0
    for count, image in enumerate(images, 1):
        group.append(image)
        if isinstance(image, PreparedImage):
            width, height = image.size
            pixel_count += width * height
            byte_count += image.data.size
        ends_batch = count % batch_size == 0
        if ends_batch or pixel_count >= _MAX_PIXELS_PER_GROUP or byte_count >= _MAX_BYTES_PER_GROUP:
            yield group
            group = []
            pixel_count = 0
            byte_count = 0
    if group:
        yield group


def _concatenate(parts: Sequence[PixelBatch]) -> PixelBatch:
    return PixelBatch(
        ids=[image_id for part in parts for image_id in part.ids],
        pixels=torch.cat([part.pixels for part in parts]),
        failed=[failure for part in parts for failure in part.failed],
    )


class DevicePreprocessor:
    """Finishes decoding and resizing on the device. An image that the device fails on is done on the CPU.

    An image arrives in one of three *forms*: `MODEL_SIZE` is ready, `JPEG` is a file's bytes that are yet to be decoded
    and resized, and the third is decoded pixels that are yet to be resized.
    """

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._preprocessing = preprocessing
        self._device = device
        self._per_thread = threading.local()
        self._failures_in_a_row = 0

    def preprocess(self, group: _Group) -> PixelBatch:
        """Returns the group's images at the model's size, on the device, once the device has finished them.

        On CUDA each calling thread works on a stream of its own, beside the model's and with priority over it.
        """
        if self._device.type == "cuda" and not hasattr(self._per_thread, "stream"):
            self._per_thread.stream = torch.cuda.Stream(self._device, priority=-1)
        stream = getattr(self._per_thread, "stream", None)
        with torch.cuda.stream(stream) if stream else nullcontext():
            batch = self._preprocess_or_fall_back(group)
        if stream:
            stream.synchronize()
        return batch

    def _preprocess_or_fall_back(self, group: _Group) -> PixelBatch:
        """Returns the group's batch, made on the device where that works.

        After an error the group is halved until the image at fault is alone, and that one is done on the CPU. After
        eight such images in a row, all later ones are.
        """
        if self._failures_in_a_row < _MAX_FAILURES_IN_A_ROW:
            try:
                batch = self._preprocess_on_device(group)
            except Exception as error:
                if len(group) > 1:
                    middle = len(group) // 2
                    halves = (group[:middle], group[middle:])
                    return _concatenate([self._preprocess_or_fall_back(half) for half in halves])
                self._failures_in_a_row += 1
                log.warning(
                    "The device could not prepare image %s (%s). Using the CPU.",
                    group[0].image_id[:12],
                    first_line(error),
                )
            else:
                self._failures_in_a_row = 0
                return batch
        return self._preprocess_on_device([self._finish_on_cpu(image) for image in group])

    def _finish_on_cpu(self, image: PreparedImage | FailedImage) -> PreparedImage | FailedImage:
        """Decodes and resizes with Pillow what was left to the device, which then only has to take a copy."""
        if isinstance(image, FailedImage) or image.form == MODEL_SIZE:
            return image
        if image.form != JPEG:
            return PreparedImage(image.image_id, MODEL_SIZE, self._preprocessing.pixels(Image.fromarray(image.data)))
        try:
            return prepare_bytes(DecodeOptions(self._preprocessing), image.image_id, image.data.tobytes())
        except Rejected as problem:
            return FailedImage(image.image_id, problem)

    def _preprocess_on_device(self, group: _Group) -> PixelBatch:
        """Brings the images to the device, and there decodes and resizes those that still need it."""
        images = [image for image in group if isinstance(image, PreparedImage)]
        failed = [image for image in group if isinstance(image, FailedImage)]
        pixels = torch.empty(len(images), 3, *self._preprocessing.sheet_size, dtype=torch.uint8, device=self._device)
        rows_by_form = defaultdict(list)
        for row, image in enumerate(images):
            rows_by_form[image.form].append(row)

        if ready_rows := rows_by_form.pop(MODEL_SIZE, None):
            pixels[ready_rows] = stack_on_device([images[row].data for row in ready_rows], self._device)
        for form, rows in rows_by_form.items():
            contents = [torch.from_numpy(images[row].data) for row in rows]
            if form == JPEG:
                orientations = [images[row].orientation for row in rows]
                full_size = list(map(_turn_upright, decode_jpegs(contents, self._device), orientations))
            else:
                full_size = [content.to(self._device, non_blocking=True).permute(2, 0, 1) for content in contents]
            pixels[rows] = resize_and_crop_batch(full_size, self._preprocessing)
        return PixelBatch([image.image_id for image in images], pixels, failed)


def stack_on_device(images: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """Stacks uint8 images [height, width, 3] of one size into [n, 3, height, width] on the device.

    For CUDA they go through pinned memory, so that the copy does not hold up the caller.
    """
    is_cuda = device.type == "cuda"
    batch = torch.empty(len(images), *images[0].shape, dtype=torch.uint8, pin_memory=is_cuda)
    np.stack(images, out=batch.numpy())
    return batch.to(device, non_blocking=is_cuda).permute(0, 3, 1, 2)


def decode_jpegs(files: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """Decodes the bytes of JPEG files on the device, each to uint8 [3, height, width] as it is stored."""
    from torchvision.io import decode_jpeg

    if device.type == "cuda":
        # The decoder writes from a stream of its own, into memory that this one may only just have freed.
        torch.cuda.current_stream(device).synchronize()
    return decode_jpeg(files, "RGB", device)


def _turn_upright(image: torch.Tensor, orientation: int) -> torch.Tensor:
    """Applies an EXIF orientation to an image [3, height, width]."""
    swaps_axes, flipped_axes = _STEPS_TO_UPRIGHT.get(orientation, (False, []))
    if swaps_axes:
        image = image.mT
    return image.flip(flipped_axes) if flipped_axes else image
