"""Reading and decoding many images ahead of the model, in threads or in worker processes.

To *prepare* an image is to read it, and to decode and resize it as far as that is not left to the GPU. This module
imports no torch, so that the worker processes start quickly.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice

from curation_pipeline.core.compute.bulk_results import NO_DATA, Allocate, BulkResult, map_in_processes
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.encoders.image_loading import (
    DecodeOptions,
    FailedImage,
    PreparedImage,
    prepare_from_header,
    prepare_image,
)
from curation_pipeline.images.catalog import StoredImage

_IMAGES_PER_CHUNK = 16
_MIN_IMAGES_FOR_PROCESSES = 1024

# A prepared image without its data, or a failed one, and the shape of that data.
_Description = tuple[PreparedImage | FailedImage, tuple[int, ...]]


def prepare_images(
    options: DecodeOptions, images: Iterable[StoredImage], workers: int, allocate: Allocate | None = None
) -> Iterator[PreparedImage | FailedImage]:
    """Yields each image, in order, read and prepared for the device ahead of its use.

    Threads cannot keep a GPU busy. So if there are 1,024 images or more, and `allocate` is given to make the pinned
    memory from which a GPU copies quickly, the work is done in processes. It goes on in threads if those fail.
    """
    remaining = iter(images)
    if allocate:
        first_images = list(islice(remaining, _MIN_IMAGES_FOR_PROCESSES))
        remaining = chain(first_images, remaining)
        if len(first_images) == _MIN_IMAGES_FOR_PROCESSES:
            yield from _prepare_in_processes(options, remaining, workers, allocate)
            return
    yield from map_ahead(partial(prepare_image, options), remaining, workers=workers, ahead=4 * workers + 16)


def _prepare_in_processes(
    options: DecodeOptions, images: Iterable[StoredImage], workers: int, allocate: Allocate
) -> Iterator[PreparedImage | FailedImage]:
    """Yields the images in order. Only those that need more than their header make the trip to a worker process."""
    chunks_under_way: deque[list[PreparedImage | None]] = deque()  # None stands for an image that a worker has

    def jobs() -> Iterator[list[StoredImage]]:
        for chunk in batched(images, _IMAGES_PER_CHUNK):
            prepared_here = [prepare_from_header(options, image) for image in chunk]
            chunks_under_way.append(prepared_here)
            yield [image for image, prepared in zip(chunk, prepared_here, strict=True) if prepared is None]

    with closing(map_in_processes(partial(_prepare_and_split, options), jobs(), workers, allocate)) as finished_jobs:
        for results in finished_jobs:
            from_worker = map(_rejoin, results)
            for prepared in chunks_under_way.popleft():
                yield next(from_worker) if prepared is None else prepared


def _prepare_and_split(options: DecodeOptions, image: StoredImage) -> BulkResult[_Description]:
    """In a worker: prepares an image, and returns its data apart from the rest."""
    result = prepare_image(options, image)
    if isinstance(result, FailedImage):
        return (result, NO_DATA.shape), NO_DATA
    return (result._replace(data=NO_DATA), result.data.shape), result.data.ravel()


def _rejoin(parts: BulkResult[_Description]) -> PreparedImage | FailedImage:
    """Undoes the split of `_prepare_and_split`."""
    (result, shape), data = parts
    return result if isinstance(result, FailedImage) else result._replace(data=data.reshape(shape))
