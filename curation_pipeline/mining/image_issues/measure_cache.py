"""Measuring the images that the cache lacks. The measures are stored by content, beside the encoders' vectors.

An image's *measures* are its exposure and sharpness, and small summaries of its pixels. A *space* is the part of the
cache that holds one kind of vector, by id. *Packed ids* are SHA-256 ids as an array of 32 bytes each. `raw_images` is
the step that *scans* the image files, reading and checking each, and the table that it makes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.core.parallel import batched, map_ahead_on, process_pool
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import VectorSpace, pack_ids, unpack_ids
from curation_pipeline.errors import Rejected
from curation_pipeline.images.catalog import read_images
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.images.single_read import ImageBlock
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.uncached import ListedAmount, UncachedImages
from curation_pipeline.mining.image_issues.measures import MEASURED_SIDE, MEASURES_VERSION, ImageMeasures, measure_image

MEASURE_CACHE_KEYS = [
    {"view": view, "view_version": MEASURES_VERSION, "decoder": DECODER_VERSION}
    for view in ("measures", "grey", "colours")
]
"""The key of the space in the cache for each field of `ImageMeasures`, in order."""

IMAGES_PER_SHARD = 8192
_USE = "image_issues"  # the name under which the cache records that a project needs these measures
_IMAGES_PER_JOB = 8
_MIN_IMAGES_FOR_PROCESSES = 3000
_MIN_WORKERS_FOR_PROCESSES = 3

_IdAndOutcome = tuple[str, ImageMeasures | Rejected]


class CachedMeasures(NamedTuple):
    """The spaces of the cache that hold images' measures, by id, and what this run added to them.

    Attributes:
        values: For each image, five numbers such as its contrast (`MEASURES`), and then 8 by 8 grey levels of it.
        miniatures: For each image, 32 by 32 grey levels.
        colours: For each image, a histogram of its colours.
        computed: The ids of the images that were measured in this run.
        failures: Why each failed image could not be read or decoded, by its id.
    """

    values: VectorSpace
    miniatures: VectorSpace
    colours: VectorSpace
    computed: Set[str]
    failures: dict[str, Rejected]


def open_measure_spaces(cache: VectorCache) -> list[VectorSpace]:
    """Returns the cache's spaces of values, miniatures and colours, in that order."""
    return [cache.space(key) for key in MEASURE_CACHE_KEYS]


def measure_missing(
    cache: VectorCache,
    workdir: Path,
    sources: Mapping[str, ImageSource],
    files: pa.Table,
    ids: np.ndarray,
    workers: int,
    begun: Set[str],
) -> CachedMeasures:
    """Reads, decodes and measures those of a project's images whose measures the cache lacks.

    Args:
        cache: Where measures are stored. It also records that this project needs them, so that cleaning spares them.
        workdir: The project's work folder, by which the cache knows the project.
        sources: The project's image sources, by label.
        files: The usable rows of `raw_images`, which say where each image lies.
        ids: The packed ids of all the images that should have measures.
        workers: How many threads or processes decode.
        begun: The ids of the images that were measured earlier in this run. They count as computed.
    """
    cache.record_use(workdir, _USE, [(key, ids) for key in MEASURE_CACHE_KEYS])
    spaces = open_measure_spaces(cache)
    lacks_a_measure = np.any([space.locate(ids) < 0 for space in spaces], axis=0)
    missing_ids = unpack_ids(ids[lacks_a_measure])
    failures: dict[str, Rejected] = {}

    def readable_images() -> Iterator[tuple[str, bytes]]:
        for image in read_images(sources, files, missing_ids):
            try:
                yield image.image_id, image.read()
            except Rejected as problem:
                failures[image.image_id] = problem

    if missing_ids:
        with progress("Checking", len(missing_ids), "images") as advance:
            undecodable = _measure_and_store(spaces, readable_images(), len(missing_ids), workers, advance)
        failures.update(undecodable)

    measured_in_run = pack_ids({*begun, *missing_ids} - failures.keys())
    computed = set(unpack_ids(measured_in_run[np.isin(measured_in_run, ids)]))
    values, miniatures, colours = spaces
    return CachedMeasures(values, miniatures, colours, computed, failures)


def measure_during_scan(
    cache: VectorCache, workdir: Path, blocks: Iterable[ImageBlock], amount: ListedAmount, workers: int
) -> set[str]:
    """Measures images while `raw_images` reads them, so that they are not read twice.

    Args:
        cache: Where measures are stored.
        workdir: The project's work folder, by which the cache knows the project.
        blocks: The images, as the scan hands them on.
        amount: How much the sources' listings hold, which decides between threads and processes.
        workers: How many of those decode.

    Returns:
        The ids of the images that lacked measures.
    """
    with UncachedImages(blocks, amount, cache, workdir, _USE, MEASURE_CACHE_KEYS) as uncached:
        images = ((image.image_id, image.data) for image in uncached)
        first_image = next(images, None)
        if first_image:
            spaces = open_measure_spaces(cache)
            count = uncached.expected_count() or _MIN_IMAGES_FOR_PROCESSES  # an unknown number is taken to be large
            _measure_and_store(spaces, chain([first_image], images), count, workers)
    return uncached.ids


def _measure_and_store(
    spaces: Sequence[VectorSpace],
    images: Iterable[tuple[str, bytes]],
    count: int,
    workers: int,
    advance: Callable[[int], object] = lambda count: None,
) -> dict[str, Rejected]:
    """Measures about `count` images, given by id and bytes, into the spaces. Returns those that failed to decode."""
    failures: dict[str, Rejected] = {}
    uses_processes = count >= _MIN_IMAGES_FOR_PROCESSES and workers >= _MIN_WORKERS_FOR_PROCESSES
    with process_pool(workers) if uses_processes else ThreadPoolExecutor(workers) as pool:
        job_results = map_ahead_on(pool, _measure_job, batched(images, _IMAGES_PER_JOB), 2 * workers)
        for shard in batched(_flatten_with_progress(job_results, advance), IMAGES_PER_SHARD):
            measures_by_id = {}
            for image_id, outcome in shard:
                if isinstance(outcome, Rejected):
                    failures[image_id] = outcome
                else:
                    measures_by_id[image_id] = outcome
            for field, space in enumerate(spaces):
                rows = [measures[field] for measures in measures_by_id.values()]
                space.add(pack_ids(measures_by_id), np.array(rows, np.float16))
    return failures


def _measure_job(images: Sequence[tuple[str, bytes]]) -> list[_IdAndOutcome]:
    """In a worker: returns each image's id, with its measures or the reason why it cannot be decoded."""
    outcomes: list[_IdAndOutcome] = []
    for image_id, data in images:
        try:
            outcomes.append((image_id, measure_image(decode_image(data, at_least=MEASURED_SIDE))))
        except Rejected as problem:
            outcomes.append((image_id, problem))
    return outcomes


def _flatten_with_progress(
    job_results: Iterable[list[_IdAndOutcome]], advance: Callable[[int], object]
) -> Iterator[_IdAndOutcome]:
    """Yields the outcomes one by one, and reports each job's count to `advance`."""
    for outcomes in job_results:
        advance(len(outcomes))
        yield from outcomes
