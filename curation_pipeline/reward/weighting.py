"""How often each row is drawn in training."""

from dataclasses import dataclass

import numpy as np

from curation_pipeline.config.learning import TrainSettings
from curation_pipeline.reward.metrics import by_source
from curation_pipeline.reward.samplers import balancing_repeats, inverse_size_weights, square_root_weights
from curation_pipeline.reward.tasks import Task


@dataclass(frozen=True)
class Weighting:
    """`column` holds, for each row of the task, the value that `weights: sqrt:<column>` names."""

    settings: TrainSettings
    column: np.ndarray | None = None

    def draws(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """For each row of the task, its expected draws in an epoch: one on average over `rows`, zero elsewhere.

        Where no source states a ratio, every judgement counts the same. Otherwise a ratio that is left out is 1.
        """
        settings, draws = self.settings, np.zeros(len(task.source))
        draws[rows] = 1.0 if self.column is None else square_root_weights(self.column[rows])
        if settings.weights == "inverse_source_size":
            draws[rows] *= inverse_size_weights(task.source[rows])
        by_ratio = any(source.ratio for source in task.sources)
        for index, own in by_source(task, rows):
            source, share = task.sources[index], draws[own].sum()
            if settings.balance_ratings and source.kind.has_scale:
                ratings = task.target[task.offsets[own], 0]
                draws[own] *= balancing_repeats(ratings, settings.balance_target, settings.max_repeats)
            draws[own] *= ((source.ratio or 1.0) if by_ratio else share) / (draws[own].sum() or 1)
        return draws * (len(rows) / (draws.sum() or 1))

    def loss_weights(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """For a solver that sees every row at once: the exact mean of drawing them."""
        return self.draws(task, rows) * task.weight
