"""Collecting batches of vectors into shards, the cache's files, and writing those in the background.

A *view* is one kind of vector that an encoder gives, such as an image's pooled vector or a summary of its middle
layers.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from curation_pipeline.core.store.shards import SHARD_BYTES
from curation_pipeline.core.store.vectors import VectorSpace, pack_ids
from curation_pipeline.encoders.embeddings import View

# A killed run loses what was not yet written, so shards are bounded in time as well as in size.
SHARD_SECONDS = 60.0
# Thousands of small arrays, left among the model's large ones, would keep the heap from being used again.
_MAX_UNMERGED_BATCHES = 32


class _Buffer:
    """The ids and vectors of one view that wait to be written."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._merged: list[np.ndarray] = []
        self._unmerged: list[np.ndarray] = []

    def add(self, ids: Sequence[str], vectors: np.ndarray) -> None:
        """Appends a batch, and now and then merges the latest batches into one array."""
        self.ids += ids
        self._unmerged.append(vectors)
        if len(self._unmerged) == _MAX_UNMERGED_BATCHES:
            self._merged.append(np.concatenate(self._unmerged))
            self._unmerged = []

    def vectors(self) -> np.ndarray:
        """Returns all the vectors as one array, in the order of `ids`."""
        return np.concatenate(self._merged + self._unmerged)


class ShardWriter:
    """Takes batches of vectors and writes them as shards, in a thread. Use it in a `with`, which writes the last one.

    Every view's shard ends at the same image. So a killed run seldom leaves an image with only some of its views,
    for which the model would have to run on it again.
    """

    def __init__(self, spaces: Mapping[View, VectorSpace]) -> None:
        """`spaces` says where each view's vectors are stored."""
        self._spaces = spaces
        self._thread = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None
        self._start_new_shard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Writes what is left, also after an error, so that finished work is kept."""
        with self._thread:
            self._flush()
            self._wait_for_write()

    def add(self, batch: Mapping[View, tuple[Sequence[str], np.ndarray]]) -> None:
        """Adds, for each view, some ids and their vectors [n, ...]. Starts a write if the shard is full or old."""
        for view, (ids, vectors) in batch.items():
            self._buffers[view].add(ids, vectors)
            self._buffered_bytes += vectors.nbytes
        if self._buffered_bytes >= SHARD_BYTES or time.monotonic() - self._shard_started >= SHARD_SECONDS:
            self._flush()

    def _start_new_shard(self) -> None:
        self._buffers: dict[View, _Buffer] = defaultdict(_Buffer)
        self._buffered_bytes = 0
        self._shard_started = time.monotonic()

    def _flush(self) -> None:
        """Hands the buffers to the thread, once it has finished the write before."""
        self._wait_for_write()
        self._pending_write = self._thread.submit(self._write, self._buffers)
        self._start_new_shard()

    def _wait_for_write(self) -> None:
        """Waits for the write that is under way, and raises its error, but only once."""
        pending_write = self._pending_write
        self._pending_write = None
        if pending_write:
            pending_write.result()

    def _write(self, buffers: Mapping[View, _Buffer]) -> None:
        for view, buffer in buffers.items():
            self._spaces[view].add(pack_ids(buffer.ids), buffer.vectors())
