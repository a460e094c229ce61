"""One task with its features: fits linear heads, and chooses their regularisation on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import TEXT
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.arrays.indexing import distinct, renumber
from curation_pipeline.reward.figures.metrics import main_metric
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import FitCache, NamedArrays
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem, sample_within_budget
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.heads.features import CROSSED, PRODUCT
from curation_pipeline.reward.heads.imported import ImportedHead
from curation_pipeline.reward.tasks.digests import definition_digest
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.losses import row_losses
from curation_pipeline.reward.tasks.task import Task

_ENOUGH_VALIDATION_QUESTIONS = 1000
_TUNING_FOLDS = 3
_TUNING_VALUES = (1 << 26) // 6  # in the features of the rows on which regularisation is chosen
_L2_STEP = 2.0
_BLOCK_WEIGHTS = ((1 / 3, 1 / 9, 0.0), (3.0, 9.0, 27.0))  # walked from 1, downwards and then upwards
_METRIC_NOISE = 0.3  # of the difference between two rank correlations, times the root of their rows
_L2_RANGE = (1e-4, 1e4)
_REPEATS_FOR_MEANS = 1.5  # answers for each question, from which the score is to be their mean


@dataclass
class Learner:
    """`scratch` is a folder in which large projected features may be kept between processes. It only saves time."""

    task: Task
    embeddings: Embeddings
    prompts: bool = True
    flip: bool = False
    fold_count: int = 5
    seed: int = 0
    imported: ImportedHead | None = None
    scratch: Path | None = None
    steady_folds: bool = False

    @cached_property
    def fit_cache(self) -> FitCache:
        return FitCache(self.task)

    @cached_property
    def design(self) -> DesignMatrix:
        task = self.task

        def recall(space: str, find: Callable[[], NamedArrays]) -> NamedArrays:
            purpose = array_digest("axes", definition_digest(task), space)
            return self.fit_cache.reuse_or_compute(array_digest(purpose, self.fit_cache.task_digest), purpose, find)

        return DesignMatrix(
            self.embeddings,
            task.items,
            task.head,
            task.items_of(task.train),
            prompts=self.prompts,
            flip=self.flip,
            imported=self.imported,
            recall=recall,
            scratch=self.scratch and self.scratch / f"{array_digest(task.name)[:16]}.features",
        )

    def settings_key(self, *parts: object) -> str:
        """A digest of these values together with the features and the settings, but not the data."""
        return array_digest(
            definition_digest(self.task), self.design.digest, self.fold_count, self.seed, self.steady_folds, *parts
        )

    def data_key(self, *parts: object) -> str:
        """A digest of these values together with all that the learner was given."""
        return self.settings_key(self.fit_cache.task_digest, *parts)

    @cached_property
    def folds(self) -> Folds:
        folds = Folds.of(self.task, self.fold_count, self.seed)
        return folds.steady(self.seed) if self.steady_folds else folds

    def with_steady_folds(self) -> "Learner":
        """Returns a learner whose held-out outputs change little when a few rows are added or removed."""
        steady = replace(self, steady_folds=True)
        if np.array_equal(steady.folds.fold, self.folds.fold):
            return self
        steady.fit_cache = self.fit_cache
        steady.design = self.design
        return steady

    def restricted_to(self, rows: np.ndarray, fold_count: int | None = None) -> "Learner":
        """The same features and regularisation, with these rows to train on and no validation."""
        task = self.task.with_training_rows(rows)
        learner = replace(self, task=task, fold_count=fold_count or self.fold_count, scratch=None)
        learner.design, learner.regularisation = self.design, self.regularisation
        return learner

    @cached_property
    def regularisation(self) -> Regularisation:
        """The regularisation that suits a head on all training rows."""
        entry = self.fit_cache.reuse_or_compute(
            self.data_key("regularisation"), self.settings_key("regularisation"), lambda: self._regularise().to_entry()
        )
        return Regularisation.from_entry(entry)

    def _regularise(self) -> Regularisation:
        search = Search(self, self.task.train, self.task.weight)
        start = Regularisation(l2=2.0 / self.design.slots**0.5)
        best = search.best_l2(start)
        best = search.best_shares(best)
        if CROSSED in self.design.block_of_column:
            best = search.best_along(best, "crossed", (0.3, 0.9))
        if PRODUCT in self.design.block_of_column:
            best = search.best_along(best, "product", (0.1, 0.4))
        # The prompt's own vector cancels out between images of one prompt.
        if TEXT in self.design.block_of_column and not all(source.kind.compares for source in self.task.sources):
            best = search.best_along(best, "text", (0.1, 0.4, 1.6))
        return search.steady_l2(replace(best, l2=start.l2)) if self.steady_folds else search.best_l2(best)

    def fit(
        self,
        rows: np.ndarray,
        regularisation: Regularisation | None = None,
        weights: np.ndarray | None = None,
        *,
        curve: bool = False,
        start: LinearFit | None = None,
    ) -> LinearFit:
        """A head on every one of the rows. `weights` has one for each row of the task.

        The solver sets out from `start`, which must not have seen any row that this head will be judged on.
        """
        weights = self.task.weight if weights is None else weights
        regularisation = regularisation or self.regularisation
        entry = self.fit_cache.get_or_compute(
            self.data_key(
                "fit", rows, weights[rows], regularisation, curve, *(start.to_entry().values() if start else ())
            ),
            lambda: (
                LinearProblem(self.design, self.task, rows, weights).fit(regularisation, start, curve=curve).to_entry()
            ),
        )
        return LinearFit.from_entry(entry, self.task, regularisation)

    def tune(
        self, rows: np.ndarray, weights: np.ndarray, l2: float | None = None, *, reuse_as: str = ""
    ) -> Regularisation:
        """The regularisation for a head that will be trained on these rows.

        `use` names how the rows and weights came about. Under that name, a later run may keep the choice.
        """
        key = self.data_key("tune", rows, weights[rows], l2, self.regularisation)

        def choose() -> NamedArrays:
            return self._tune(rows, weights, l2).to_entry()

        if not reuse_as:
            return Regularisation.from_entry(self.fit_cache.get_or_compute(key, choose))
        return Regularisation.from_entry(
            self.fit_cache.reuse_or_compute(key, self.settings_key(reuse_as, l2, self.regularisation), choose)
        )

    def _tune(self, rows: np.ndarray, weights: np.ndarray, l2: float | None) -> Regularisation:
        search = Search(self, rows, weights, tempered=True)
        start = replace(self.regularisation, l2=l2 or self.regularisation.l2)
        # Ranks nearly always order images better, so plain ratings have to win by more than chance.
        ranked, chance = replace(start, by_rank=True), _METRIC_NOISE / max(search.held_out_rows, 1) ** 0.5
        # A mean of ranks does not map back to the mean of several raters' answers.
        may_rank = any(self.task.scales.linear) and len(rows) < _REPEATS_FOR_MEANS * self.task.questions.count(rows)
        if may_rank and not search.metric(start) > search.metric(ranked) + chance:
            start = ranked
        best = start if l2 else search.best_l2(start)
        return replace(best, confidence=search.confidence(best))

    def tuning_sample(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows on which regularisation is chosen: all, unless they are many."""
        return sample_within_budget(self.design, self.task, rows, _TUNING_VALUES)

    def early_stopping_split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on in steps, and those that say when to stop: validation, or without it one fold."""
        task, folds = self.task, self.folds
        validation, outside = task.without_outliers(task.rows_of(VAL)), folds.rows_outside(rows, 0)
        if len(validation) or not len(outside):
            return rows, validation
        return outside, task.without_outliers(task.train[folds.touches(task.train, 0)])

    def out_of_fold(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Outputs for every training row. Each image's is from a head that saw nothing of its fold."""
        task, folds, fits = self.task, self.folds, self.fold_fits
        if weights is not None:
            starts = fits if task.is_large else [None] * len(fits)
            fits = [
                self.fit(folds.rows_outside(task.train, k), weights=weights, start=own) for k, own in enumerate(starts)
            ]
        return self.predict_across_folds(fits, task.train)

    @cached_property
    def fold_fits(self) -> list[LinearFit]:
        """For each fold, the head on the training rows outside it. In a large task, an earlier run's may start it."""
        task, folds, regularisation = self.task, self.folds, self.regularisation
        purpose = self.settings_key("fold heads", regularisation, len(folds.numbers), task.scales.numbers)

        def unpack(entry: NamedArrays) -> list[LinearFit]:
            return [
                LinearFit.from_entry({"weights": weights, "links": calibration}, task, regularisation)
                for weights, calibration in zip(entry["weights"], entry["links"], strict=True)
            ]

        def fit() -> NamedArrays:
            earlier, trained = self.fit_cache.earlier(purpose), folds.placements() if task.is_large else np.zeros(0)
            # A row that has left training, or changed its fold, may now be held out from a head that has seen it.
            starts = unpack(earlier) if earlier and np.isin(earlier["trained"], trained).all() else None
            problems = (
                LinearProblem(self.design, task, folds.rows_outside(task.train, k), task.weight) for k in folds.numbers
            )
            fits = [own.fit(regularisation, starts[k] if starts else None).to_entry() for k, own in enumerate(problems)]
            entry = {name: np.stack([own[name] for own in fits]) for name in ("weights", "links")}
            return self.fit_cache.lasting(purpose, entry | {"trained": trained})

        return unpack(self.fit_cache.get_or_compute(self.data_key(purpose), fit))

    def predict_across_folds(self, fits: Sequence[LinearFit], rows: np.ndarray) -> np.ndarray:
        """Outputs for the rows, each image's from the head that stands at the number of its fold."""
        folds, outputs = self.folds, self.task.empty_outputs()
        for fold, fit in enumerate(fits):
            touching = rows[folds.touches(rows, fold)]
            found = fit.predict(self.design, touching, None if folds.one_pool else outputs)
            if folds.one_pool:
                entries = self.task.entries_of(touching)
                entries = entries[folds.fold[entries] == fold]
                outputs[entries] = found[entries]
        return outputs

    @cached_property
    def held_out_outputs(self) -> np.ndarray:
        return self.out_of_fold()


class _Trial(NamedTuple):
    losses: np.ndarray  # of the held-out questions
    metric: float
    confidence: float


class Search:
    """Scores settings on validation. Few validation questions choose badly, so inner folds then join them.

    In one pool, validation holds only new votes on seen images, so the folds alone decide.

    `tempered` judges log-odds at their best scale. Otherwise a head trained on cleaned rows, being sure of itself,
    would be penalised into uselessness only to hedge against the wrong labels that are held out.
    """

    def __init__(self, learner: Learner, rows: np.ndarray, weights: np.ndarray, *, tempered: bool = False) -> None:
        task, design = self._task, self._design = learner.task, learner.design
        rows = learner.tuning_sample(rows)
        self._learner, folds = learner, learner.folds
        validation = task.without_outliers(task.rows_of(VAL))
        held_out = [] if folds.one_pool else [(rows, validation)]
        if folds.one_pool or task.questions.count(validation) < _ENOUGH_VALIDATION_QUESTIONS:
            train = task.without_outliers(task.train)
            train = learner.tuning_sample(train) if folds.one_pool else train
            for fold in folds.numbers[: None if folds.one_pool else _TUNING_FOLDS]:
                held_out.append((folds.rows_outside(rows, fold), train[folds.touches(train, fold)]))
        if not folds.one_pool:
            held_out = [(fit, learner.tuning_sample(held)) for fit, held in held_out if len(fit) and len(held)]
        self._trials = [(LinearProblem(design, task, fit, weights), held) for fit, held in held_out]
        self._rows = distinct(np.concatenate([held for _, held in held_out] or [rows[:0]]))
        self._weights = task.weight[self._rows] * task.questions.discounts(self._rows)
        self._question = renumber(task.questions.of_row[self._rows])[1]
        with_logits = np.array([tempered and source.kind.has_logits for source in task.sources])
        self._tempered = task.entries_of(self._rows[with_logits[task.source[self._rows]]])
        self._starts: list[LinearFit | None] = [None] * len(self._trials)
        self._results: dict[Regularisation, _Trial] = {}

    @property
    def held_out_rows(self) -> int:
        """How many questions the settings are scored on."""
        return self._task.questions.count(self._rows)

    def metric(self, candidate: Regularisation) -> float:
        return self._try(candidate).metric

    def confidence(self, candidate: Regularisation) -> float:
        return self._try(candidate).confidence

    def best_l2(self, start: Regularisation) -> Regularisation:
        for factor in (_L2_STEP, 1 / _L2_STEP):
            values = [float(f"{start.l2 * factor**step:.6g}") for step in range(1, 16)]
            best = self.best_along(start, "l2", [value for value in values if _L2_RANGE[0] <= value <= _L2_RANGE[1]])
            if best != start:
                break
        return best

    def steady_l2(self, start: Regularisation) -> Regularisation:
        """As `best_l2`, but takes only part of a step whose gain is unclear, so that the result never jumps."""
        steps = 0.0
        for direction in (1, -1):
            reach, here = 1.0, start
            while reach and _L2_RANGE[0] <= here.l2 * _L2_STEP**direction <= _L2_RANGE[1]:
                further = replace(here, l2=float(f"{here.l2 * _L2_STEP**direction:.6g}"))
                reach *= float(np.clip(self._gain(here, further) / 2, 0, 1))
                steps += direction * reach
                here = further
        return replace(start, l2=float(f"{start.l2 * _L2_STEP**steps:.6g}"))

    def best_shares(self, start: Regularisation) -> Regularisation:
        """Weighs each further encoder, and the detail, against the first encoder's view of the whole image."""
        count = len(self._design.features.layout.image_blocks) - 1
        best = replace(start, beside=(1.0,) * count)
        for block in range(count):
            before = best
            for weights in _BLOCK_WEIGHTS:
                values = [(*before.beside[:block], weight, *before.beside[block + 1 :]) for weight in weights]
                if (best := self.best_along(before, "beside", values)) != before:
                    break
        return best

    def best_along(self, best: Regularisation, name: str, values: Sequence[object]) -> Regularisation:
        """Walks on while the loss falls by more than its standard error, and than the fits' own tolerance."""
        for value in values:
            candidate = replace(best, **{name: value})  # type: ignore[arg-type]
            if not self._gain(best, candidate) > 1:
                break
            best = candidate
        return best

    def _gain(self, current: Regularisation, candidate: Regularisation) -> float:
        """By how much the candidate lowers the loss, in its standard errors or the fits' tolerance if that is more."""
        before, after = self._try(current).losses, self._try(candidate).losses
        if not (len(before) and before.sum() > 0):
            return 0.0
        error = max((before - after).std() * len(before) ** 0.5, 5e-4 * before.sum())
        return float(np.nan_to_num((before - after).sum() / error))

    def _try(self, candidate: Regularisation) -> _Trial:
        if candidate in self._results:
            return self._results[candidate]
        task, outputs = self._task, self._task.empty_outputs()
        fits = [own.fit(candidate, start, steps=40) for (own, _), start in zip(self._trials, self._starts, strict=True)]
        self._starts = list(fits)
        if self._learner.folds.one_pool:
            outputs = self._learner.predict_across_folds(fits, self._rows)
        else:
            for fit, (_, held) in zip(fits, self._trials, strict=True):
                fit.predict(self._design, held, outputs)
        logits = outputs[self._tempered]

        def losses(log_scale: float) -> np.ndarray:
            outputs[self._tempered] = logits * np.exp(log_scale)
            weighted = row_losses(task, self._rows, outputs, by_rank=candidate.by_rank) * self._weights
            return np.bincount(self._question, weighted)

        best = 0.0
        if len(logits):
            # The square keeps a few held-out rows, all in order, from asking for certainty.
            best = minimize_scalar(lambda x: losses(x).sum() + 2 * x * x, bounds=(-3, 3), options={"xatol": 0.02}).x
        self._results[candidate] = _Trial(
            losses(best), main_metric(task, self._rows, outputs), round(float(np.exp(best)), 2)
        )
        return self._results[candidate]
