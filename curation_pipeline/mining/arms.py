"""Arms: linear heads trained on different parts of the data, to show whether the subset helps and to pick the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from curation_pipeline.config.learning import EvaluationSettings, SelectSettings
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits import VAL
from curation_pipeline.mining.selection import Pool, select
from curation_pipeline.mining.suspicion import Assessment
from curation_pipeline.reward.exam import CV, Exam, cross_validated_exams, held_out_exams, is_enough
from curation_pipeline.reward.learner import Learner
from curation_pipeline.reward.linear import LinearFit, Regularisation, with_one_level
from curation_pipeline.reward.weighting import Weighting

ARMS = ("subset", "random", "top_loss", "cleaned", "all")
_RESAMPLES = 200


@dataclass
class Arms:
    """The arms of one task. `subset` holds the hard subset's table rows, and `review` judges a learner's labels."""

    learner: Learner
    pool: Pool
    subset: np.ndarray
    select_settings: SelectSettings
    settings: EvaluationSettings
    weighting: Weighting
    review: Callable[[Learner], Assessment] | None = None
    _tuned: dict[str, Regularisation] = field(default_factory=dict)
    _fits: dict[str, list[LinearFit]] = field(default_factory=dict)
    _outputs: dict[tuple[str, bool], list[np.ndarray]] = field(default_factory=dict)

    def rows(self, arm: str, within: np.ndarray | None = None, seed: int = 0, pool: Pool | None = None) -> np.ndarray:
        """The arm's training rows. `within` narrows the pool, and the subset is then chosen anew at the same share."""
        task = self.learner.task
        within = task.train if within is None else within
        if arm == "all" or not len(within):
            return within
        pool = self.pool.part(self.learner, within) if pool is None else pool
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
        """The training rows that the comparison runs on: every answer to at most `max_rows` questions."""
        task = self.learner.task
        questions = np.random.default_rng(self.learner.seed).permutation(np.unique(task.question[task.train]))
        return task.train[np.isin(task.question[task.train], questions[: self.settings.max_rows])]

    @cached_property
    def scored_rows(self) -> np.ndarray:
        """The rows that cross-validation scores: the sample's, and all that are held out."""
        task = self.learner.task
        return np.union1d(self.sample, np.setdiff1d(np.arange(len(task.source)), task.train))

    def fits(self, arm: str) -> Sequence[LinearFit]:
        """One head, or for `random` one for each seed. None if the arm has no rows."""
        arm = self._distinct(arm)
        if arm not in self._fits:
            draws = [self.rows(arm, self.sample, seed) for seed in self._seeds(arm)]
            if len(draws[0]):
                weights = self.weighting.loss_weights(self.learner.task, draws[0])
                self._tuned[arm] = self.learner.tune(draws[0], weights, self.weighting.settings.l2)
            self._fits[arm] = [self.fit(arm, rows) for rows in draws if len(rows)]
        return self._fits[arm]

    def fit(self, arm: str, rows: np.ndarray) -> LinearFit:
        """Under the regularisation that `fits` chose for the arm."""
        return self.learner.fit(rows, self._tuned[arm], self.weighting.loss_weights(self.learner.task, rows))

    def outputs(self, arm: str, split: str) -> list[np.ndarray]:
        """For the held-out rows from each of `fits`. For `cv`, the arm is made again without each fold in turn."""
        arm, learner = self._distinct(arm), self.learner
        if (key := (arm, split == CV)) not in self._outputs:
            if split == CV:
                seeds = self._seeds(arm) if self.fits(arm) else ()
                self._outputs[key] = [self.across_folds(arm, self._fold_rows(arm, seed)) for seed in seeds]
            else:
                held_out = np.setdiff1d(self.scored_rows, self.sample)
                self._outputs[key] = [fit.predict(learner.design, held_out) for fit in self.fits(arm)]
        return self._outputs[key]

    def across_folds(self, arm: str, rows_by_fold: Sequence[np.ndarray]) -> np.ndarray:
        fits = [self.fit(arm, rows) for rows in rows_by_fold]
        return self.learner.across_folds(
            with_one_level(fits) if self.learner.task.head == SCORE else fits, self.scored_rows
        )

    @cached_property
    def deciding_exams(self) -> list[Exam]:
        """What choices are made on: validation if it is large, or else cross-validation. Test rows play no part."""
        task, folds = self.learner.task, self.learner.partition
        if is_enough(folds, VAL) or len(folds.numbers) < 2:
            return list(held_out_exams(task, VAL, _RESAMPLES))
        return list(cross_validated_exams(folds, np.union1d(self.sample, task.rows_of(VAL)), _RESAMPLES))

    def best_training_data(self) -> tuple[str, dict[str, float]]:
        """`all`, unless another arm is clearly ahead of it on some source and behind it on none.

        Also returns each arm's mean figure. With nothing flagged, the others could only imitate `all`.
        """
        best, best_lead, figures = "all", 0.0, {}
        for arm in ("all", "cleaned", "subset") if self._distinct("cleaned") != "all" else ("all",):
            exams = [(exam, runs) for exam in self.deciding_exams if (runs := self.outputs(arm, exam.split))]
            values = [value for exam, runs in exams if np.isfinite(value := exam.headline_value(runs))]
            if not values:
                continue
            figures[arm] = float(np.mean(values))
            leads = [exam.lead(self.outputs("all", exam.split), runs) for exam, runs in exams if arm != "all"]
            clear = max((lead.low or 0.0 for lead in leads), default=0.0)
            if clear > best_lead and all((lead.value or 0) >= 0 for lead in leads):
                best, best_lead = arm, clear
        return best, figures

    def _seeds(self, arm: str) -> range:
        return range(self.settings.random_seeds if arm == "random" else 1)

    def _distinct(self, arm: str) -> str:
        """With nothing flagged but wild values, which no arm learns from, `cleaned` is `all`."""
        if arm != "cleaned":
            return arm
        task, (rows, positions) = self.learner.task, self.pool.rows_of(self.learner)
        return arm if len(task.tame(rows[self.pool.flagged[positions]])) else "all"

    def _fold_rows(self, arm: str, seed: int) -> list[np.ndarray]:
        folds = self.learner.partition
        pools = self._fold_pools if arm in ("cleaned", "subset") else [None] * len(folds.numbers)
        return [self.rows(arm, folds.outside(self.sample, fold), seed, pool) for fold, pool in enumerate(pools)]

    @cached_property
    def _fold_pools(self) -> list[Pool]:
        """Flagged anew without each fold, or its labels would have helped to choose the rows that it then tests."""
        learner, pools, believed = self.learner, [], self._distinct("cleaned")
        tuned = {learner.task.name: self._tuned[believed]} if self.fits(believed) else {}
        for rows in (learner.partition.outside(self.sample, fold) for fold in learner.partition.numbers):
            pool = replace(self.pool.part(learner, rows), tuned=tuned)
            if self.review and believed == "cleaned" and len(rows):
                found, (own, positions) = self.review(learner.within(rows)), pool.rows_of(learner)
                pool.flagged[positions], pool.suspicion[positions] = found.flagged[own], found.suspicion[own]
            pools.append(pool)
        return pools
