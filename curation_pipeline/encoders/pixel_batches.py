"""Decoding, turning and resizing on the device, in torch that also runs on a CPU."""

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
from curation_pipeline.core.errors import Rejected, first_line
from curation_pipeline.core.parallel import batched, in_background, map_ahead
from curation_pipeline.core.progress import log
from curation_pipeline.encoders.image_loading import (
    FITTED,
    JPEG,
    DecodeOptions,
    FailedImage,
    PreparedImage,
    prepare_bytes,
    prepare_images,
)
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.images.catalog import StoredImage

_PIXELS_AT_ONCE, _BYTES_AT_ONCE = 1 << 28, 1 << 27
_PIXELS_RESIZED_AT_ONCE = 1 << 26
_SIZE_STEP = 256  # images whose sides round up alike are resized together
_FAILURES_BEFORE_GIVING_UP = 8
# For each EXIF orientation: whether rows and columns swap, and which axes then flip.
_TURNS = {
    2: (False, [2]),
    3: (False, [1, 2]),
    4: (False, [1]),
    5: (True, []),
    6: (True, [2]),
    7: (True, [1, 2]),
    8: (True, [1]),
}

warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision", DeprecationWarning)


class PixelBatch(NamedTuple):
    ids: list[str]
    pixels: torch.Tensor  # uint8 sheets [n, 3, height, width], on the device
    failed: list[FailedImage]


def pixel_batches(
    preprocessing: Preprocessing, accelerator: Accelerator, images: Iterable[StoredImage], size: int
) -> Generator[PixelBatch, None, None]:
    """Batches of `size` images, in order, made ahead of their use."""
    device, exact = accelerator.device, accelerator.settings.exact
    # A GPU's decoder upsamples colour more crudely, which would show in crops of detail.
    on_device = accelerator.decodes_on_device and not preprocessing.detail
    on_device = on_device and preprocessing.interpolation in ("bicubic", "bilinear")
    allocate = _pinned if device.type == "cuda" else None
    # A model on the CPU waits for its slowest thread, so decoding takes at most half of the cores from it.
    workers = accelerator.settings.workers or max(accelerator.workers // (2 if device.type == "cpu" else 1), 1)
    prepared = prepare_images(DecodeOptions(preprocessing, exact, on_device), images, workers, allocate)
    groups = in_background(_groups(prepared, size), 2)
    fitter = DevicePreprocessor(preprocessing, device)
    parts = map_ahead(fitter.fit, groups, workers=2, ahead=2) if device.type == "cuda" else map(fitter.fit, groups)
    waiting: list[PixelBatch] = []
    try:
        for part in parts:
            if device.type == "cuda":
                part.pixels.record_stream(torch.cuda.current_stream(device))
            waiting.append(part)
            if sum(len(part.ids) + len(part.failed) for part in waiting) == size:
                yield _joined(waiting)
                waiting = []
        if waiting:
            yield _joined(waiting)
    finally:
        getattr(parts, "close", tuple)()
        groups.close()  # type: ignore[attr-defined]


def _pinned(size: int) -> np.ndarray:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def _groups(prepared: Iterable[PreparedImage | FailedImage], size: int) -> Iterator[list[PreparedImage | FailedImage]]:
    """Whole batches, or parts of one where the images are large."""
    group: list[PreparedImage | FailedImage] = []
    pixels = held = 0
    for count, item in enumerate(prepared, 1):
        group.append(item)
        if isinstance(item, PreparedImage):
            pixels, held = pixels + item.size[0] * item.size[1], held + item.data.size
        if count % size == 0 or pixels >= _PIXELS_AT_ONCE or held >= _BYTES_AT_ONCE:
            yield group
            group, pixels, held = [], 0, 0
    if group:
        yield group


def _joined(parts: Sequence[PixelBatch]) -> PixelBatch:
    ids, failed = [i for part in parts for i in part.ids], [f for part in parts for f in part.failed]
    return PixelBatch(ids, torch.cat([part.pixels for part in parts]), failed)


class DevicePreprocessor:
    """What the device cannot take goes the plain way, image by image."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._preprocessing, self._device = preprocessing, device
        self._local = threading.local()
        self._failures = 0

    def fit(self, group: Sequence[PreparedImage | FailedImage]) -> PixelBatch:
        if self._device.type == "cuda" and not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self._device, priority=-1)
        stream = getattr(self._local, "stream", None)
        with torch.cuda.stream(stream) if stream else nullcontext():
            fitted = self._fit_or_fall_back(group)
        if stream:
            stream.synchronize()
        return fitted

    def _fit_or_fall_back(self, group: Sequence[PreparedImage | FailedImage]) -> PixelBatch:
        if self._failures < _FAILURES_BEFORE_GIVING_UP:
            try:
                fitted = self._fit(group)
            except Exception as error:
                if len(group) > 1:
                    return _joined(
                        [self._fit_or_fall_back(half) for half in (group[: len(group) // 2], group[len(group) // 2 :])]
                    )
                self._failures += 1
                log.warning(
                    "The device could not prepare image %s (%s). Using the CPU.",
                    group[0].image_id[:12],
                    first_line(error),
                )
            else:
                self._failures = 0
                return fitted
        return self._fit([self._on_cpu(item) for item in group])

    def _on_cpu(self, item: PreparedImage | FailedImage) -> PreparedImage | FailedImage:
        if isinstance(item, FailedImage) or item.form == FITTED:
            return item
        if item.form != JPEG:
            return PreparedImage(item.image_id, FITTED, self._preprocessing.pixels(Image.fromarray(item.data)))
        try:
            return prepare_bytes(DecodeOptions(self._preprocessing), item.image_id, item.data.tobytes())
        except Rejected as problem:
            return FailedImage(item.image_id, problem)

    def _fit(self, group: Sequence[PreparedImage | FailedImage]) -> PixelBatch:
        items = [item for item in group if isinstance(item, PreparedImage)]
        pixels = torch.empty(len(items), 3, *self._preprocessing.sheet_size, dtype=torch.uint8, device=self._device)
        rows = defaultdict(list)
        for row, item in enumerate(items):
            rows[item.form].append(row)
        if ready := rows.pop(FITTED, None):
            pixels[ready] = stack_on_device([items[row].data for row in ready], self._device)
        for form, own in rows.items():
            given = [_as_tensor(items[row].data) for row in own]
            if form == JPEG:
                images = list(map(_upright, decode_jpegs(given, self._device), (items[row].turn for row in own)))
            else:
                images = [image.to(self._device, non_blocking=True).permute(2, 0, 1) for image in given]
            pixels[own] = resize_and_crop(images, self._preprocessing)
        return PixelBatch(
            [item.image_id for item in items], pixels, [item for item in group if isinstance(item, FailedImage)]
        )


def stack_on_device(images: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """uint8 [n, 3, height, width], by way of pinned memory."""
    batch = torch.empty(len(images), *images[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(images, out=batch.numpy())
    return batch.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)


def decode_jpegs(files: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    from torchvision.io import decode_jpeg

    if device.type == "cuda":
        # The decoder writes from a stream of its own, into memory that this one may only just have freed.
        torch.cuda.current_stream(device).synchronize()
    return decode_jpeg(files, "RGB", device)


def _as_tensor(data: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(data if data.flags.writeable else data.copy())


def _upright(image: torch.Tensor, turn: int) -> torch.Tensor:
    swap, flips = _TURNS.get(turn, (False, []))
    image = image.mT if swap else image
    return image.flip(flips) if flips else image


def resize_and_crop(images: Sequence[torch.Tensor], preprocessing: Preprocessing) -> torch.Tensor:
    """`Preprocessing.pixels` for uint8 [3, h, w] of any sizes: PIL's two filter passes, as batched matrix products."""
    device = images[0].device
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    result = torch.empty(len(images), 3, *preprocessing.crop, dtype=torch.uint8, device=device)
    fill = torch.tensor(preprocessing.fill, dtype=dtype, device=device).view(3, 1, 1)
    alike = defaultdict(list)
    for row, image in enumerate(images):
        alike[tuple(-(-side // _SIZE_STEP) for side in image.shape[1:])].append(row)
    for (down, across), members in alike.items():
        for rows in batched(members, max(_PIXELS_RESIZED_AT_ONCE // (down * across * _SIZE_STEP**2), 1)):
            sizes = [(images[row].shape[2], images[row].shape[1]) for row in rows]
            width, height = (-(-max(sides) // 8) * 8 for sides in zip(*sizes, strict=True))
            padded = torch.zeros(len(rows), 3, height, width, dtype=dtype, device=device)
            for place, (row, (w, h)) in enumerate(zip(rows, sizes, strict=True)):
                padded[place, :, :h, :w] = images[row]
            layout = np.array([(*size, *preprocessing.geometry(*size)) for size in sizes], np.float32)
            columns = _filters(layout[:, 0::2], width, preprocessing.crop[1], preprocessing.interpolation, padded)
            lines = _filters(layout[:, 1::2], height, preprocessing.crop[0], preprocessing.interpolation, padded)
            narrow = (padded.flatten(1, 2) @ columns.mT).round_().clamp_(0, 255).unflatten(1, (3, height))
            fitted = (lines[:, None] @ narrow).round_().clamp_(0, 255)
            inside = lines.any(2)[:, None, :, None] & columns.any(2)[:, None, None, :]
            result[rows] = fitted.where(inside, fill).to(torch.uint8)
    return result


def _filters(layout: np.ndarray, padded: int, cropped: int, interpolation: str, like: torch.Tensor) -> torch.Tensor:
    """[n, cropped, padded] along one axis. `layout` is [n, 3]: the length, the resized length, and the crop's start."""
    distinct, which = np.unique(layout, axis=0, return_inverse=True)
    length, resized, start = torch.from_numpy(distinct).to(like.device).T[..., None, None]
    source = torch.arange(padded, device=like.device) + 0.5
    target = torch.arange(cropped, device=like.device)[:, None] + 0.5 + start
    distance = ((source - target * (length / resized)) / (length / resized).clamp(min=1)).abs_()
    if interpolation == "bilinear":
        weights = (1 - distance).clamp_(min=0)
    else:
        far = distance.clamp(max=2)
        weights = torch.where(distance < 1, (1.5 * far - 2.5) * far * far + 1, ((-0.5 * far + 2.5) * far - 4) * far + 2)
    weights *= (source < length) & (target > 0) & (target < resized)
    return (weights / weights.sum(2, keepdim=True).clamp(min=1e-9)).to(like.dtype)[
        torch.from_numpy(which).to(like.device)
    ]
