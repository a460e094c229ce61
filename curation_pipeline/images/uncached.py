"""Of the images that a scan hands on, those that the cache lacks."""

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
from curation_pipeline.images.single_read import ImageBlock
from curation_pipeline.images.sources import ImageSource

_SECONDS_BETWEEN_RECORDS = 10


class ListedAmount(NamedTuple):
    """What listings tell of the number of images."""

    files: int = 0
    container_bytes: int = 0
    is_open: bool = False  # whether there are more, in containers of which an unknown part is read

    @classmethod
    def from_listings(cls, listed: Iterable[tuple[ImageSource, Sequence[File]]]) -> Self:
        count, sizes = 0, list[int]()
        for source, files in listed:
            count += len([file for file in files if suffix(file.name) in IMAGE_SUFFIXES][: source.settings.limit])
            for file in (file for file in files if source.is_container(file.name)):
                holds_all_it_gives = not source.settings.limit and suffix(file.name) != ".jsonl"
                sizes.append(file.size * holds_all_it_gives)
        return cls(count, sum(sizes), not all(sizes))


class UncachedImages:
    """Gives each lacking image once. Use it in a `with`, which records their use in the cache.

    `asset` is the one whose work this is, in the work folder `owner`. `spaces` describe what each image needs.
    """

    def __init__(
        self,
        blocks: Iterable[ImageBlock],
        extent: ListedAmount,
        cache: VectorCache,
        owner: Path,
        asset: str,
        spaces: Sequence[Mapping[str, Any]],
    ) -> None:
        self._blocks, self._extent, self._cache, self._owner, self._asset = blocks, extent, cache, owner, asset
        self._described, self._spaces = spaces, [cache.space(description) for description in spaces]
        self.missing_by_space = [set[str]() for _ in spaces]  # so far, by space
        self.ids, self._packed = set[str](), bytearray()
        self._arrived = self._arrived_bytes = self._passed_over = 0
        self._has_ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._packed:
            self._record_use()

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        due = 0.0
        for block in self._blocks:
            new = self._new_in(block)
            if new and time.monotonic() >= due:
                self._record_use()
                due = time.monotonic() + _SECONDS_BETWEEN_RECORDS
            yield from new.items()
        self._has_ended = True

    def expected_count(self) -> int | None:
        """About how many it will give in all. Containers are taken to hold images of the mean size so far."""
        if self._has_ended:
            return len(self.ids)
        if self._extent.is_open:
            return None
        in_containers = self._extent.container_bytes * self._arrived // max(self._arrived_bytes, 1)
        return max(self._extent.files + in_containers, self._arrived) - self._passed_over

    def _new_in(self, block: ImageBlock) -> dict[str, bytes]:
        unseen = {image: data for image, data in block if image not in self.ids}
        ids = pack_ids(unseen)
        for lacking, space in zip(self.missing_by_space, self._spaces, strict=True):
            lacking.update(compress(unseen, space.locate(ids) < 0))
        new = {image: data for image, data in unseen.items() if any(image in own for own in self.missing_by_space)}
        self.ids.update(new)
        self._packed += pack_ids(new).tobytes()
        self._arrived += len(block)
        self._arrived_bytes += sum(len(data) for _, data in block)
        self._passed_over += len(block) - len(new)
        return new

    def _record_use(self) -> None:
        """So that cleaning spares what a killed run has finished. The asset replaces the record with its own."""
        ids = np.frombuffer(bytes(self._packed), PACKED_ID_DTYPE)
        self._cache.record_use(self._owner, self._asset, [(description, ids) for description in self._described])
