"""Arms: linear heads trained on different parts of the data, to show whether the subset helps and to pick the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from curation_pipeline.config.learning import EvaluationSettings, SelectSettings
from curation_pipeline.feedback.splits import VAL
from curation_pipeline.mining.selection import Pool, select
from curation_pipeline.reward.learner import Learner
from curation_pipeline.reward.linear import LinearFit
from curation_pipeline.reward.metrics import main_metric
from curation_pipeline.reward.weighting import Weighting

ARMS = ("subset", "random", "top_loss", "cleaned", "all")
_TRAINING_DATA = ("cleaned", "all", "subset")  # in order of preference, where validation cannot tell them apart
_INNER_FOLDS = 3


@dataclass
class Arms:
    """The arms of one task. `subset` holds the table rows of the hard subset."""

    learner: Learner
    pool: Pool
    subset: np.ndarray
    select_settings: SelectSettings
    settings: EvaluationSettings
    weighting: Weighting
    _fits: dict[str, list[LinearFit]] = field(default_factory=dict)

    def rows(self, arm: str, within: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
        """The arm's training rows. `within` narrows the pool, and the subset is then chosen anew at the same share."""
        task = self.learner.task
        within = task.train if within is None else within
        if arm == "all":
            return within
        pool = self.pool.part(self.learner, within)
        if arm == "cleaned":
            return within[np.isin(task.table_rows[within], pool.table_rows[~pool.flagged])]
        chosen = task.train[np.isin(task.table_rows[task.train], self.subset)]
        if arm == "subset" and len(within) == len(task.train):
            return chosen
        settings = self.select_settings if arm == "subset" else SelectSettings(strategy=arm)
        pool = pool if arm == "subset" else replace(pool, quota_part=None)
        selection = select(pool, settings, self.learner.seed + seed, len(chosen) * len(within) // len(task.train))
        return within[np.isin(task.table_rows[within], pool.table_rows[selection.positions])]

    @cached_property
    def sample(self) -> np.ndarray:
        """The training rows that the comparison runs on."""
        return np.sort(
            np.random.default_rng(self.learner.seed).permutation(self.learner.task.train)[: self.settings.max_rows]
        )

    def fits(self, arm: str) -> Sequence[LinearFit]:
        """One head, or for `random` one for each seed. None if the arm has no rows."""
        if arm not in self._fits:
            draws = [
                self.rows(arm, self.sample, seed)
                for seed in range(self.settings.random_seeds if arm == "random" else 1)
            ]
            weights = [self.weighting.loss_weights(self.learner.task, rows) for rows in draws]
            self._fits[arm] = []
            if len(draws[0]):
                tuned = self.learner.tune(draws[0], weights[0], self.weighting.settings.l2)
                self._fits[arm] = [self.learner.fit(rows, tuned, w) for rows, w in zip(draws, weights, strict=True)]
        return self._fits[arm]

    def best_training_data(self) -> tuple[str, dict[str, float]]:
        """By the main metric on validation, or without it on inner folds. Test rows play no part."""
        task, design = self.learner.task, self.learner.design
        validation = task.rows_of(VAL)
        found = {
            arm: main_metric(task, validation, fit.predict(design, validation))
            for arm in (_TRAINING_DATA if len(validation) else ())
            for fit in self.fits(arm)
        }
        if not np.isfinite(list(found.values())).any():
            found = {arm: self._on_inner_folds(arm) for arm in _TRAINING_DATA}
        defined = {arm: value for arm, value in found.items() if np.isfinite(value)}
        return max(defined, key=defined.__getitem__, default="all"), defined

    def _on_inner_folds(self, arm: str) -> float:
        learner, values = self.learner, []
        for fold in range(_INNER_FOLDS):
            inside = learner.folds[self.sample] == fold
            if inside.any() and not inside.all():
                # Chosen anew without the fold, or the subset would carry its labels in through the reference.
                rows, held_out = self.rows(arm, self.sample[~inside]), self.sample[inside]
                fit = learner.fit(rows, weights=self.weighting.loss_weights(learner.task, rows))
                values.append(
                    main_metric(learner.task, held_out, fit.predict(learner.design, held_out)) if len(rows) else -np.inf
                )
        return float(np.mean(defined)) if (defined := [value for value in values if np.isfinite(value)]) else -np.inf
