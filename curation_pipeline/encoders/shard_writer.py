"""Collecting vectors into shards, which are written in the background."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from curation_pipeline.core.store.vectors import SHARD_BYTES, VectorSpace, pack_ids
from curation_pipeline.encoders.embeddings import View

# A killed run loses what was not yet written, so shards are bounded in time as well as in size.
SHARD_SECONDS = 60.0
# Thousands of small arrays, left among the model's large ones, would keep the heap from being used again.
_MOST_LOOSE_BATCHES = 32


class _Rows:
    """One view's part of a shard."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.blocks: list[np.ndarray] = []
        self._loose = 0

    def add(self, ids: Sequence[str], values: np.ndarray) -> None:
        self.ids += ids
        self.blocks.append(values)
        self._loose += 1
        if self._loose == _MOST_LOOSE_BATCHES:
            self.blocks[-self._loose :], self._loose = [np.concatenate(self.blocks[-self._loose :])], 0


class ShardWriter:
    """All views are cut at the same images, so that an image is never redone for one view's sake."""

    def __init__(self, spaces: Mapping[View, VectorSpace]) -> None:
        self._spaces = spaces
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Also after an error, so that finished work is kept."""
        with self._thread:
            self._flush()
            self._wait()

    def add(self, vectors: Mapping[View, tuple[Sequence[str], np.ndarray]]) -> None:
        for view, (ids, values) in vectors.items():
            self._waiting[view].add(ids, values)
            self._bytes += values.nbytes
        if self._bytes >= SHARD_BYTES or time.monotonic() - self._flushed >= SHARD_SECONDS:
            self._flush()

    def _reset(self) -> None:
        self._waiting: dict[View, _Rows] = defaultdict(_Rows)
        self._bytes, self._flushed = 0, time.monotonic()

    def _flush(self) -> None:
        self._wait()
        self._writing = self._thread.submit(self._write, self._waiting)
        self._reset()

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, waiting: Mapping[View, _Rows]) -> None:
        for view, rows in waiting.items():
            self._spaces[view].add(pack_ids(rows.ids), np.concatenate(rows.blocks))
