"""What one image's pixels say of its faults. The results are cached by content, beside the encoder's vectors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image, ImageChops, ImageFilter

from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.parallel import batched, map_ahead_on, process_pool
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import VectorSpace, pack_ids, unpack_ids
from curation_pipeline.images.catalog import read_images
from curation_pipeline.images.decoding import DECODER_VERSION, decode_image
from curation_pipeline.images.single_read import ImageBlock
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.uncached import ListedAmount, UncachedImages

MEASURES = ("contrast", "highlights", "shadows", "clipped", "sharpness")
LAYOUT_SIDE, MINIATURE_SIDE = 8, 32
BLANK_CONTRAST = 0.04  # a picture with less is blank
_COLOUR_BINS = 6  # along each of lightness, blueness and redness
_VERSION = 1  # part of the cache's key: raise it when a measure changes
_VIEWS = ("measures", "grey", "colours")
SPACES = [{"view": view, "view_version": _VERSION, "decoder": DECODER_VERSION} for view in _VIEWS]
_USE = "image_issues"
_MEASURED_SIDE = 512
_WHITE = 250
_IMAGES_IN_SHARD, _FEWEST_FOR_PROCESSES = 8192, 3000


class CachedMeasures(NamedTuple):
    """`values` holds the `MEASURES` and then a tiny grey layout; `miniatures` a larger one; `colours` a histogram."""

    values: VectorSpace
    miniatures: VectorSpace
    colours: VectorSpace
    computed: Set[str]  # the ids of the images that were measured in this run
    failures: dict[str, Rejected]


def measure_image(image: Image.Image) -> tuple[np.ndarray, ...]:
    """One row for each space of `CachedMeasures`."""
    image.thumbnail((_MEASURED_SIDE, _MEASURED_SIDE), Image.Resampling.BILINEAR)
    grey = image.convert("L")
    # Averaging removes a sensor's noise, which is all that a picture of a lens cap holds.
    coarse = np.asarray(image.resize((64, 64), Image.Resampling.BOX))
    red, green, blue = image.split()
    brightest = np.array(ImageChops.lighter(ImageChops.lighter(red, green), blue).histogram())
    lightness = np.asarray(grey)
    border = np.concatenate([lightness[0], lightness[-1], lightness[:, 0], lightness[:, -1]])
    on_white_backdrop = (border >= _WHITE).mean() > 0.9
    values = [
        max(np.ptp(coarse[..., channel]) for channel in range(3)) / 255,
        _quantile(brightest, 0.99),
        _quantile(np.array(grey.histogram()), 0.01),
        0 if on_white_backdrop else brightest[_WHITE:].sum() / lightness.size,
        sharpness(grey),
    ]
    layout, miniature = (
        np.asarray(grey.resize((side, side), Image.Resampling.BOX)) for side in (LAYOUT_SIDE, MINIATURE_SIDE)
    )
    return np.concatenate([values, layout.ravel()]), miniature, _colour_histogram(coarse)


def _colour_histogram(pixels: np.ndarray) -> np.ndarray:
    """Returns the root of each colour's share of RGB pixels [height, width, 3], so that rare colours count too."""
    red, green, blue = pixels.reshape(-1, 3).T.astype(np.float32)
    lightness = 0.299 * red + 0.587 * green + 0.114 * blue
    # Most colours lie near grey, so the bins are narrow there.
    blueness = (np.tanh((blue - lightness) / 30) + 1) / 2
    redness = (np.tanh((red - lightness) / 30) + 1) / 2
    bins = (np.stack([lightness / 256, blueness, redness]) * _COLOUR_BINS).astype(int)
    colour = np.ravel_multi_index(tuple(bins), (_COLOUR_BINS,) * 3, mode="clip")
    return np.sqrt(np.bincount(colour, minlength=_COLOUR_BINS**3) / len(colour))


def measure_missing(
    cache: VectorCache,
    owner: Path,
    sources: Mapping[str, ImageSource],
    files: pa.Table,
    ids: np.ndarray,
    workers: int,
    begun: Set[str],
) -> CachedMeasures:
    """Decodes only those of the packed `ids` that the cache lacks. `owner` is the work folder that needs them.

    Those `begun` earlier in this run count as computed.
    """
    cache.record_use(owner, _USE, [(description, ids) for description in SPACES])
    spaces, failures = [cache.space(description) for description in SPACES], dict[str, Rejected]()
    missing = unpack_ids(ids[np.any([space.locate(ids) < 0 for space in spaces], axis=0)])

    def contents() -> Iterator[tuple[str, bytes]]:
        for stored in read_images(sources, files, missing):
            try:
                yield stored.image_id, stored.read()
            except Rejected as problem:
                failures[stored.image_id] = problem

    if missing:
        with progress("Checking", len(missing), "images") as advance:
            failures |= _measure_into(spaces, contents(), len(missing), workers, advance)
    fresh = pack_ids({*begun, *missing} - failures.keys())
    return CachedMeasures(spaces[0], spaces[1], spaces[2], set(unpack_ids(fresh[np.isin(fresh, ids)])), failures)


def measure_during_scan(
    cache: VectorCache, owner: Path, blocks: Iterable[ImageBlock], extent: ListedAmount, workers: int
) -> set[str]:
    """Of the images that a scan hands on. Returns the ids of those that lacked measures."""
    with UncachedImages(blocks, extent, cache, owner, _USE, SPACES) as arrivals:
        if first := next(images := iter(arrivals), None):
            spaces, count = list(map(cache.space, SPACES)), arrivals.expected_count() or _FEWEST_FOR_PROCESSES
            _measure_into(spaces, chain([first], images), count, workers)
    return arrivals.ids


def _measure_into(
    spaces: Sequence[VectorSpace],
    images: Iterable[tuple[str, bytes]],
    count: int,
    workers: int,
    advance: Callable[[int], object] = int,
) -> dict[str, Rejected]:
    """Returns the images that could not be decoded."""
    failures = dict[str, Rejected]()
    make_pool = process_pool if count >= _FEWEST_FOR_PROCESSES and workers > 2 else ThreadPoolExecutor
    with make_pool(workers) as pool:
        results = _counted(map_ahead_on(pool, _measure_all, batched(images, 8), 2 * workers), advance)
        for shard in batched(results, _IMAGES_IN_SHARD):
            failures.update((image, found) for image, found in shard if isinstance(found, Rejected))
            sound = {image: found for image, found in shard if not isinstance(found, Rejected)}
            for number, space in enumerate(spaces):
                space.add(pack_ids(sound), np.array([rows[number] for rows in sound.values()], np.float16))
    return failures


_Result = tuple[str, tuple[np.ndarray, ...] | Rejected]


def _measure_all(images: Sequence[tuple[str, bytes]]) -> list[_Result]:
    results = list[_Result]()
    for image_id, data in images:
        try:
            results.append((image_id, measure_image(decode_image(data, at_least=_MEASURED_SIDE))))
        except Rejected as problem:
            results.append((image_id, problem))
    return results


def _counted(batches: Iterable[list[_Result]], advance: Callable[[int], object]) -> Iterator[_Result]:
    for batch in batches:
        advance(len(batch))
        yield from batch


def _quantile(histogram: np.ndarray, share: float) -> float:
    """From 0 to 1."""
    return float(np.searchsorted(histogram.cumsum(), share * histogram.sum())) / 255


def sharpness(grey: Image.Image) -> float:
    """How much a blur flattens the steepest edges, in the direction in which it does so least. 1 is not at all.

    The steepest edges alone count, so that a sharp subject before a soft background is sharp.
    """
    blurred, directions = grey.filter(ImageFilter.GaussianBlur(2)), ((1, 0), (0, 1))
    steps = [(_steepest(grey, *direction), _steepest(blurred, *direction)) for direction in directions]
    return min((before / max(after, 1) for before, after in steps if before > 1), default=1.0)


def _steepest(grey: Image.Image, right: int, down: int) -> float:
    """The mean of the steepest 0.5% of the steps to the neighbour in one direction."""
    width, height = grey.size
    steps = ImageChops.difference(
        grey.crop((0, 0, width - right, height - down)), grey.crop((right, down, width, height))
    )
    counted = max(width * height // 200, 1)
    taken = np.diff(np.minimum(np.cumsum(steps.histogram()[::-1]), counted), prepend=0)
    return float(taken @ np.arange(255, -1, -1) / counted)
