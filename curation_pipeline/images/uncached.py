"""Picking out, from the images that a running scan hands on, those whose vectors the cache lacks.

A *scan* reads and checks the files of the project's image sources. A *container* is a file that holds or names many
images, such as a tar or a Parquet file. A *space* is the part of the cache that holds one kind of vector, by id. To
*record a use* is to note in the cache that a project needs some vectors, so that `curation gc` keeps them.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE, pack_ids
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import File, suffix
from curation_pipeline.images.single_read import ImageBlock, ScannedImage
from curation_pipeline.images.sources import ImageSource

_SECONDS_BETWEEN_USE_RECORDS = 10


class ListedAmount(NamedTuple):
    """What the sources' listings tell of the number of images, before any file is read.

    Attributes:
        image_files: The number of plain image files.
        container_bytes: The total size of the containers that hold their images, and are read whole.
        has_unknown_part: Whether there are other containers, whose size says nothing of their number of images.
    """

    image_files: int = 0
    container_bytes: int = 0
    has_unknown_part: bool = False

    @classmethod
    def from_listings(cls, listings: Iterable[tuple[ImageSource, Sequence[File]]]) -> Self:
        """Adds up the listed files of each source."""
        image_files = 0
        container_bytes = 0
        has_unknown_part = False
        for source, files in listings:
            limit = source.settings.limit
            images = [file for file in files if suffix(file.name) in IMAGE_SUFFIXES]
            image_files += len(images[:limit])
            for file in files:
                if not source.is_container(file.name):
                    continue
                # A limit leaves rows unread, and JSON Lines only names its images.
                if limit or suffix(file.name) == ".jsonl" or not file.size:
                    has_unknown_part = True
                else:
                    container_bytes += file.size
        return cls(image_files, container_bytes, has_unknown_part)


class UncachedImages:
    """Iterates over each arriving image that lacks a vector in some space of the cache, once.

    Use it in a `with`, at whose end it records in the cache that the project needs these images' vectors.

    Attributes:
        ids: The ids of the images that were found to lack a vector so far.
        missing_by_space: For each of the spaces, the ids that it was found to lack so far.
    """

    def __init__(
        self,
        blocks: Iterable[ImageBlock],
        amount: ListedAmount,
        cache: VectorCache,
        workdir: Path,
        use: str,
        cache_keys: Sequence[Mapping[str, Any]],
    ) -> None:
        """Opens the spaces, and reads no block yet.

        Args:
            blocks: The images, as the scan hands them on.
            amount: How much the sources' listings hold, for `expected_count`.
            cache: The cache of vectors.
            workdir: The project's work folder, by which the cache knows the project.
            use: The name under which the need is recorded, such as "image_embeddings".
            cache_keys: The key of each space in which every image should have a vector.
        """
        self._blocks = blocks
        self._amount = amount
        self._cache = cache
        self._workdir = workdir
        self._use = use
        self._cache_keys = cache_keys
        self._spaces = [cache.space(key) for key in cache_keys]

        self.ids: set[str] = set()
        self.missing_by_space = [set[str]() for _ in cache_keys]
        self._packed_ids = bytearray()
        self._arrived_count = 0
        self._arrived_bytes = 0
        self._skipped_count = 0
        self._has_ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._packed_ids:
            self._record_use()

    def __iter__(self) -> Iterator[ScannedImage]:
        next_record_time = 0.0
        for block in self._blocks:
            uncached = self._take_uncached(block)
            if uncached and time.monotonic() >= next_record_time:
                self._record_use()
                next_record_time = time.monotonic() + _SECONDS_BETWEEN_USE_RECORDS
            yield from uncached.values()
        self._has_ended = True

    def expected_count(self) -> int | None:
        """Returns about how many images this will yield in all, or None if the listings cannot tell.

        Containers are taken to hold images of the mean size so far.
        """
        if self._has_ended:
            return len(self.ids)
        if self._amount.has_unknown_part:
            return None
        in_containers = self._amount.container_bytes * self._arrived_count // max(self._arrived_bytes, 1)
        total = max(self._amount.image_files + in_containers, self._arrived_count)
        return total - self._skipped_count

    def _take_uncached(self, block: ImageBlock) -> dict[str, ScannedImage]:
        """Returns, by id, a block's images that lack a vector and did not come before.

        It also adds them to `ids` and `missing_by_space`, and updates the counts behind `expected_count`.
        """
        unseen = {image.image_id: image for image in block if image.image_id not in self.ids}
        packed_unseen = pack_ids(unseen)
        for missing_ids, space in zip(self.missing_by_space, self._spaces, strict=True):
            is_missing = space.locate(packed_unseen) < 0
            missing_ids.update(compress(unseen, is_missing))
        uncached = {
            image_id: image
            for image_id, image in unseen.items()
            if any(image_id in missing_ids for missing_ids in self.missing_by_space)
        }
        self.ids.update(uncached)
        self._packed_ids += pack_ids(uncached).tobytes()
        self._arrived_count += len(block)
        self._arrived_bytes += sum(len(image.data) for image in block)
        self._skipped_count += len(block) - len(uncached)
        return uncached

    def _record_use(self) -> None:
        """Records the ids so far, so that cleaning spares what a killed run has finished.

        A run that gets further replaces this record with one of all the project's images.
        """
        ids = np.frombuffer(bytes(self._packed_ids), PACKED_ID_DTYPE)
        self._cache.record_use(self._workdir, self._use, [(key, ids) for key in self._cache_keys])
