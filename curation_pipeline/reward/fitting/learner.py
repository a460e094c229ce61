"""One task with its features and folds, which fits linear heads and remembers what it has fitted.

A *head* is a small model on an encoder's features, and a *task* holds the judgements, or *rows*, that it learns from. A
task is *large* from 20,000 training rows. An *item* is what a head scores: a distinct image under a prompt or none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.fitting.cross_validation import fit_folds, predict_across_folds, unpack_fold_fits
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.evidence import likeliest_l2
from curation_pipeline.reward.fitting.fit_cache import FitCache, NamedArrays
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem
from curation_pipeline.reward.fitting.project_basis import ProjectBasis
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.tuning import adapt_regularisation, choose_by_evidence, choose_regularisation
from curation_pipeline.reward.heads.imported import ImportedHead
from curation_pipeline.reward.tasks.digests import definition_digest
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task


@dataclass
class Learner:
    """Fits linear heads to one task. Everything is computed when it is first asked for, and then cached.

    *Outputs* are arrays [entries, slots, outputs] for the whole task: a head's predictions for each image of each
    judgement (an *entry*), in one *slot* or for a mask one for each patch, with ratings on the user's scale. They are
    zero for rows that were not asked for.

    Attributes:
        task: The judgements.
        embeddings: The cached vectors of its images and prompts.
        prompts: Whether heads read the prompts.
        flip: Whether heads also learn from the mirrored images.
        fold_count: How many folds cross-validation asks for.
        seed: For the folds, and for whatever else is drawn at random in training.
        imported: A head that was trained elsewhere, to whose score a correction is learned.
        scratch: A folder in which large projected features may be kept between processes. It only saves time.
        steady_folds: Whether rows keep their fold as others come and go, at the price of unequal folds.
        find_project_basis: Given for a task that is taught in the app. Its head then learns along the axes of all the
            project's images, and the marginal likelihood chooses its penalty.
    """

    task: Task
    embeddings: Embeddings
    prompts: bool = True
    flip: bool = False
    fold_count: int = 5
    seed: int = 0
    imported: ImportedHead | None = None
    scratch: Path | None = None
    steady_folds: bool = False
    find_project_basis: Callable[[], ProjectBasis] | None = None
    _design_owner: "Learner | None" = field(default=None, init=False, repr=False, compare=False)

    @cached_property
    def fit_cache(self) -> FitCache:
        """What has been fitted so far, here, by an earlier step of the pipeline, or by an earlier run."""
        return FitCache(self.task)

    def settings_key(self, *parts: object) -> str:
        """Returns a digest of these values together with the features and the settings, but not the judgements."""
        settings = (self.fold_count, self.seed, self.steady_folds)
        return array_digest(definition_digest(self.task), self.design.digest, *settings, *parts)

    def data_key(self, *parts: object) -> str:
        """Returns a digest of these values together with all that the learner was given, judgements included."""
        return self.settings_key(self.fit_cache.task_digest, *parts)

    @cached_property
    def design(self) -> DesignMatrix:
        """The features of the task's items, in the principal axes of the training items."""
        if self._design_owner:
            return self._design_owner.design
        task = self.task

        def cached_basis(features_digest: str, find_basis: Callable[[], NamedArrays]) -> NamedArrays:
            settings_key = array_digest("axes", definition_digest(task), features_digest)
            data_key = array_digest(settings_key, self.fit_cache.task_digest)
            return self.fit_cache.reuse_or_compute(data_key, settings_key, find_basis)

        return DesignMatrix(
            self.embeddings,
            task.items,
            task.head,
            task.items_of(task.train),
            prompts=self.prompts,
            flip=self.flip,
            imported=self.imported,
            cached_basis=cached_basis,
            scratch_file=self.scratch / f"{array_digest(task.name)[:16]}.features" if self.scratch else None,
            project_basis=self.find_project_basis() if self.find_project_basis else None,
        )

    def share_design(self, others: Sequence["Learner"]) -> None:
        """Takes its `design` from the first of these learners that would make the very same one, if any would.

        That is usual where several aspects are judged on one set of images. They must have this learner's embeddings,
        `prompts` and `flip`. The owner's cache then holds the axes, whichever of the two asks first.
        """
        self._design_owner = next((other for other in others if self._has_design_of(other)), None)

    def _has_design_of(self, other: "Learner") -> bool:
        """Whether the other learner has the same features of the same items, and trains on the same ones."""
        task = self.task
        other_task = other.task
        if self.find_project_basis or other.find_project_basis:
            return False
        # A large task may keep an earlier run's axes, which a small one must not.
        if self.imported or other.imported or task.head != other_task.head or task.is_large != other_task.is_large:
            return False
        if not np.array_equal(task.items.keys, other_task.items.keys):
            return False
        return np.array_equal(task.items_of(task.train), other_task.items_of(other_task.train))

    @cached_property
    def folds(self) -> Folds:
        """The folds for cross-validation."""
        folds = Folds.of(self.task, self.fold_count, self.seed)
        return folds.steady(self.seed) if self.steady_folds else folds

    @cached_property
    def regularisation(self) -> Regularisation:
        """The regularisation that suits a head on all training rows."""

        def choose() -> NamedArrays:
            if self.find_project_basis:
                return choose_by_evidence(self.design, self.folds).to_arrays()
            return choose_regularisation(self.design, self.folds, steady=self.steady_folds).to_arrays()

        data_key = self.data_key("regularisation")
        arrays = self.fit_cache.reuse_or_compute(data_key, self.settings_key("regularisation"), choose)
        return Regularisation.from_arrays(arrays)

    def tune(
        self, rows: np.ndarray, weights: np.ndarray, l2: float | None = None, *, reuse_as: str = ""
    ) -> Regularisation:
        """Returns the regularisation for a head that will be trained on these rows.

        Args:
            weights: A weight for every row of the task.
            l2: The ridge penalty, if it is not to be chosen.
            reuse_as: Any text that says how the rows and weights came about. A later run that gives the same text keeps
                this choice, if the task is large and few of its rows have changed.
        """

        def choose() -> NamedArrays:
            general = self.regularisation
            if not self.find_project_basis:
                return adapt_regularisation(self.design, self.folds, rows, weights, general, l2).to_arrays()
            if not l2 and np.array_equal(rows, self.task.train):
                return general.to_arrays()
            return replace(general, l2=l2 or likeliest_l2(self.design, self.task, rows, general)).to_arrays()

        data_key = self.data_key("tune", rows, weights[rows], l2, self.regularisation)
        if reuse_as:
            settings_key = self.settings_key(reuse_as, l2, self.regularisation)
            return Regularisation.from_arrays(self.fit_cache.reuse_or_compute(data_key, settings_key, choose))
        return Regularisation.from_arrays(self.fit_cache.get_or_compute(data_key, choose))

    def fit(
        self,
        rows: np.ndarray,
        regularisation: Regularisation | None = None,
        weights: np.ndarray | None = None,
        *,
        curve: bool = False,
    ) -> LinearFit:
        """Returns a linear head that is fitted to every one of the rows.

        Args:
            regularisation: By default, the one that suits all training rows.
            weights: A weight for every row of the task. By default, the task's own.
            curve: Whether the fit must record its loss at each step.
        """
        weights = self.task.weight if weights is None else weights
        regularisation = regularisation or self.regularisation

        def solve() -> NamedArrays:
            problem = LinearProblem(self.design, self.task, rows, weights)
            return problem.fit(regularisation, curve=curve).to_arrays()

        data_key = self.data_key("fit", rows, weights[rows], regularisation, curve)
        return LinearFit.from_arrays(self.fit_cache.get_or_compute(data_key, solve), self.task, regularisation)

    @cached_property
    def fold_fits(self) -> list[LinearFit]:
        """For each fold, the head on the training rows outside it. A large task may start from an earlier run's."""
        task = self.task
        regularisation = self.regularisation
        cache = self.fit_cache
        key = self.settings_key("fold heads", regularisation, len(self.folds.numbers), task.scales.numbers)

        def fit_all() -> NamedArrays:
            placements = self.folds.placement_keys() if task.is_large else np.zeros(0)
            earlier = cache.from_earlier_run(key)
            starts = None
            # A row that has since left training or changed its fold may be held out from a head that has seen it.
            if earlier and np.isin(earlier["trained"], placements).all():
                starts = unpack_fold_fits(earlier, task, regularisation)
            fits = fit_folds(self.design, self.folds, regularisation, task.weight, starts)
            return cache.marked_for_reuse(key, fits | {"trained": placements})

        return unpack_fold_fits(cache.get_or_compute(self.data_key(key), fit_all), task, regularisation)

    def weighted_fold_fits(self, weights: np.ndarray, starts: Sequence[LinearFit] | None = None) -> list[LinearFit]:
        """Returns for each fold the head on the training rows outside it, under other weights than the task's own.

        Args:
            weights: A weight for every row of the task.
            starts: For each fold, a head that has seen nothing of it, from which the solver may set out.
        """
        regularisation = self.regularisation
        start_arrays = [values for start in starts or () for values in start.to_arrays().values()]
        data_key = self.data_key("weighted fold heads", weights[self.task.train], regularisation, *start_arrays)
        fit_all = partial(fit_folds, self.design, self.folds, regularisation, weights, starts)
        return unpack_fold_fits(self.fit_cache.get_or_compute(data_key, fit_all), self.task, regularisation)

    def predict_across_folds(self, fits: Sequence[LinearFit], rows: np.ndarray) -> np.ndarray:
        """Returns outputs for these rows, each image's from `fits[its fold]`."""
        return predict_across_folds(self.design, self.folds, fits, rows)

    def out_of_fold(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Returns outputs for every training row, each image's from a head that saw nothing of its fold.

        With `weights`, one for every row of the task, the folds' heads are fitted again under those.
        """
        task = self.task
        if weights is None:
            return self.predict_across_folds(self.fold_fits, task.train)
        fits = self.weighted_fold_fits(weights, self.fold_fits if task.is_large else None)
        return self.predict_across_folds(fits, task.train)

    @cached_property
    def held_out_outputs(self) -> np.ndarray:
        """The out-of-fold outputs for every training row, under the task's own weights."""
        return self.out_of_fold()

    def early_stopping_split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns those of the rows to take gradient steps on, and the rows that say when to stop.

        The latter are the validation split. Without one, the first fold is held out for that.
        """
        task = self.task
        validation = task.without_outliers(task.rows_of(VAL))
        outside_first_fold = self.folds.rows_outside(rows, 0)
        if len(validation) or not len(outside_first_fold):
            return rows, validation
        first_fold = task.train[self.folds.touches(task.train, 0)]
        return outside_first_fold, task.without_outliers(first_fold)

    def with_steady_folds(self) -> "Learner":
        """Returns a learner with `steady_folds`, whose held-out outputs change little when a few rows come or go.

        It shares this learner's features and cache, and is this very learner if the folds come out the same.
        """
        steady = replace(self, steady_folds=True)
        if np.array_equal(steady.folds.fold, self.folds.fold):
            return self
        steady.fit_cache = self.fit_cache
        steady.design = self.design
        return steady

    def restricted_to(self, rows: np.ndarray, fold_count: int | None = None) -> "Learner":
        """Returns a learner with the same features and regularisation, these rows to train on, and no validation."""
        task = self.task.with_training_rows(rows)
        learner = replace(self, task=task, fold_count=fold_count or self.fold_count, scratch=None)
        learner.design = self.design
        learner.regularisation = self.regularisation
        return learner
