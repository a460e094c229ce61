"""How much each judgement counts in training: as a weight in the loss, or as how often it is drawn.

A *task* is what one model learns from. Its *rows* are the judgements, and a *source* is one origin of them, such as a
file. A source's *ratio* is its share of training, if the project file states one. Repeated answers about the same
images, a *question*, are *discounted*: together they count as fewer than five.
"""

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
    """The batches that training draws from one source of judgements.

    Attributes:
        rows: The source's training rows.
        batches: Yields positions within `rows`.
        draws: How many of its rows an epoch is expected to draw.
        ratio: Its share of the steps, if the project file states one.
    """

    rows: np.ndarray
    batches: BatchSampler
    draws: float
    ratio: float | None


@dataclass(frozen=True)
class RowWeighting:
    """The settings that make some judgements count more than others.

    Attributes:
        settings: The project's section `train`.
        column: For each row of the task, its value in the column that `weights: sqrt:<column>` names.
    """

    settings: TrainSettings
    column: np.ndarray | None = None

    @property
    def settings_label(self) -> str:
        """A text that changes with the settings on which `loss_weights` depends, for the keys of cached fits."""
        settings = self.settings
        return repr((settings.weights, settings.balance_ratings, settings.balance_target, float(settings.max_repeats)))

    def loss_weights(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns a weight for every row of the task, zero outside `rows`, for a solver that sees all rows at once.

        The weighted loss is the exact mean of what drawing batches would give.
        """
        return self._expected_draws(task, rows) * task.weight

    def source_batches(self, task: Task, rows: np.ndarray, batch_size: int, seed: int) -> list[SourceBatches]:
        """Returns each source's batches of these rows, for a trainer that takes gradient steps.

        Repeated answers are discounted: an epoch draws from all answers to one question about five times at most.
        """
        draws = self._expected_draws(task, rows)
        by_source = []
        for source, source_rows in split_by_source(task, rows):
            if not draws[source_rows].any():
                continue
            discounts = task.questions.discounts(source_rows)
            discounted_draws = draws[source_rows] * discounts
            batches = BatchSampler(
                WeightedSampler(discounted_draws, num_samples=round(discounts.sum()), seed=seed + source),
                batch_size,
                sizes=task.sizes[source_rows],
                n_pool=self.settings.n_pool,
                drop_last=self.settings.drop_last,
            )
            ratio = task.sources[source].ratio
            by_source.append(SourceBatches(source_rows, batches, float(discounted_draws.sum()), ratio))
        return by_source

    def _expected_draws(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns for each row of the task its expected draws in an epoch: one on average over `rows`, else zero.

        Where no source states a ratio, every judgement counts the same. Otherwise a ratio that is left out is 1.
        The result is not discounted, but the average and the ratios hold once the caller has done that. Outliers get
        zero.
        """
        settings = self.settings
        draws = np.zeros(len(task.source))
        draws[rows] = 1.0 if self.column is None else square_root_weights(self.column[rows])
        draws[task.outlier_rows] = 0
        if settings.weights == "inverse_source_size":
            draws[rows] *= inverse_size_weights(task.source[rows])
        discounts = np.zeros(len(draws))
        discounts[rows] = task.questions.discounts(rows)

        has_ratios = any(source.ratio for source in task.sources)
        for index, source_rows in split_by_source(task, rows):
            source = task.sources[index]
            # Balancing moves draws between a source's rows, and must leave its total as it is.
            wanted_total = (source.ratio or 1.0) if has_ratios else draws[source_rows] @ discounts[source_rows]
            if settings.balance_ratings and source.kind.has_scale:
                rated = task.without_outliers(source_rows)
                ratings = task.target[task.offsets[rated], 0]
                draws[rated] *= balancing_repeats(ratings, settings.balance_target, settings.max_repeats)
            total = draws[source_rows] @ discounts[source_rows]
            draws[source_rows] *= wanted_total / (total or 1)
        return draws * (discounts.sum() / (draws @ discounts or 1))


class BatchSchedule:
    """The batch of every training step, epoch after epoch.

    Each step takes its batch from one source. Sources are drawn by their ratios if any has one, and else by their size.
    """

    def __init__(self, sources: Sequence[SourceBatches], settings: TrainSettings, seed: int) -> None:
        self._sources = sources
        samplers = [source.batches for source in sources]
        if settings.num_samples:
            self.steps_in_epoch = math.ceil(settings.num_samples / samplers[0].batch_size)
        else:
            self.steps_in_epoch = sum(len(sampler) for sampler in samplers)
        if any(source.ratio for source in sources):
            shares = [source.ratio or 1.0 for source in sources]
        else:
            shares = [source.draws for source in sources]
        self._mixer = SourceMixer(samplers, shares, steps=self.steps_in_epoch, seed=seed)

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields without end the index of a source among those given, and the rows of its next batch."""
        for epoch in itertools.count():
            self._mixer.set_epoch(epoch)
            for index, positions in self._mixer:
                yield index, self._sources[index].rows[positions]
