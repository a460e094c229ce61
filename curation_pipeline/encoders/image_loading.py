"""Reading, checking and decoding ahead of the model. Imports no torch, so that worker processes start quickly."""

import math
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from curation_pipeline.core.errors import Rejected, first_line
from curation_pipeline.core.parallel import batched, map_ahead, map_ahead_on, process_pool
from curation_pipeline.core.progress import log
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_opened
from curation_pipeline.images.file_checks import open_image, read_orientation

FITTED, FULL_SIZE, JPEG = "fitted", "full size", "jpeg"  # the forms in which an image can travel to the device
_MOST_PIXELS_SENT = 1 << 21
_MOST_PIXELS_AS_JPEG = 1 << 25
_CHUNK, _SLOT_BYTES = 16, 64 << 20
_FEWEST_FOR_PROCESSES = 1024
_THREADS_MEANWHILE = 3


class DecodeOptions(NamedTuple):
    preprocessing: Preprocessing
    exact: bool = False
    on_device: bool = False  # whether the device decodes and resizes what it can


class PreparedImage(NamedTuple):
    """`data` is uint8: pixels [height, width, 3], or a JPEG file whose pixels are still to be turned by `turn`."""

    image_id: str
    form: str
    data: np.ndarray
    size: tuple[int, int] = (0, 0)  # upright width and height
    turn: int = 1


class FailedImage(NamedTuple):
    image_id: str
    problem: Rejected


def prepare(recipe: DecodeOptions, stored: StoredImage) -> PreparedImage | FailedImage:
    try:
        return prepare_bytes(recipe, stored.image_id, stored.read())
    except Rejected as problem:
        return FailedImage(stored.image_id, problem.with_traceback(None))


def prepare_bytes(recipe: DecodeOptions, image_id: str, data: bytes) -> PreparedImage:
    """Raises Rejected."""
    image, fit = open_image(data), recipe.preprocessing
    size, side = None, max(fit.resize)
    if image.format in ("JPEG", "MPO"):
        turn = read_orientation(image)
        size = (image.height, image.width) if turn > 4 else image.size
        if recipe.on_device and _device_can_decode(image, side):
            return PreparedImage(image_id, JPEG, np.frombuffer(data, np.uint8), size, turn)
    decoded = decode_opened(image, data, None if recipe.exact else fit.least_decoded_side)
    if recipe.on_device and size is None and side**2 < image.width * image.height <= _MOST_PIXELS_SENT:
        pixels = np.asarray(decoded)
        return PreparedImage(image_id, FULL_SIZE, pixels, (pixels.shape[1], pixels.shape[0]))
    return PreparedImage(
        image_id, FITTED, fit.sheet(Image.fromarray(decoded) if isinstance(decoded, np.ndarray) else decoded, size)
    )


def _device_can_decode(image: Image.Image, side: int) -> bool:
    """Baseline colour JPEG. A GPU upsamples colour more crudely, which shows unless the image is then scaled down."""
    sampling = [layer[1:3] for layer in getattr(image, "layer", ())]
    return (
        sampling[1:] == [(1, 1), (1, 1)]
        and sampling[0] in ((1, 1), (2, 1), (2, 2))
        and image.info.get("adobe_transform", 1) == 1
        and "progressive" not in image.info
        and min(image.size) >= 1.25 * side
        and image.width * image.height <= _MOST_PIXELS_AS_JPEG
    )


Allocate = Callable[[int], np.ndarray]


def prepare_images(
    recipe: DecodeOptions, images: Iterable[StoredImage], workers: int, allocate: Allocate | None = None
) -> Iterator[PreparedImage | FailedImage]:
    """In order. With `allocate`, which gives pinned bytes, a long job runs in processes: threads cannot feed a GPU."""
    rest = iter(images)
    first = list(islice(rest, _FEWEST_FOR_PROCESSES)) if allocate else []
    if allocate and len(first) == _FEWEST_FOR_PROCESSES:
        rest, first = chain(first, rest), []
        first = yield from _in_processes(recipe, rest, workers, allocate)
    yield from map_ahead(partial(prepare, recipe), chain(first, rest), workers=workers, ahead=4 * workers + 16)


class _Packed(NamedTuple):
    """A prepared image whose data lies in shared memory."""

    prepared: PreparedImage
    start: int
    shape: tuple[int, ...]


def _in_processes(
    recipe: DecodeOptions, images: Iterator[StoredImage], workers: int, allocate: Allocate
) -> Generator[PreparedImage | FailedImage, None, list[StoredImage]]:
    """Returns the images that were taken but not finished, if the processes fail."""
    slots, unfinished = 2 * workers + 2, dict[int, list[StoredImage]]()

    def jobs() -> Iterator[tuple[int, list[StoredImage]]]:
        for number, chunk in enumerate(batched(images, _CHUNK)):
            unfinished[number] = chunk
            yield number % slots, chunk

    with ExitStack() as held:
        try:
            path = _shared_file(slots * _SLOT_BYTES, held)
            memory = held.enter_context(open(path, "rb", buffering=0))
            pool = process_pool(workers, low_priority=True, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
            held.callback(pool.shutdown, kill_workers=True)
            # Processes take seconds to start. Until then, threads keep the device busy.
            threads = held.enter_context(ThreadPoolExecutor(_THREADS_MEANWHILE + 1))
            starting = threads.submit(lambda: list(pool.map(partial(_fill_slot, recipe, path), [(0, [])] * workers)))
            yield from map_ahead_on(
                threads, partial(prepare, recipe), _until(starting.done, images), 4 * _THREADS_MEANWHILE
            )
            for number, (used, results) in enumerate(
                map_ahead_on(pool, partial(_fill_slot, recipe, path), jobs(), slots - 1)
            ):
                memory.seek(number % slots * _SLOT_BYTES)
                memory.readinto((copy := allocate(used)).data)
                del unfinished[number]
                for result in results:
                    if isinstance(result, _Packed):
                        data = copy[result.start : result.start + math.prod(result.shape)].reshape(result.shape)
                        yield result.prepared._replace(data=data)
                    else:
                        yield result
        except (BrokenExecutor, OSError) as error:
            log.warning("Decoding in processes failed (%s). Going on with threads.", first_line(error))
    return [image for chunk in unfinished.values() for image in chunk]


def _until(done: Callable[[], bool], images: Iterator[StoredImage]) -> Iterator[StoredImage]:
    while not done() and (image := next(images, None)):
        yield image


def _shared_file(size: int, held: ExitStack) -> str:
    """Sparse, and on Linux without a name: it takes no room in a container's small /dev/shm, and outlives no kill."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("curation-pixels")
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
    else:
        folder = held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        descriptor = os.open(path := os.path.join(folder, "pixels"), os.O_CREAT | os.O_RDWR)
    held.callback(os.close, descriptor)
    os.ftruncate(descriptor, size)
    return path


def _fill_slot(
    recipe: DecodeOptions, path: str, job: tuple[int, Sequence[StoredImage]]
) -> tuple[int, list[_Packed | PreparedImage | FailedImage]]:
    """With plain writes: mapped pages would count as this worker's memory, and get it restarted."""
    used, results = 0, list[_Packed | PreparedImage | FailedImage]()
    with open(path, "r+b") as memory:
        memory.seek(job[0] * _SLOT_BYTES)
        for result in map(partial(prepare, recipe), job[1]):
            if isinstance(result, PreparedImage) and used + result.data.size <= _SLOT_BYTES:
                results.append(_Packed(result._replace(data=np.zeros(0)), used, result.data.shape))
                used += memory.write(result.data.reshape(-1).data)
            else:
                results.append(result)
    return used, results
