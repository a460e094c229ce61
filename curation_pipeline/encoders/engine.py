"""The batched engine: threads read and decode ahead of the model, and shards are written as it goes."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
import torch

from curation_pipeline.encoders.accelerator import Accelerator
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import PATCHES
from curation_pipeline.encoders.views import View, prompt_id
from curation_pipeline.errors import EncoderError, Rejected
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.progress import progress
from curation_pipeline.store.vectors import VectorSpace, pack_ids

T = TypeVar("T")
R = TypeVar("R")
# A killed run loses what was not yet written, so shards are bounded in time as well as in size.
SHARD_BYTES = 64 << 20
SHARD_SECONDS = 60.0


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def map_ahead(function: Callable[[T], R], items: Iterable[T], *, workers: int, ahead: int) -> Iterator[R]:
    """Like `map`, in order, with at most `ahead` results waiting."""
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def to_pixels(images: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """float [n, 3, h, w] in 0..1. They travel to the device as bytes."""
    batch = torch.from_numpy(np.stack(images))
    if device.type == "cuda":
        batch = batch.pin_memory()
    return batch.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2).float() / 255


class ShardWriter:
    def __init__(self, space: VectorSpace) -> None:
        self._space = space
        self._ids: list[str] = []
        self._blocks: list[np.ndarray] = []
        self._bytes = 0
        self._flushed = time.monotonic()

    def add(self, ids: Sequence[str], vectors: torch.Tensor) -> None:
        limit = torch.finfo(torch.float16).max
        self._ids += ids
        self._blocks.append(vectors.clamp(-limit, limit).half().cpu().numpy())
        self._bytes += self._blocks[-1].nbytes
        if self._bytes >= SHARD_BYTES or time.monotonic() - self._flushed >= SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        ids, blocks = self._ids, self._blocks
        self._ids, self._blocks, self._bytes, self._flushed = [], [], 0, time.monotonic()
        if ids:
            self._space.add(pack_ids(ids), np.concatenate(blocks))


def embed_images(
    encoder: Encoder,
    accelerator: Accelerator,
    images: Iterable[StoredImage],
    missing: Mapping[View, set[str]],
    spaces: Mapping[View, VectorSpace],
) -> dict[str, Rejected]:
    """Stores each view of the images that lack it. Returns those that could not be decoded."""

    def prepare(image: StoredImage) -> tuple[str, np.ndarray | Rejected]:
        try:
            return image.image_id, encoder.preprocessing.pixels(decode_image(image.read()))
        except Rejected as problem:
            return image.image_id, problem.with_traceback(None)

    failures: dict[str, Rejected] = {}
    writers = {view: ShardWriter(space) for view, space in spaces.items()}
    size, total = accelerator.batch_size, len(set().union(*missing.values()))
    prepared = map_ahead(prepare, images, workers=accelerator.workers, ahead=2 * size)
    try:
        with progress("Embedding", total, "images") as advance:
            for batch in batched(prepared, size):
                failures |= {key: value for key, value in batch if isinstance(value, Rejected)}
                decoded = {key: value for key, value in batch if not isinstance(value, Rejected)}
                for mirrored in (False, True):
                    lacking = {view: missing[view] & decoded.keys() for view in missing if view.mirrored == mirrored}
                    _embed_batch(encoder, accelerator, decoded, {v: ids for v, ids in lacking.items() if ids}, writers)
                advance(len(batch))
    finally:
        for writer in writers.values():
            writer.flush()
    return failures


def _embed_batch(
    encoder: Encoder,
    accelerator: Accelerator,
    decoded: Mapping[str, np.ndarray],
    lacking: Mapping[View, set[str]],
    writers: Mapping[View, ShardWriter],
) -> None:
    ids = [key for key in decoded if any(key in keys for keys in lacking.values())]
    if not ids:
        return
    mirrored, names = next(iter(lacking)).mirrored, [view.name for view in lacking]
    pixels = to_pixels([decoded[key] for key in ids], encoder.device)
    vectors = _run(lambda part: encoder.encode_images(part.flip(-1) if mirrored else part, names), pixels, accelerator)
    if mirrored and PATCHES in vectors:
        vectors[PATCHES] = vectors[PATCHES].flip(2)  # back in place, so that one mask serves both views
    for view, keys in lacking.items():
        rows = [row for row, key in enumerate(ids) if key in keys]
        writers[view].add([ids[row] for row in rows], vectors[view.name][rows])


def embed_prompts(encoder: Encoder, accelerator: Accelerator, prompts: Sequence[str], space: VectorSpace) -> None:
    """Stores each prompt's vector, followed by one value: 1 if the prompt was cut short, else 0."""
    writer = ShardWriter(space)
    try:
        with progress("Embedding", len(prompts), "prompts") as advance:
            for batch in batched(prompts, 4 * accelerator.batch_size):
                vectors = _run(lambda part: {"text": encoder.encode_prompts(part)}, batch, accelerator)["text"]
                cut = vectors.new_tensor(encoder.cut_short(batch))
                writer.add([prompt_id(prompt) for prompt in batch], torch.column_stack([vectors, cut]))
                advance(len(batch))
    finally:
        writer.flush()


@torch.no_grad()
def _run(
    model: Callable[..., dict[str, torch.Tensor]], batch: torch.Tensor | list[str], accelerator: Accelerator
) -> dict[str, torch.Tensor]:
    """In mixed precision, else in float32; in halves if the device runs out of memory."""
    try:
        with accelerator.autocast():
            result = model(batch)
        if not _finite(result) and not _finite(result := model(batch)):
            raise EncoderError("The encoder gives values that are not finite, even in float32. Check its weights.")
        return result
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    halves = [_run(model, half, accelerator) for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :])]
    return {name: torch.cat([half[name] for half in halves]) for name in halves[0]}


def _finite(vectors: Mapping[str, torch.Tensor]) -> bool:
    return all(bool(values.isfinite().all()) for values in vectors.values())
