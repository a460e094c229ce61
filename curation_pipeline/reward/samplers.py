"""Samplers. Each is a function of its seed and epoch alone, and yields exactly `len()` things.

Row samplers yield row numbers and batch samplers lists of them, as torch's DataLoader expects.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from curation_pipeline.feedback.kinds.rating import RATING


class RowSampler(ABC):
    def __init__(self, length: int, seed: int) -> None:
        self._length, self.seed, self.epoch = length, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return iter(self.draw(np.random.default_rng([self.seed, self.epoch])).tolist())

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> np.ndarray: ...


class WeightedSampler(RowSampler):
    """Draws `num_samples` rows in proportion to `weights`, shuffled. Equal weights give a plain shuffle.

    A row that is due 2.3 times comes 2 or 3 times, and 2.3 times on average.
    """

    def __init__(self, weights: ArrayLike, *, num_samples: int | None = None, seed: int = 0) -> None:
        weights = np.asarray(weights, np.float64)
        if (
            weights.ndim != 1
            or not np.isfinite(weights).all()
            or (weights < 0).any()
            or (len(weights) and not weights.any())
        ):
            raise ValueError("weights must be one finite, non-negative number for each row, and not all zero")
        super().__init__(len(weights) if num_samples is None or not len(weights) else num_samples, seed)
        self.expected = weights * (len(self) / weights.sum()) if len(weights) else weights

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        # Evenly spaced points from a random start round every row without bias, and keep the total exact.
        order = rng.permutation(np.flatnonzero(self.expected))
        hits = np.searchsorted(np.cumsum(self.expected[order]), np.arange(len(self)) + rng.random(), side="right")
        return rng.permutation(order[hits.clip(max=len(order) - 1)])


class RatingBalanceSampler(WeightedSampler):
    """Repeats the rows of rare ratings toward `target` rows a bin. No row is left out."""

    def __init__(
        self, ratings: ArrayLike, *, target: int | None = None, max_repeats: float = 10, seed: int = 0
    ) -> None:
        repeats = balancing_repeats(np.asarray(ratings, np.float64), target, max_repeats)
        super().__init__(repeats, num_samples=round(repeats.sum()), seed=seed)
        fractions = repeats % 1
        # Only the fractions give way to the rounded total, so that no row falls below once or passes the cap.
        spare = len(self) - np.floor(repeats).sum()
        if spare <= fractions.sum():
            self.expected = np.floor(repeats) + fractions * (spare / max(fractions.sum(), 1e-12))
        else:
            room = np.ceil(repeats) - repeats
            self.expected = repeats + room * ((spare - fractions.sum()) / room.sum())


def balancing_repeats(ratings: np.ndarray, target: int | None, max_repeats: float) -> np.ndarray:
    """How often each row is due. Continuous ratings are binned; `target` defaults to the fullest bin's count."""
    if not len(ratings):
        return np.ones(0)
    bins = RATING.strata(ratings)
    counts = np.bincount(bins)
    return np.clip((target or counts.max()) / counts[bins], 1, max_repeats)


def square_root_weights(column: ArrayLike) -> np.ndarray:
    return np.sqrt(np.asarray(column, np.float64))


def inverse_size_weights(sources: ArrayLike) -> np.ndarray:
    """Weights under which every source is drawn equally often."""
    _, index, sizes = np.unique(np.asarray(sources), return_inverse=True, return_counts=True)
    return 1 / sizes[index]


class BatchSampler:
    """Cuts a row sampler into batches.

    With `sizes`, rows are sorted within pools of `n_pool` batches to cut padding.
    """

    def __init__(
        self,
        rows: RowSampler,
        batch_size: int,
        *,
        sizes: ArrayLike | None = None,
        n_pool: int = 50,
        drop_last: bool = False,
    ) -> None:
        self.rows, self.batch_size, self.n_pool = rows, batch_size, n_pool
        self._sizes = None if sizes is None else np.asarray(sizes)
        # With fewer rows than one batch, dropping the last would drop them all.
        self._kept = len(rows) - len(rows) % batch_size if drop_last and len(rows) >= batch_size else len(rows)

    def set_epoch(self, epoch: int) -> None:
        self.rows.set_epoch(epoch)

    def __len__(self) -> int:
        return -(-self._kept // self.batch_size)

    def lengths(self) -> list[int]:
        return [min(self.batch_size, self._kept - start) for start in range(0, self._kept, self.batch_size)]

    def __iter__(self) -> Iterator[list[int]]:
        order = np.fromiter(self.rows, np.int64)[: self._kept]
        if self._sizes is not None:
            order = order[np.lexsort((self._sizes[order], np.arange(len(order)) // (self.n_pool * self.batch_size)))]
        for index in np.random.default_rng([self.rows.seed, self.rows.epoch, 1]).permutation(len(self)):
            yield order[index * self.batch_size : (index + 1) * self.batch_size].tolist()


class DistributedBatchSampler:
    """One rank's part of every batch. A batch with fewer rows than there are ranks is left out on all of them."""

    def __init__(self, batches: BatchSampler, *, rank: int, world_size: int) -> None:
        if not 0 <= rank < world_size <= batches.batch_size:
            raise ValueError(
                "rank must be below world_size, and batch_size, which all ranks share, at least world_size"
            )
        self._batches, self._rank, self._world_size = batches, rank, world_size

    def set_epoch(self, epoch: int) -> None:
        self._batches.set_epoch(epoch)

    def __len__(self) -> int:
        return sum(length >= self._world_size for length in self._batches.lengths())

    def __iter__(self) -> Iterator[list[int]]:
        return (batch[self._rank :: self._world_size] for batch in self._batches if len(batch) >= self._world_size)


class SourceMixer:
    """Yields (source, batch) for `steps` steps, drawing each source by its ratio. A source that runs out restarts."""

    def __init__(
        self,
        sources: Sequence[BatchSampler | DistributedBatchSampler],
        ratios: Sequence[float],
        *,
        steps: int,
        seed: int = 0,
    ) -> None:
        shares = [ratio if len(source) else 0 for source, ratio in zip(sources, ratios, strict=True)]
        self._sources = sources
        self._order = WeightedSampler(shares, num_samples=steps, seed=seed)

    def set_epoch(self, epoch: int) -> None:
        self._order.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        streams = [self._endless(source) for source in self._sources]
        return ((source, next(streams[source])) for source in self._order)

    def _endless(self, source: BatchSampler | DistributedBatchSampler) -> Iterator[list[int]]:
        for restart in range(len(self)):
            source.set_epoch(self._order.epoch * len(self) + restart)
            yield from source
