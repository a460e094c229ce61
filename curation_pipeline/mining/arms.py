"""Compares linear heads that are trained on different parts of the data, as the *arms* of an experiment.

    all        every training judgement
    cleaned    all but those that review flagged as likely wrong
    subset     the hard subset
    random     as many judgements as the subset has, drawn at random
    top_loss   as many, with the highest losses

The *hard subset* is the judgements that a strategy selected as most worth training on. This shows whether it helps, and
decides which data the checkpoint is trained on. A *task* holds the judgements that one head learns from, as *rows*.
Outputs are arrays [entries, slots, outputs] for the whole task, with an entry for each image of each row. A *question*
is an image, or set of images, that raters were asked about. A *large* task has so many training rows that it reuses
results of earlier runs while its data changes little.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.training import EvaluationSettings
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.mining.review.label_judge import LabelReview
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
_BOOTSTRAP_RESAMPLES = 200


@dataclass
class Arms:
    """The arms of one task. Each arm's rows, heads and outputs are computed on first use.

    Attributes:
        learner: The task with its features and folds.
        pool: The training judgements of all tasks, which subsets are chosen from, with their losses and flags.
        subset: The hard subset, as rows of the table `judgements`.
        select_settings: How that subset was chosen.
        settings: The section `evaluation` of the project file.
        weighting: How much each row counts in the loss.
        review: Judges the labels of a learner. With it, labels are flagged anew in each fold of a cross-validation.
    """

    learner: Learner
    pool: Pool
    subset: np.ndarray
    select_settings: SelectSettings
    settings: EvaluationSettings
    weighting: RowWeighting
    review: Callable[[Learner], LabelReview] | None = None
    _regularisation_by_arm: dict[str, Regularisation] = field(default_factory=dict)
    _heads_by_arm: dict[str, list[LinearFit]] = field(default_factory=dict)
    _outputs_by_arm_and_cv: dict[tuple[str, bool], list[np.ndarray]] = field(default_factory=dict)

    def training_rows(
        self, arm: str, within: np.ndarray | None = None, seed: int = 0, pool: Pool | None = None
    ) -> np.ndarray:
        """Returns the rows that an arm trains on.

        Args:
            arm: One of `ARMS`.
            within: The rows to choose from, by default all training rows. From fewer, a subset is chosen anew, and is
                the same share of them.
            seed: Added to the learner's seed, for another random draw.
            pool: The pool of those rows, if it is to have other flags than `self.pool`.
        """
        task = self.learner.task
        if within is None:
            within = task.train
        if arm == "all" or not len(within):
            return within
        if arm == "subset" and len(within) == len(task.train):
            return self._subset_rows
        if pool is None:
            pool = self.pool.part(self.learner, within)
        if arm == "cleaned":
            return within[np.isin(task.table_rows[within], pool.table_rows[~pool.flagged])]
        if arm == "subset":
            settings = self.select_settings
        else:  # a baseline, which obeys no quota
            settings = SelectSettings(strategy=arm)
            pool = replace(pool, quota_part=None)
        count = len(self._subset_rows) * len(within) // len(task.train)
        selection = select_subset(pool, settings, self.learner.seed + seed, count)
        return within[np.isin(task.table_rows[within], pool.table_rows[selection.positions])]

    @cached_property
    def sampled_rows(self) -> np.ndarray:
        """The training rows that the comparison runs on: all answers to at most `evaluation.max_rows` questions.

        Where that is only part of a large task, later runs keep these very rows while the data changes little.
        """
        learner = self.learner
        task = learner.task
        max_questions = self.settings.max_rows
        question_of_row = task.questions.of_row[task.train]
        shuffled_questions = np.random.default_rng(learner.seed).permutation(distinct(question_of_row))
        drawn_rows = task.train[np.isin(question_of_row, shuffled_questions[:max_questions])]
        if len(shuffled_questions) <= max_questions or not task.is_large:
            return drawn_rows
        settings_key = learner.settings_key("the arms' sample", max_questions)
        sample = learner.fit_cache.reuse_or_compute(
            learner.data_key(settings_key), settings_key, lambda: {"row_keys": task.row_keys[drawn_rows]}
        )
        return task.train[np.isin(task.row_keys[task.train], sample["row_keys"])]

    @cached_property
    def scored_rows(self) -> np.ndarray:
        """The rows that cross-validation gives outputs for: `sampled_rows`, and all validation and test rows."""
        return distinct(np.concatenate([self.sampled_rows, self._held_out_rows]))

    def fitted_heads(self, arm: str) -> Sequence[LinearFit]:
        """Returns the arm's head, fitted within `sampled_rows`: one, or for `random` one for each seed.

        The list is empty if the arm has no rows. The first call also tunes the arm's regularisation.
        """
        arm = self._equivalent_arm(arm)
        if arm not in self._heads_by_arm:
            rows_by_seed = [self._rows_within_sample(arm, seed) for seed in self._seeds(arm)]
            if len(rows_by_seed[0]):
                self._regularisation_by_arm[arm] = self._tune(arm, rows_by_seed[0])
            self._heads_by_arm[arm] = [self.fit(arm, rows) for rows in rows_by_seed if len(rows)]
        return self._heads_by_arm[arm]

    def fit(self, arm: str, rows: np.ndarray) -> LinearFit:
        """Fits a head to these rows under the arm's regularisation, which `fitted_heads` must have tuned already."""
        weights = self.weighting.loss_weights(self.learner.task, rows)
        return self.learner.fit(rows, self._regularisation_by_arm[arm], weights)

    def held_out_outputs(self, arm: str, split: str) -> list[np.ndarray]:
        """Returns the arm's outputs for rows that it was not trained on: one array, or for `random` one for each seed.

        For the split `cv`, the arm's rows are chosen and its head is fitted anew without each fold. For any other, the
        outputs are those of `fitted_heads` for the validation and test rows.
        """
        arm = self._equivalent_arm(arm)
        key = (arm, split == CV)
        if key not in self._outputs_by_arm_and_cv:
            heads = self.fitted_heads(arm)
            if split == CV and heads:
                outputs = [
                    self.cross_validated_outputs(arm, self._rows_by_fold(arm, seed)) for seed in self._seeds(arm)
                ]
            else:
                outputs = [head.predict(self.learner.design, self._held_out_rows) for head in heads]
            self._outputs_by_arm_and_cv[key] = outputs
        return self._outputs_by_arm_and_cv[key]

    def cross_validated_outputs(self, arm: str, rows_by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """Fits a head to each fold's training rows, and returns the out-of-fold outputs for `scored_rows`."""
        heads = [self.fit(arm, rows) for rows in rows_by_fold]
        if self.learner.task.head == SCORE:
            heads = with_shared_bias(heads)
        return self.learner.predict_across_folds(heads, self.scored_rows)

    @cached_property
    def deciding_sets(self) -> list[EvaluationSet]:
        """The rows, source by source, on which choices are made: validation if it is large, or else cross-validation.

        Test rows play no part.
        """
        task = self.learner.task
        folds = self.learner.folds
        if is_split_large_enough(folds, VAL) or len(folds.numbers) < 2:
            return list(held_out_sets(task, VAL, _BOOTSTRAP_RESAMPLES))
        rows = np.union1d(self.sampled_rows, task.rows_of(VAL))
        return list(cross_validated_sets(folds, rows, _BOOTSTRAP_RESAMPLES))

    def best_training_data(self) -> tuple[str, dict[str, float]]:
        """Returns the arm to train the checkpoint on, and each candidate arm's main metric, averaged over sources.

        It is `all`, unless `cleaned` or `subset` is clearly ahead of that on some source and behind it on none. With
        nothing flagged those two could only imitate `all`, and are not tried. Nor are they for a head that learns from
        the app's answers alone: it is the model that the app shows, and that learns from every answer.
        """
        has_choice = self._equivalent_arm("cleaned") == "cleaned" and self.learner.task.app_share < 1
        best_arm = "all"
        best_lead = 0.0
        metric_by_arm = {}
        for arm in ("all", "cleaned", "subset") if has_choice else ("all",):
            metric = self._mean_metric(arm)
            if metric is None:
                continue
            metric_by_arm[arm] = metric
            if arm != "all" and (lead := self._clear_lead_over_all(arm)) > best_lead:
                best_arm = arm
                best_lead = lead
        return best_arm, metric_by_arm

    def _mean_metric(self, arm: str) -> float | None:
        """Returns the arm's main metric averaged over `deciding_sets`, or None if it is defined on none of them."""
        values = [eval_set.headline_value(outputs) for eval_set, outputs in self._deciding_outputs(arm)]
        values = [value for value in values if np.isfinite(value)]
        return float(np.mean(values)) if values else None

    def _clear_lead_over_all(self, arm: str) -> float:
        """Returns the highest lower end of the intervals for the arm's lead over `all`, or 0 if it trails anywhere."""
        leads = [
            eval_set.lead(self.held_out_outputs("all", eval_set.split), outputs)
            for eval_set, outputs in self._deciding_outputs(arm)
        ]
        if not all((lead.value or 0) >= 0 for lead in leads):
            return 0.0
        return max((lead.low or 0.0 for lead in leads), default=0.0)

    def _deciding_outputs(self, arm: str) -> Iterator[tuple[EvaluationSet, list[np.ndarray]]]:
        """Yields each of `deciding_sets` with the arm's outputs for it, unless the arm has no rows."""
        for eval_set in self.deciding_sets:
            if outputs := self.held_out_outputs(arm, eval_set.split):
                yield eval_set, outputs

    def _tune(self, arm: str, rows: np.ndarray) -> Regularisation:
        """Returns the regularisation that suits the arm's head on these rows."""
        weights = self.weighting.loss_weights(self.learner.task, rows)
        description = f"the arm {arm} within {self.settings.max_rows} questions, {self._row_settings}"
        return self.learner.tune(rows, weights, self.weighting.settings.l2, reuse_as=description)

    def _seeds(self, arm: str) -> range:
        return range(self.settings.random_seeds if arm == "random" else 1)

    def _equivalent_arm(self, arm: str) -> str:
        """Returns the arm, but `all` in place of `cleaned` where the two would train on the same rows.

        They would if nothing is flagged except ratings far off their scale, which no arm learns from.
        """
        if arm != "cleaned":
            return arm
        rows, positions = self.pool.rows_of(self.learner)
        flagged_rows = rows[self.pool.flagged[positions]]
        return arm if len(self.learner.task.without_outliers(flagged_rows)) else "all"

    @cached_property
    def _held_out_rows(self) -> np.ndarray:
        task = self.learner.task
        return np.flatnonzero(~mask_of(task.train, len(task.source)))

    @cached_property
    def _subset_rows(self) -> np.ndarray:
        task = self.learner.task
        return task.train[np.isin(task.table_rows[task.train], self.subset)]

    def _rows_within_sample(self, arm: str, seed: int) -> np.ndarray:
        """Returns the arm's training rows, chosen from all of `sampled_rows`."""
        return self._cached_rows(arm, seed, None, lambda: self.training_rows(arm, self.sampled_rows, seed))

    def _rows_by_fold(self, arm: str, seed: int) -> list[np.ndarray]:
        """Returns for each fold the arm's training rows, chosen from the sampled rows outside that fold."""
        folds = self.learner.folds

        def choose_rows(fold: int) -> np.ndarray:
            pool = self._pool_by_fold[fold] if arm in ("cleaned", "subset") else None
            return self.training_rows(arm, folds.rows_outside(self.sampled_rows, fold), seed, pool)

        return [self._cached_rows(arm, seed, fold, partial(choose_rows, fold)) for fold in folds.numbers]

    @cached_property
    def _pool_by_fold(self) -> list[Pool]:
        """For each fold, the pool of the sampled rows outside it, flagged anew without that fold.

        Otherwise a fold's labels would have helped to choose the rows that they then test.
        """
        learner = self.learner
        cleaned_arm = self._equivalent_arm("cleaned")
        # A strategy's reference head is on the unflagged rows too, so it takes that arm's regularisation.
        tuned = {learner.task.name: self._regularisation_by_arm[cleaned_arm]} if self.fitted_heads(cleaned_arm) else {}
        pools = []
        for fold in learner.folds.numbers:
            rows = learner.folds.rows_outside(self.sampled_rows, fold)
            pool = replace(self.pool.part(learner, rows), tuned=tuned)
            if self.review and cleaned_arm == "cleaned" and len(rows):
                review = self.review(learner.restricted_to(rows))
                pool_rows, positions = pool.rows_of(learner)
                pool.flagged[positions] = review.flagged[pool_rows]
                pool.suspicion[positions] = review.suspicion[pool_rows]
            pools.append(pool)
        return pools

    def _cached_rows(self, arm: str, seed: int, fold: int | None, choose_rows: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns `choose_rows()` through the learner's cache, which stores one bit for each of `sampled_rows`.

        `fold` is the one that the rows were chosen without, if any. Rows that take a selection or a review to find are
        expensive. A large task keeps those of an earlier run while the sample is the same, and nearly the same rows are
        flagged.
        """
        if arm == "all":
            return choose_rows()

        def compute() -> NamedArrays:
            return {"rows": np.packbits(np.isin(self.sampled_rows, choose_rows()))}

        def compute_with_flags() -> NamedArrays:
            return compute() | {"flagged": self._flagged_in_sample}

        def has_nearly_same_flags(earlier: NamedArrays) -> bool:
            changed_flags = np.setxor1d(earlier["flagged"], self._flagged_in_sample)
            return len(changed_flags) <= MAX_CHANGED_SHARE * len(self._flagged_in_sample)

        cache = self.learner.fit_cache
        data_key = array_digest(self._data_key, arm, seed, fold)
        is_expensive = arm == "subset" or (arm == "cleaned" and fold is not None)
        if self.learner.task.is_large and is_expensive:
            sample_key = array_digest(self._sample_key, arm, fold)
            stored = cache.reuse_or_compute(data_key, sample_key, compute_with_flags, has_nearly_same_flags)
        else:
            stored = cache.get_or_compute(data_key, compute)
        is_chosen = np.unpackbits(stored["rows"], count=len(self.sampled_rows)).astype(bool)
        return self.sampled_rows[is_chosen]

    @cached_property
    def _flagged_in_sample(self) -> np.ndarray:
        """The indices into `sampled_rows` of those that are flagged."""
        flagged_table_rows = self.pool.table_rows[self.pool.flagged]
        is_flagged = np.isin(self.learner.task.table_rows[self.sampled_rows], flagged_table_rows)
        return np.flatnonzero(is_flagged).astype(np.int32)

    @property
    def _row_settings(self) -> str:
        """The settings by which rows are chosen and weighted, as text."""
        return f"{self.select_settings.model_dump_json()} {self.weighting.settings_label}"

    @cached_property
    def _data_key(self) -> str:
        """A digest of all that the arms' rows depend on. The pool's flags and suspicions stand for `review`."""
        pool = self.pool
        task = self.learner.task
        return self.learner.data_key(
            *(pool.table_rows, pool.loss, pool.suspicion, pool.flagged, pool.prompt, pool.quota_part),
            *(list(pool.quota_names), pool.references.get(task.name), pool.tuned.get(task.name), self.review is None),
            *(task.table_rows, self.sampled_rows, self._subset_rows, self.weighting.column, self._row_settings),
            *(self.learner.regularisation, self.weighting.settings.l2),
        )

    @cached_property
    def _sample_key(self) -> str:
        """A digest of the settings and of the sampled rows with their folds, but not of the rest of the data."""
        learner = self.learner
        task = learner.task
        entries = task.entries_of(self.sampled_rows)
        reference_outputs = self.pool.references.get(task.name)
        return learner.settings_key(
            row_content_keys(task)[self.sampled_rows],
            learner.folds.fold[entries],
            learner.regularisation,
            None if reference_outputs is None else reference_outputs[task.item[entries]],
            self.pool.tuned.get(task.name),
            self.review is None,
            self._row_settings,
            self.weighting.settings.l2,
            f"{len(self._subset_rows) / len(task.train):.3f}",
        )
