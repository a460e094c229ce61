"""`ImageDataset`: an iterable dataset over any image source, or over a project's table, for your own training loop.

A source is cut into *parts* that can be read independently, such as one shard or a few dozen files. A *reader* is one
DataLoader worker of one rank. Readers are numbered across all ranks, and each works out its own share of the rows.
"""

import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, Literal, Self

import torch
from PIL import Image

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.progress import log
from curation_pipeline.errors import ConfigError, InputError, Rejected
from curation_pipeline.export.listing import Listing
from curation_pipeline.images.catalog import ImageAddress, rows_with_images
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline.images.sources import ImageSource, open_source
from curation_pipeline.images.streaming import FILES_IN_PART, SourcePart, StreamedRow, source_parts
from curation_pipeline.project import Project

_Example = dict[str, Any]  # what the dataset yields for one row
_NO_END = 1 << 62  # as the end of a range, beyond the last row of any part
_SPARE_FAILURES = 3  # of one row, beyond those that an epoch could hold, before training gives up


class ImageDataset(torch.utils.data.IterableDataset):
    """Streams decoded images with their prompts, split among ranks and among DataLoader workers.

    It yields a dict for each row of the source, with these keys:

    - `id`: the row's name, and `fields`: its own columns.
    - `images`, `image_ids` and `paths`: lists, since a row may have several images, as a pair does.
    - `image` and `image_id`: those of the first.
    - `prompt`: its text, or None.
    - `problem`: why the row cannot be read, or None.

    With `batch_size` it yields lists of such dicts, or what `collate` makes of them: give the DataLoader
    `batch_size=None`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[str, Any] | Sequence[SourcePart],
        *,
        mode: Literal["score", "train"] = "score",
        batch_size: int | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
        collate: Callable[[list[_Example]], Any] | None = None,
        seed: int = 0,
        shuffle_buffer: int = 1000,
        repeats: int = 1,
        batches_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        """Opens the source. For training, it also counts the rows, unless `batches_per_epoch` is given.

        Args:
            source: A folder, glob, shard or URL, written as under `images` in a project file; or a list of parts.
            mode: "score" gives each row exactly once; one that cannot be read has no images, and a `problem`. "train"
                shuffles, and gives every rank the same number of whole batches; a row that cannot be read is logged,
                and another takes its place.
            batch_size: How many rows to yield together. With None, they come one by one.
            transform: Is applied to each decoded image.
            collate: Is applied to each batch.
            seed: With the epoch, it decides the order of training.
            shuffle_buffer: How many rows each worker holds in training, to draw the next one from.
            repeats: How many times an epoch of training goes over the data.
            batches_per_epoch: How many batches each rank gets in an epoch of training, in place of `repeats`.
            rank: This process's number. By default it is torch.distributed's, or 0.
            world_size: The number of processes. By default it is torch.distributed's, or 1.
        """
        if mode not in ("score", "train"):
            raise ConfigError(f"mode is {mode!r}, not 'score' or 'train'.")
        if isinstance(source, str | os.PathLike | Mapping):
            entry = os.fspath(source) if isinstance(source, os.PathLike) else source
            source = source_parts(open_source(ImageSourceSettings.parse(entry, "source"), Path.cwd()))
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if rank is None:
            rank = torch.distributed.get_rank() if is_distributed else 0
        if not world_size:
            world_size = torch.distributed.get_world_size() if is_distributed else 1
        if not 0 <= rank < world_size:
            raise ConfigError(f"rank is {rank}, but world_size is {world_size}.")
        self.rank = rank
        self.world_size = world_size
        self._parts = list(source)
        self._mode = mode
        self._batch_size = batch_size
        self._rows_per_batch = batch_size or 1
        self._transform = transform
        self._collate = collate
        self._seed = seed
        self._shuffle_buffer = shuffle_buffer
        self._repeats = repeats
        self._batches_per_epoch = batches_per_epoch
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see it change
        if mode == "train" and not batches_per_epoch and not sum(self._part_sizes):
            raise InputError("There is no row to train on.")

    @classmethod
    def from_project(
        cls, project: Project | str | os.PathLike[str], table: str = "hard_subset", **options: Any
    ) -> Self:
        """Returns a dataset over one of a project's tables: by default, the judgements that were chosen for training.

        A judgement's `id` is its `sample_id`, and its `fields` have its `kind`, `label`, `target`, `mask` and more.
        `options` are the keyword arguments of `ImageDataset`.
        """
        listing = Listing(project if isinstance(project, Project) else Project.load(project), table)
        parts = [_TablePart(listing.sources, rows) for rows in batched(listing.placed_rows(), FILES_IN_PART)]
        return cls(parts, **options)

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch, which changes the order of training. Call it on every rank before each epoch."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """Returns how many batches this rank gets in an epoch of training; or rows, without a batch size."""
        if self._mode != "train":
            raise TypeError("A scoring pass has no length: its rows are not counted.")
        if self._batches_per_epoch:
            return self._batches_per_epoch
        rows_in_epoch = sum(self._part_sizes) * self._repeats
        return max(rows_in_epoch // (self.world_size * self._rows_per_batch), 1)

    def __iter__(self) -> Iterator[Any]:
        """Yields the rows or batches that fall to this worker of this rank."""
        worker_info = torch.utils.data.get_worker_info()
        worker = worker_info.id if worker_info else 0
        worker_count = worker_info.num_workers if worker_info else 1
        if self._mode == "train":
            examples = self._training_examples(worker, worker_count)
        else:
            reader = self.rank * worker_count + worker
            examples = map(self._decode, _share_of_reader(self._parts, reader, self.world_size * worker_count))
        if self._batch_size is None:
            return examples
        return map(self._collate or list, batched(examples, self._batch_size))

    @cached_property
    def _part_sizes(self) -> list[int]:
        return [part.count() for part in self._parts]

    def _training_examples(self, worker: int, worker_count: int) -> Iterator[_Example]:
        """Yields one worker's shuffled examples for this epoch, which make a whole number of batches."""
        epoch = int(self._epoch)
        reader = self.rank * worker_count + worker
        first_batch = len(self) * worker // worker_count
        end_batch = len(self) * (worker + 1) // worker_count
        row_count = (end_batch - first_batch) * self._rows_per_batch
        if self._batches_per_epoch:  # the rows are not counted, so they cannot be shared out by their positions
            rows = self._endless_share(epoch, reader, self.world_size * worker_count)
        else:
            first_row = (self.rank * len(self) + first_batch) * self._rows_per_batch
            rows = self._rows_between(epoch, first_row, first_row + row_count)
        rng = random.Random(f"{self._seed} {epoch} {reader}")
        shuffled = _shuffled(islice(rows, row_count), self._shuffle_buffer, rng)
        replacements = self._endless_share(epoch + 1, reader=0, reader_count=1)  # for rows that cannot be read
        return islice(self._decode_readable(chain(shuffled, replacements)), row_count)

    def _part_order(self, epoch: int, lap: int) -> list[int]:
        """Returns the parts' positions in shuffled order for one *lap*, or pass over the data. All readers agree."""
        rng = random.Random(f"{self._seed} {epoch} lap {lap}")
        return rng.sample(range(len(self._parts)), len(self._parts))

    def _rows_between(self, epoch: int, start: int, stop: int) -> Iterator[StreamedRow]:
        """Yields the rows from `start` to `stop`, counted over the shuffled parts laid end to end, lap after lap."""
        rows_per_lap = sum(self._part_sizes)
        first_lap = start // rows_per_lap
        last_lap = (stop - 1) // rows_per_lap
        for lap in range(first_lap, last_lap + 1):
            part_start = lap * rows_per_lap
            for position in self._part_order(epoch, lap):
                part_size = self._part_sizes[position]
                wanted = range(max(start - part_start, 0), min(stop - part_start, part_size))
                if wanted:
                    yield from self._parts[position].rows(wanted)
                part_start += part_size

    def _endless_share(self, epoch: int, reader: int, reader_count: int) -> Iterator[StreamedRow]:
        """Yields a reader's share of the shuffled parts, lap after lap. One whose share is empty reads everything."""
        for lap in count():
            parts = [self._parts[position] for position in self._part_order(epoch, lap)]
            share_is_empty = True
            for row in _share_of_reader(parts, reader, reader_count):
                share_is_empty = False
                yield row
            if share_is_empty:
                if reader_count == 1:
                    raise InputError("There is no row to train on.")
                reader = 0
                reader_count = 1

    def _decode_readable(self, rows: Iterable[StreamedRow]) -> Iterator[_Example]:
        """Yields the rows that can be decoded, and logs the others.

        `rows` never ends. So it raises InputError once one row has failed, with no good row between, more often than
        that row could occur in an epoch.
        """
        max_failures = (self._batches_per_epoch or self._repeats) * self._rows_per_batch + _SPARE_FAILURES
        failures_by_id = Counter[str]()  # since the last good row
        for example in map(self._decode, rows):
            if not example["problem"]:
                failures_by_id.clear()
                yield example
                continue
            log.warning("%s is left out: %s", example["id"], example["problem"])
            failures_by_id[example["id"]] += 1
            if failures_by_id[example["id"]] > max_failures:
                raise InputError(f"No row can be read. {example['id']}: {example['problem']}")

    def _decode(self, row: StreamedRow) -> _Example:
        """Returns the dict that the dataset yields for a row, with its images decoded and transformed."""
        try:
            images = [decode_image(data) for _, data in row.images]
            problem = row.problem
        except Rejected as rejection:
            images = []
            problem = str(rejection)
        if self._transform:
            images = [self._transform(image) for image in images]
        image_ids = [image_id_of(data) for _, data in row.images]
        return {
            "id": row.id,
            "image": images[0] if images else None,
            "image_id": image_ids[0] if image_ids else None,
            "images": images,
            "image_ids": image_ids,
            "paths": [path for path, _ in row.images],
            "prompt": row.prompt,
            "fields": row.fields,
            "problem": problem,
        }


def _share_of_reader(parts: Sequence[SourcePart], reader: int, reader_count: int) -> Iterator[StreamedRow]:
    """Returns the rows that fall to one reader, so that all readers together get each row once.

    Readers take whole parts in turn. Where there are too few parts, the readers that share one take its rows in turn.
    """
    if len(parts) >= reader_count:
        return chain.from_iterable(part.rows(range(_NO_END)) for part in parts[reader::reader_count])
    if not parts:
        return iter(())
    turn, position = divmod(reader, len(parts))
    readers_of_part = len(range(position, reader_count, len(parts)))
    return parts[position].rows(range(turn, _NO_END, readers_of_part))


def _shuffled(rows: Iterable[StreamedRow], buffer_size: int, rng: random.Random) -> Iterator[StreamedRow]:
    """Yields the rows in a random order, each drawn from a buffer of the next `buffer_size`."""
    buffer: list[StreamedRow] = []
    for row in rows:
        buffer.append(row)
        if len(buffer) >= buffer_size:
            position = rng.randrange(len(buffer))
            drawn = buffer[position]
            buffer[position] = buffer[-1]
            buffer.pop()
            yield drawn
    yield from rng.sample(buffer, len(buffer))


@dataclass(frozen=True)
class _TablePart:
    """Some rows of a project's table, each with where its images are stored, to be read as a part of a source is."""

    sources: Mapping[str, ImageSource]
    placed_rows: Sequence[tuple[dict[str, Any], list[ImageAddress]]]

    def count(self) -> int:
        """Returns the number of rows."""
        return len(self.placed_rows)

    def rows(self, wanted: range) -> Iterator[StreamedRow]:
        """Yields the rows at the wanted positions, with their images' bytes, or with why those cannot be read."""
        for row, images in rows_with_images(self.sources, self.placed_rows[wanted.start : wanted.stop : wanted.step]):
            row_id = row.get("sample_id") or "+".join(row["paths"])
            streamed = StreamedRow(row_id, prompt=row["prompt"], fields=row)
            try:
                streamed.images = [(path, image.read()) for path, image in zip(row["paths"], images, strict=True)]
            except Rejected as problem:
                streamed.problem = str(problem)
            yield streamed
