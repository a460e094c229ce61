"""Reading and decoding many images ahead of the model, in threads or in worker processes.

To *prepare* an image is to read it, and to decode and resize it as far as that is not left to the GPU.

Worker processes return their pixels through a file in shared memory, which is divided into *slots*. Each chunk of
images is given the next slot in turn. This module imports no torch, so that those processes start quickly.
"""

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

from curation_pipeline.core.parallel import batched, map_ahead, map_ahead_on, process_pool
from curation_pipeline.core.progress import log
from curation_pipeline.encoders.image_loading import DecodeOptions, FailedImage, PreparedImage, prepare_image
from curation_pipeline.errors import first_line
from curation_pipeline.images.catalog import StoredImage

_IMAGES_PER_CHUNK = 16
_SLOT_BYTES = 64 << 20
_MIN_IMAGES_FOR_PROCESSES = 1024
_THREADS_WHILE_PROCESSES_START = 3

Allocate = Callable[[int], np.ndarray]
"""Returns a new uint8 array of the given length, in pinned memory, from which a GPU copies quickly."""


def prepare_images(
    options: DecodeOptions, images: Iterable[StoredImage], workers: int, allocate: Allocate | None = None
) -> Iterator[PreparedImage | FailedImage]:
    """Yields each image, in order, read and prepared for the device ahead of its use.

    Threads cannot keep a GPU busy. So if `allocate` is given and there are 1,024 images or more, the work is done in
    processes. It goes on in threads if those fail.
    """
    remaining = iter(images)
    if allocate:
        first_images = list(islice(remaining, _MIN_IMAGES_FOR_PROCESSES))
        remaining = chain(first_images, remaining)
        if len(first_images) == _MIN_IMAGES_FOR_PROCESSES:
            unfinished = yield from _prepare_in_processes(options, remaining, workers, allocate)
            remaining = chain(unfinished, remaining)
    yield from map_ahead(partial(prepare_image, options), remaining, workers=workers, ahead=4 * workers + 16)


class _Chunk(NamedTuple):
    """A worker's job: the images to prepare, and the slot to write their data to."""

    slot: int
    images: Sequence[StoredImage]


class _ImageInSlot(NamedTuple):
    """A prepared image whose data lies in a slot, from the byte `offset` on."""

    without_data: PreparedImage
    offset: int
    shape: tuple[int, ...]

    def restored(self, slot_content: np.ndarray) -> PreparedImage:
        """Returns the image with its data, as a view into a copy of the slot's bytes."""
        data = slot_content[self.offset : self.offset + math.prod(self.shape)]
        return self.without_data._replace(data=data.reshape(self.shape))


_ChunkResult = tuple[int, list[_ImageInSlot | PreparedImage | FailedImage]]


def _prepare_in_processes(
    options: DecodeOptions, images: Iterator[StoredImage], workers: int, allocate: Allocate
) -> Generator[PreparedImage | FailedImage, None, list[StoredImage]]:
    """Yields the images in order, prepared by worker processes.

    If the processes fail, it stops early. The generator then returns the images that it took from `images` but did not
    yield, and otherwise an empty list.
    """
    slot_count = 2 * workers + 2
    unfinished: dict[int, list[StoredImage]] = {}

    def chunks() -> Iterator[_Chunk]:
        for number, chunk_images in enumerate(batched(images, _IMAGES_PER_CHUNK)):
            unfinished[number] = chunk_images
            yield _Chunk(number % slot_count, chunk_images)

    with ExitStack() as cleanup:
        try:
            path = _create_shared_file(slot_count * _SLOT_BYTES, cleanup)
            shared_file = cleanup.enter_context(open(path, "rb", buffering=0))
            pool = process_pool(workers, low_priority=True)
            cleanup.callback(pool.shutdown, kill_workers=True)
            fill_slot = partial(_fill_slot, options, path)

            # Processes take seconds to start. Until then, threads keep the device busy.
            threads = cleanup.enter_context(ThreadPoolExecutor(_THREADS_WHILE_PROCESSES_START + 1))
            empty_chunks = [_Chunk(0, [])] * workers
            warm_up = threads.submit(lambda: list(pool.map(fill_slot, empty_chunks)))
            early_images = _take_until(warm_up.done, images)
            prepare = partial(prepare_image, options)
            yield from map_ahead_on(threads, prepare, early_images, 4 * _THREADS_WHILE_PROCESSES_START)

            # At most `slot_count` chunks are under way, so a slot is copied out before it is written again.
            for number, (used_bytes, results) in enumerate(map_ahead_on(pool, fill_slot, chunks(), slot_count - 1)):
                shared_file.seek(number % slot_count * _SLOT_BYTES)
                slot_content = allocate(used_bytes)
                shared_file.readinto(slot_content.data)
                del unfinished[number]
                for result in results:
                    yield result.restored(slot_content) if isinstance(result, _ImageInSlot) else result
        except (BrokenExecutor, OSError) as error:
            log.warning("Decoding in processes failed (%s). Going on with threads.", first_line(error))
    return list(chain.from_iterable(unfinished.values()))


def _take_until(is_done: Callable[[], bool], images: Iterator[StoredImage]) -> Iterator[StoredImage]:
    """Yields images until `is_done`, and leaves the rest in the iterator."""
    while not is_done() and (image := next(images, None)):
        yield image


def _create_shared_file(size: int, cleanup: ExitStack) -> str:
    """Creates a sparse file that lasts until `cleanup` is closed, and returns a path that other processes can open.

    On Linux it has no name: so it takes no room in a container's small /dev/shm, and a killed run leaves nothing.
    """
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("curation-pixels")
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
    else:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        path = os.path.join(folder, "pixels")
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR)
    cleanup.callback(os.close, descriptor)
    os.ftruncate(descriptor, size)
    return path


def _fill_slot(options: DecodeOptions, path: str, chunk: _Chunk) -> _ChunkResult:
    """In a worker: prepares a chunk's images, and writes their data to its slot of the shared file at `path`.

    It uses plain writes, since mapped pages would count as this worker's memory and get it restarted.

    Returns:
        The number of bytes written, and a result for each image. One that does not fit the slot keeps its data.
    """
    used_bytes = 0
    results: list[_ImageInSlot | PreparedImage | FailedImage] = []
    with open(path, "r+b") as shared_file:
        shared_file.seek(chunk.slot * _SLOT_BYTES)
        for image in chunk.images:
            result = prepare_image(options, image)
            if isinstance(result, PreparedImage) and used_bytes + result.data.size <= _SLOT_BYTES:
                results.append(_ImageInSlot(result._replace(data=np.zeros(0)), used_bytes, result.data.shape))
                used_bytes += shared_file.write(result.data.reshape(-1).data)
            else:
                results.append(result)
    return used_bytes, results
