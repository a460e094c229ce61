"""Samplers for training. Each is a function of its seed and its epoch alone, and yields exactly `len()` things.

Row samplers yield row numbers, and batch samplers lists of them, as torch's DataLoader expects. Call `set_epoch` before
each epoch to get another order.

A *row* is one example of the training data, and its number is its position there. A *source* is one data set among
several that are trained on together. A *rank* is one process of a data-parallel run.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from curation_pipeline.feedback.kinds.rating import RATING


class RowSampler(ABC):
    """Yields `length` row numbers in each epoch. A subclass says how they are drawn."""

    def __init__(self, length: int, seed: int) -> None:
        self._length = length
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch whose rows are yielded from now on."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        return iter(self.draw(rng).tolist())

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Returns one epoch's row numbers [length], with all randomness from `rng`."""


class WeightedSampler(RowSampler):
    """Draws rows in proportion to their weights, shuffled. Equal weights give a plain shuffle.

    A row that is due 2.3 times comes 2 or 3 times, and 2.3 times on average.

    Attributes:
        expected: [rows] how often each row is due in an epoch.
    """

    def __init__(self, weights: ArrayLike, *, num_samples: int | None = None, seed: int = 0) -> None:
        """`weights` has one for each row. An epoch has `num_samples` draws, by default as many as there are rows."""
        weights = np.asarray(weights, np.float64)
        are_valid = weights.ndim == 1 and np.isfinite(weights).all() and (weights >= 0).all()
        if not are_valid or (len(weights) and not weights.any()):
            raise ValueError("weights must be one finite, non-negative number for each row, and not all zero")
        if num_samples is None or not len(weights):
            num_samples = len(weights)
        super().__init__(num_samples, seed)
        self.expected = weights * (num_samples / weights.sum()) if len(weights) else weights

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Returns one epoch's row numbers, by systematic sampling.

        The rows lie end to end, each as long as it is due. Evenly spaced points from a random start then round every
        row without bias, and keep the total exact.
        """
        rows = rng.permutation(np.flatnonzero(self.expected))
        points = np.arange(len(self)) + rng.random()
        hits = np.searchsorted(np.cumsum(self.expected[rows]), points, side="right")
        return rng.permutation(rows[hits.clip(max=len(rows) - 1)])


class RatingBalanceSampler(WeightedSampler):
    """Repeats the rows of rare ratings, so that every rating is drawn about equally often. No row is left out."""

    def __init__(
        self, ratings: ArrayLike, *, target: int | None = None, max_repeats: float = 10, seed: int = 0
    ) -> None:
        """Takes a rating for each row. Continuous ones are put into bins.

        Args:
            target: How many draws each bin is filled up to. By default, the count of the fullest one.
            max_repeats: The most often that one row is due in an epoch.
        """
        repeats = balancing_repeats(np.asarray(ratings, np.float64), target, max_repeats)
        super().__init__(repeats, num_samples=round(repeats.sum()), seed=seed)
        # Only the fractions give way to the rounded total, so that no row falls below once or passes the cap.
        fractions = repeats % 1
        draws_for_fractions = len(self) - np.floor(repeats).sum()
        if draws_for_fractions <= fractions.sum():
            self.expected = np.floor(repeats) + fractions * (draws_for_fractions / max(fractions.sum(), 1e-12))
        else:
            room = np.ceil(repeats) - repeats
            self.expected = repeats + room * ((draws_for_fractions - fractions.sum()) / room.sum())


def balancing_repeats(ratings: np.ndarray, target: int | None, max_repeats: float) -> np.ndarray:
    """Returns [rows]: how often each row is due, from 1 to `max_repeats`, to give its rating's bin `target` draws.

    Continuous ratings are put into bins. Without a target, it is the count of the fullest bin.
    """
    if not len(ratings):
        return np.ones(0)
    bins = RATING.strata(ratings)
    counts = np.bincount(bins)
    return np.clip((target or counts.max()) / counts[bins], 1, max_repeats)


def square_root_weights(column: ArrayLike) -> np.ndarray:
    """Returns a weight for each row: the square root of its value, such as its number of votes."""
    return np.sqrt(np.asarray(column, np.float64))


def inverse_size_weights(sources: ArrayLike) -> np.ndarray:
    """Returns a weight for each row, given its source, under which every source is drawn equally often."""
    _, source_of_row, sizes = np.unique(np.asarray(sources), return_inverse=True, return_counts=True)
    return 1 / sizes[source_of_row]


class BatchSampler:
    """Cuts a row sampler's epoch into batches, and yields those in random order."""

    def __init__(
        self,
        rows: RowSampler,
        batch_size: int,
        *,
        sizes: ArrayLike | None = None,
        n_pool: int = 50,
        drop_last: bool = False,
    ) -> None:
        """Takes the sampler of rows, and how many of them a batch has.

        Args:
            sizes: The size of each row, such as its number of images. Rows of like size then share a batch, which
                cuts the padding.
            n_pool: With `sizes`, rows are sorted by size within pools of so many batches.
            drop_last: Whether to leave out a batch that is not full, unless it is the only one.
        """
        self.rows = rows
        self.batch_size = batch_size
        self.n_pool = n_pool
        self._sizes = None if sizes is None else np.asarray(sizes)
        self._row_count = len(rows)
        if drop_last and len(rows) >= batch_size:
            self._row_count -= len(rows) % batch_size

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch whose batches are yielded from now on."""
        self.rows.set_epoch(epoch)

    def __len__(self) -> int:
        return math.ceil(self._row_count / self.batch_size)

    def lengths(self) -> list[int]:
        """Returns how many rows each batch has, in the order before shuffling: only the last can be short.

        Iterating gives batches of the same lengths, but the short one may come anywhere.
        """
        return [min(self.batch_size, self._row_count - start) for start in range(0, self._row_count, self.batch_size)]

    def __iter__(self) -> Iterator[list[int]]:
        rows = np.fromiter(self.rows, np.int64)[: self._row_count]
        if self._sizes is not None:
            pool = np.arange(len(rows)) // (self.n_pool * self.batch_size)
            rows = rows[np.lexsort((self._sizes[rows], pool))]
        rng = np.random.default_rng([self.rows.seed, self.rows.epoch, 1])  # another stream than the rows' own
        for index in rng.permutation(len(self)):
            yield rows[index * self.batch_size : (index + 1) * self.batch_size].tolist()


class DistributedBatchSampler:
    """Yields one rank's part of every batch. A batch with fewer rows than there are ranks is left out on all ranks."""

    def __init__(self, batches: BatchSampler, *, rank: int, world_size: int) -> None:
        """Every rank must be given equal `batches`. Their `batch_size` counts the rows of all ranks together."""
        if not 0 <= rank < world_size <= batches.batch_size:
            raise ValueError(
                "rank must be below world_size, and batch_size, which all ranks share, at least world_size"
            )
        self._batches = batches
        self._rank = rank
        self._world_size = world_size

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch whose batches are yielded from now on."""
        self._batches.set_epoch(epoch)

    def __len__(self) -> int:
        return len([length for length in self._batches.lengths() if length >= self._world_size])

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self._batches:
            if len(batch) >= self._world_size:
                yield batch[self._rank :: self._world_size]


class SourceMixer:
    """Yields the index of a source and one of its batches, `steps` times in an epoch.

    Each source is drawn in proportion to its ratio. One that runs out of batches starts again, in a new order.
    """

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
        self._source_order = WeightedSampler(shares, num_samples=steps, seed=seed)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch whose batches are yielded from now on."""
        self._source_order.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._source_order)

    def __iter__(self) -> Iterator[tuple[int, list[int]]]:
        streams = [self._batches_with_restarts(source) for source in self._sources]
        return ((index, next(streams[index])) for index in self._source_order)

    def _batches_with_restarts(self, source: BatchSampler | DistributedBatchSampler) -> Iterator[list[int]]:
        """Yields enough batches for a whole epoch. No two passes over the source, in any epoch, have the same seed."""
        for restart in range(len(self)):
            source.set_epoch(self._source_order.epoch * len(self) + restart)
            yield from source
