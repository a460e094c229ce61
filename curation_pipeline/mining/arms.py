"""Arms: linear heads trained on different parts of the data, to show whether the subset helps and to pick the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.training import EvaluationSettings
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.mining.review.suspicion import LabelReview
from curation_pipeline.mining.strategies.dispatch import select_subset
from curation_pipeline.mining.strategies.selection import Pool
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.arrays.indexing import distinct, mask_of
from curation_pipeline.reward.figures.evaluation_set import (
    CV,
    EvaluationSet,
    cross_validated_sets,
    held_out_sets,
    is_split_large_enough,
)
from curation_pipeline.reward.fitting.fit_cache import MAX_CHANGED_SHARE, NamedArrays
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, with_shared_bias
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.tasks.digests import row_content_keys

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
    weighting: RowWeighting
    review: Callable[[Learner], LabelReview] | None = None
    _tuned: dict[str, Regularisation] = field(default_factory=dict)
    _fits: dict[str, list[LinearFit]] = field(default_factory=dict)
    _outputs: dict[tuple[str, bool], list[np.ndarray]] = field(default_factory=dict)

    def training_rows(
        self, arm: str, within: np.ndarray | None = None, seed: int = 0, pool: Pool | None = None
    ) -> np.ndarray:
        """The arm's training rows. `within` narrows the pool, and the subset is then chosen anew at the same share."""
        task = self.learner.task
        within = task.train if within is None else within
        if arm == "all" or not len(within):
            return within
        if arm == "subset" and len(within) == len(task.train):
            return self._subset_rows
        pool = self.pool.part(self.learner, within) if pool is None else pool
        if arm == "cleaned":
            return within[np.isin(task.table_rows[within], pool.table_rows[~pool.flagged])]
        settings = self.select_settings if arm == "subset" else SelectSettings(strategy=arm)
        pool = pool if arm == "subset" else replace(pool, quota_part=None)
        count = len(self._subset_rows) * len(within) // len(task.train)
        selection = select_subset(pool, settings, self.learner.seed + seed, count)
        return within[np.isin(task.table_rows[within], pool.table_rows[selection.positions])]

    @cached_property
    def sampled_rows(self) -> np.ndarray:
        """The training rows that the comparison runs on: every answer to at most `max_rows` questions.

        Where that is only part of a large task, the next runs keep these very rows while the data changes little.
        """
        learner, task, most = self.learner, self.learner.task, self.settings.max_rows
        questions = np.random.default_rng(learner.seed).permutation(distinct(task.questions.of_row[task.train]))
        drawn = task.train[np.isin(task.questions.of_row[task.train], questions[:most])]
        if len(questions) <= most or not task.is_large:
            return drawn
        purpose = learner.settings_key("the arms' sample", most)
        kept = learner.fit_cache.reuse_or_compute(
            learner.data_key(purpose), purpose, lambda: {"row_keys": task.row_keys[drawn]}
        )
        return task.train[np.isin(task.row_keys[task.train], kept["row_keys"])]

    @cached_property
    def scored_rows(self) -> np.ndarray:
        """The rows that cross-validation scores: the sample's, and all that are held out."""
        return distinct(np.concatenate([self.sampled_rows, self._held_out]))

    def fitted_heads(self, arm: str) -> Sequence[LinearFit]:
        """One head, or for `random` one for each seed. None if the arm has no rows."""
        arm = self._distinct(arm)
        if arm not in self._fits:
            draws = [self._sample_rows(arm, seed) for seed in self._seeds(arm)]
            if len(draws[0]):
                weights = self.weighting.loss_weights(self.learner.task, draws[0])
                use = f"the arm {arm} within {self.settings.max_rows} questions, {self._settings_of_rows}"
                self._tuned[arm] = self.learner.tune(draws[0], weights, self.weighting.settings.l2, reuse_as=use)
            self._fits[arm] = [self.fit(arm, rows) for rows in draws if len(rows)]
        return self._fits[arm]

    def fit(self, arm: str, rows: np.ndarray) -> LinearFit:
        """A head on these rows, under the regularisation that `fits` chose for the arm."""
        return self.learner.fit(rows, self._tuned[arm], self.weighting.loss_weights(self.learner.task, rows))

    def held_out_outputs(self, arm: str, split: str) -> list[np.ndarray]:
        """The held-out rows' outputs from each of `fits`. For `cv`, the arm is made again without each fold."""
        arm, learner = self._distinct(arm), self.learner
        if (key := (arm, split == CV)) not in self._outputs:
            if split == CV:
                seeds = self._seeds(arm) if self.fitted_heads(arm) else ()
                self._outputs[key] = [self.cross_validated_outputs(arm, self._fold_rows(arm, seed)) for seed in seeds]
            else:
                self._outputs[key] = [fit.predict(learner.design, self._held_out) for fit in self.fitted_heads(arm)]
        return self._outputs[key]

    def cross_validated_outputs(self, arm: str, rows_by_fold: Sequence[np.ndarray]) -> np.ndarray:
        fits = [self.fit(arm, rows) for rows in rows_by_fold]
        return self.learner.predict_across_folds(
            with_shared_bias(fits) if self.learner.task.head == SCORE else fits, self.scored_rows
        )

    @cached_property
    def deciding_sets(self) -> list[EvaluationSet]:
        """What choices are made on: validation if it is large, or else cross-validation. Test rows play no part."""
        task, folds = self.learner.task, self.learner.folds
        if is_split_large_enough(folds, VAL) or len(folds.numbers) < 2:
            return list(held_out_sets(task, VAL, _RESAMPLES))
        return list(cross_validated_sets(folds, np.union1d(self.sampled_rows, task.rows_of(VAL)), _RESAMPLES))

    def best_training_data(self) -> tuple[str, dict[str, float]]:
        """`all`, unless another arm is clearly ahead of it on some source and behind it on none.

        Also returns each arm's mean figure. With nothing flagged, the others could only imitate `all`.
        """
        best, best_lead, figures = "all", 0.0, {}
        for arm in ("all", "cleaned", "subset") if self._distinct("cleaned") != "all" else ("all",):
            eval_sets = [
                (eval_set, runs)
                for eval_set in self.deciding_sets
                if (runs := self.held_out_outputs(arm, eval_set.split))
            ]
            values = [value for eval_set, runs in eval_sets if np.isfinite(value := eval_set.headline_value(runs))]
            if not values:
                continue
            figures[arm] = float(np.mean(values))
            leads = [
                eval_set.lead(self.held_out_outputs("all", eval_set.split), runs)
                for eval_set, runs in eval_sets
                if arm != "all"
            ]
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
        return arm if len(task.without_outliers(rows[self.pool.flagged[positions]])) else "all"

    @cached_property
    def _held_out(self) -> np.ndarray:
        return np.flatnonzero(~mask_of(self.learner.task.train, len(self.learner.task.source)))

    @cached_property
    def _subset_rows(self) -> np.ndarray:
        task = self.learner.task
        return task.train[np.isin(task.table_rows[task.train], self.subset)]

    @property
    def _settings_of_rows(self) -> str:
        return f"{self.select_settings.model_dump_json()} {self.weighting.settings_label}"

    @cached_property
    def _key(self) -> str:
        """A digest of all that the arms' rows depend on. The pool's flags and suspicions stand for `review`."""
        pool, name = self.pool, self.learner.task.name
        return self.learner.data_key(
            *(pool.table_rows, pool.loss, pool.suspicion, pool.flagged, pool.prompt, pool.quota_part),
            *(list(pool.quota_names), pool.references.get(name), pool.tuned.get(name), self.review is None),
            *(
                self.learner.task.table_rows,
                self.sampled_rows,
                self._subset_rows,
                self.weighting.column,
                self._settings_of_rows,
            ),
            *(self.learner.regularisation, self.weighting.settings.l2),
        )

    @cached_property
    def _purpose(self) -> str:
        """A digest of the settings and of the sample's own rows and folds, but not of the rest of the data."""
        learner, task = self.learner, self.learner.task
        entries, given = task.entries_of(self.sampled_rows), self.pool.references.get(task.name)
        return learner.settings_key(
            *(row_content_keys(task)[self.sampled_rows], learner.folds.fold[entries], learner.regularisation),
            *(
                None if given is None else given[task.item[entries]],
                self.pool.tuned.get(task.name),
                self.review is None,
            ),
            *(self._settings_of_rows, self.weighting.settings.l2, f"{len(self._subset_rows) / len(task.train):.3f}"),
        )

    @cached_property
    def _flagged(self) -> np.ndarray:
        """The positions of the flagged rows within the sample."""
        flagged = self.pool.table_rows[self.pool.flagged]
        return np.flatnonzero(np.isin(self.learner.task.table_rows[self.sampled_rows], flagged)).astype(np.int32)

    def _recall_rows(self, arm: str, seed: int, fold: int | None, choose: Callable[[], np.ndarray]) -> np.ndarray:
        """Rows among the sample, which are stored as one bit for each of its rows.

        Those that take a selection or a review last while the sample is the same, and nearly the same rows are flagged.
        """
        if arm == "all":
            return choose()
        memo, key = self.learner.fit_cache, array_digest(self._key, arm, seed, fold)

        def compute() -> NamedArrays:
            return {"rows": np.packbits(np.isin(self.sampled_rows, choose()))}

        def flags_stand(earlier: NamedArrays) -> bool:
            return len(np.setxor1d(earlier["flagged"], self._flagged)) <= MAX_CHANGED_SHARE * len(self._flagged)

        if self.learner.task.is_large and (arm == "subset" or (arm == "cleaned" and fold is not None)):
            purpose = array_digest(self._purpose, arm, fold)
            entry = memo.reuse_or_compute(key, purpose, lambda: compute() | {"flagged": self._flagged}, flags_stand)
        else:
            entry = memo.get_or_compute(key, compute)
        return self.sampled_rows[np.unpackbits(entry["rows"], count=len(self.sampled_rows)).astype(bool)]

    def _sample_rows(self, arm: str, seed: int) -> np.ndarray:
        return self._recall_rows(arm, seed, None, lambda: self.training_rows(arm, self.sampled_rows, seed))

    def _fold_rows(self, arm: str, seed: int) -> list[np.ndarray]:
        folds = self.learner.folds

        def choose(fold: int) -> np.ndarray:
            pool = self._fold_pools[fold] if arm in ("cleaned", "subset") else None
            return self.training_rows(arm, folds.rows_outside(self.sampled_rows, fold), seed, pool)

        return [self._recall_rows(arm, seed, fold, partial(choose, fold)) for fold in folds.numbers]

    @cached_property
    def _fold_pools(self) -> list[Pool]:
        """Flagged anew without each fold, or its labels would have helped to choose the rows that it then tests."""
        learner, pools, believed = self.learner, [], self._distinct("cleaned")
        tuned = {learner.task.name: self._tuned[believed]} if self.fitted_heads(believed) else {}
        for rows in (learner.folds.rows_outside(self.sampled_rows, fold) for fold in learner.folds.numbers):
            pool = replace(self.pool.part(learner, rows), tuned=tuned)
            if self.review and believed == "cleaned" and len(rows):
                found, (own, positions) = self.review(learner.restricted_to(rows)), pool.rows_of(learner)
                pool.flagged[positions], pool.suspicion[positions] = found.flagged[own], found.suspicion[own]
            pools.append(pool)
        return pools
