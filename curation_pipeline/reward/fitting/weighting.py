"""How often each row is drawn in training."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.samplers import (
    BatchSampler,
    SourceMixer,
    WeightedSampler,
    balancing_repeats,
    inverse_size_weights,
    square_root_weights,
)
from curation_pipeline.reward.tasks.task import Task


class SourceBatches(NamedTuple):
    rows: np.ndarray
    batches: BatchSampler  # of positions within `rows`
    draws: float
    ratio: float | None


@dataclass(frozen=True)
class RowWeighting:
    """`column` holds, for each row of the task, the value that `weights: sqrt:<column>` names."""

    settings: TrainSettings
    column: np.ndarray | None = None

    @property
    def settings_label(self) -> str:
        """Names the settings on which `loss_weights` depends."""
        settings = self.settings
        return repr((settings.weights, settings.balance_ratings, settings.balance_target, float(settings.max_repeats)))

    def draws(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """For each row of the task, its expected draws in an epoch: one on average over `rows`, zero elsewhere.

        Where no source states a ratio, every judgement counts the same. Otherwise a ratio that is left out is 1.
        The shares hold once repeated answers have been discounted, which is left to the solver or the feed.
        """
        settings, draws = self.settings, np.zeros(len(task.source))
        draws[rows] = 1.0 if self.column is None else square_root_weights(self.column[rows])
        draws[task.outlier_rows] = 0
        worth = np.zeros(len(draws))
        worth[rows] = task.questions.discounts(rows)
        if settings.weights == "inverse_source_size":
            draws[rows] *= inverse_size_weights(task.source[rows])
        by_ratio = any(source.ratio for source in task.sources)
        for index, own in split_by_source(task, rows):
            source, share = task.sources[index], draws[own] @ worth[own]
            if settings.balance_ratings and source.kind.has_scale and len(tame := task.without_outliers(own)):
                ratings = task.target[task.offsets[tame], 0]
                draws[tame] *= balancing_repeats(ratings, settings.balance_target, settings.max_repeats)
            draws[own] *= ((source.ratio or 1.0) if by_ratio else share) / (draws[own] @ worth[own] or 1)
        return draws * (worth.sum() / (draws @ worth or 1))

    def loss_weights(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """For a solver that sees every row at once: the exact mean of drawing them."""
        return self.draws(task, rows) * task.weight

    def source_batches(self, task: Task, rows: np.ndarray, batch_size: int, seed: int) -> list[SourceBatches]:
        """For a trainer that takes steps: a feed for each source. An epoch draws a question five times at most."""
        draws, feeds = self.draws(task, rows), []
        for source, own in split_by_source(task, rows):
            if draws[own].any():
                worth = task.questions.discounts(own)
                draws[own] *= worth
                batches = BatchSampler(
                    WeightedSampler(draws[own], num_samples=round(worth.sum()), seed=seed + source),
                    batch_size,
                    sizes=task.sizes[own],
                    n_pool=self.settings.n_pool,
                    drop_last=self.settings.drop_last,
                )
                feeds.append(SourceBatches(own, batches, float(draws[own].sum()), task.sources[source].ratio))
        return feeds


class BatchSchedule:
    """The rows of every step, epoch after epoch. Each step draws one feed: by ratio if any has one, else by size."""

    def __init__(self, feeds: Sequence[SourceBatches], settings: TrainSettings, seed: int) -> None:
        self._feeds = feeds
        samplers, by_ratio = [feed.batches for feed in feeds], any(feed.ratio for feed in feeds)
        steps = (
            math.ceil(settings.num_samples / samplers[0].batch_size)
            if settings.num_samples
            else sum(map(len, samplers))
        )
        shares = [(feed.ratio or 1.0) if by_ratio else feed.draws for feed in feeds]
        self._mixer = SourceMixer(samplers, shares, steps=steps, seed=seed)
        self.steps_in_epoch = steps

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        """Endless: a feed's index and its rows."""
        for epoch in itertools.count():
            self._mixer.set_epoch(epoch)
            yield from ((index, self._feeds[index].rows[positions]) for index, positions in self._mixer)
