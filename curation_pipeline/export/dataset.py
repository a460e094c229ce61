"""An iterable dataset over any image source, or over a project's hard subset, for your own training loop."""

import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, count, islice
from pathlib import Path
from typing import Any, Literal, Self

import torch
from PIL import Image

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.errors import ConfigError, InputError, Rejected
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.progress import log
from curation_pipeline.export.listing import Listing
from curation_pipeline.images.catalog import ImageAddress, rows_with_images
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline.images.sources import ImageSource, open_source
from curation_pipeline.images.streaming import FILES_IN_PART, SourcePart, StreamedRow, source_parts
from curation_pipeline.project import Project

Sample = dict[str, Any]
_ENDLESS = 1 << 62


class ImageDataset(torch.utils.data.IterableDataset):
    """Splits by rank and by DataLoader worker.

    A sample is a dict: `id`, `image` and `image_id` (the row's first), `images`, `image_ids`, `paths`, `prompt`,
    `fields` (the row's own columns) and `problem`. With `batch_size` it yields lists of samples, or what `collate`
    makes of them: give the DataLoader `batch_size=None`.

    mode="score" gives each row exactly once. One that cannot be read has no images, and a `problem`.
    mode="train" shuffles by `seed` and epoch, goes `repeats` times over the data, and gives every rank the same number
    of whole batches; an unreadable row is logged and another takes its place. Rows are counted once for that, unless
    `batches_per_epoch` says how many batches each rank is to get.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[str, Any] | Sequence[SourcePart],
        *,
        mode: Literal["score", "train"] = "score",
        batch_size: int | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
        collate: Callable[[list[Sample]], Any] | None = None,
        seed: int = 0,
        shuffle_buffer: int = 1000,
        repeats: int = 1,
        batches_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        """`source` is written as an entry of a project file's `images` is.

        The rank is torch.distributed's by default.
        """
        if mode not in ("score", "train"):
            raise ConfigError(f"mode is {mode!r}, not 'score' or 'train'.")
        if isinstance(source, str | os.PathLike | Mapping):
            given = os.fspath(source) if isinstance(source, os.PathLike) else source
            source = source_parts(open_source(ImageSourceSettings.parse(given, "source"), Path.cwd()))
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.rank = rank if rank is not None else torch.distributed.get_rank() if grouped else 0
        self.world_size = world_size or (torch.distributed.get_world_size() if grouped else 1)
        if not 0 <= self.rank < self.world_size:
            raise ConfigError(f"rank is {self.rank}, but world_size is {self.world_size}.")
        self._parts, self._mode, self._batch_size = list(source), mode, batch_size
        self._transform, self._collate = transform, collate
        self._seed, self._buffer, self._repeats, self._stated = seed, shuffle_buffer, repeats, batches_per_epoch
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see it change
        if mode == "train" and not batches_per_epoch and not sum(self._counts):
            raise InputError("There is no row to train on.")

    @classmethod
    def from_project(
        cls, project: Project | str | os.PathLike[str], table: str = "hard_subset", **options: Any
    ) -> Self:
        """`id` is the judgement's `sample_id`; `fields` has its `kind`, `label`, `target`, `mask` and more."""
        listing = Listing(project if isinstance(project, Project) else Project.load(project), table)
        return cls(
            [_TableRows(listing.sources, rows) for rows in batched(listing.placed_rows(), FILES_IN_PART)], **options
        )

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """What this rank gets in an epoch of training."""
        if self._mode != "train":
            raise TypeError("A scoring pass has no length: its rows are not counted.")
        return self._stated or max(sum(self._counts) * self._repeats // (self.world_size * (self._batch_size or 1)), 1)

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        if self._mode == "train":
            samples = self._training(number, workers)
        else:
            samples = map(self._sample, _share(self._parts, self.rank * workers + number, self.world_size * workers))
        if self._batch_size is None:
            return samples
        return map(self._collate or list, batched(samples, self._batch_size))

    @cached_property
    def _counts(self) -> list[int]:
        return [part.count() for part in self._parts]

    def _training(self, number: int, workers: int) -> Iterator[Sample]:
        size, epoch = self._batch_size or 1, int(self._epoch)
        first, end = (len(self) * n // workers * size for n in (number, number + 1))
        slot = self.rank * workers + number
        if self._stated:
            rows: Iterable[StreamedRow] = self._cycled(epoch, slot, self.world_size * workers)
        else:
            rows = self._stretch(epoch, self.rank * len(self) * size + first, end - first)
        shuffled = _shuffled(islice(rows, end - first), self._buffer, random.Random(f"{self._seed} {epoch} {slot}"))
        return islice(self._readable(chain(shuffled, self._cycled(epoch + 1, 0, 1))), end - first)

    def _order(self, epoch: int, lap: int) -> list[int]:
        return random.Random(f"{self._seed} {epoch} lap {lap}").sample(range(len(self._parts)), len(self._parts))

    def _stretch(self, epoch: int, start: int, length: int) -> Iterator[StreamedRow]:
        """A run of rows from the shuffled parts laid end to end, lap after lap.

        Runs of different slots never overlap.
        """
        total = sum(self._counts)
        for lap in range(start // total, -(-(start + length) // total)):
            order = self._order(epoch, lap)
            for index, offset in zip(
                order, accumulate((self._counts[i] for i in order), initial=lap * total), strict=False
            ):
                if wanted := range(max(start - offset, 0), min(start + length - offset, self._counts[index])):
                    yield from self._parts[index].rows(wanted)

    def _cycled(self, epoch: int, slot: int, slots: int) -> Iterator[StreamedRow]:
        """Endless. A slot whose share is empty reads everything."""
        for lap in count():
            parts, found = [self._parts[index] for index in self._order(epoch, lap)], False
            for row in _share(parts, slot, slots):
                found = True
                yield row
            if not found and slots == 1:
                raise InputError("There is no row to train on.")
            slot, slots = (slot, slots) if found else (0, 1)

    def _readable(self, rows: Iterable[StreamedRow]) -> Iterator[Sample]:
        failures: dict[str, int] = {}  # since the last good row
        for sample in map(self._sample, rows):
            if not sample["problem"]:
                failures.clear()
                yield sample
                continue
            log.warning("%s is left out: %s", sample["id"], sample["problem"])
            failures[sample["id"]] = failures.get(sample["id"], 0) + 1
            if failures[sample["id"]] > (self._stated or self._repeats) * (self._batch_size or 1) + 3:
                raise InputError(f"No row can be read. {sample['id']}: {sample['problem']}")

    def _sample(self, row: StreamedRow) -> Sample:
        try:
            images, problem = [decode_image(data) for _, data in row.images], row.problem
        except Rejected as rejection:
            images, problem = [], str(rejection)
        shown = list(map(self._transform, images)) if self._transform else images
        ids = [image_id_of(data) for _, data in row.images]
        return {
            "id": row.id,
            "image": shown[0] if shown else None,
            "image_id": ids[0] if ids else None,
            "images": shown,
            "image_ids": ids,
            "paths": [path for path, _ in row.images],
            "prompt": row.prompt,
            "fields": row.fields,
            "problem": problem,
        }


def _share(parts: Sequence[SourcePart], slot: int, slots: int) -> Iterator[StreamedRow]:
    """Whole parts in turn; where there are too few, the slots that share one take its rows in turn."""
    if len(parts) >= slots:
        return chain.from_iterable(part.rows(range(_ENDLESS)) for part in parts[slot::slots])
    if not parts:
        return iter(())
    sharing = len(range(slot % len(parts), slots, len(parts)))
    return parts[slot % len(parts)].rows(range(slot // len(parts), _ENDLESS, sharing))


def _shuffled(rows: Iterable[StreamedRow], size: int, rng: random.Random) -> Iterator[StreamedRow]:
    buffer: list[StreamedRow] = []
    for row in rows:
        buffer.append(row)
        if len(buffer) >= size:
            chosen = rng.randrange(len(buffer))
            buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
            yield buffer.pop()
    yield from rng.sample(buffer, len(buffer))


@dataclass(frozen=True)
class _TableRows:
    sources: Mapping[str, ImageSource]
    listed: Sequence[tuple[dict[str, Any], list[ImageAddress]]]

    def count(self) -> int:
        return len(self.listed)

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        for row, stored in rows_with_images(self.sources, self.listed[wanted.start : wanted.stop : wanted.step]):
            streamed = StreamedRow(row.get("sample_id") or "+".join(row["paths"]), prompt=row["prompt"], fields=row)
            try:
                streamed.images = [(path, image.read()) for path, image in zip(row["paths"], stored, strict=True)]
            except Rejected as problem:
                streamed.problem = str(problem)
            yield streamed
