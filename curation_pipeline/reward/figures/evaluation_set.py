"""Held-out rows of one source, and what can be said of a head's outputs for them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curation_pipeline.feedback.kinds.base import Kind, log_softmax
from curation_pipeline.feedback.kinds.correlation import correlation, rank_correlation
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.intervals import LEAD, Figure, MetricsFunction, bootstrap
from curation_pipeline.reward.figures.metrics import averaged_metrics, split_by_source
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.folds import MIN_GROUPS, Folds, first_and_last, image_units
from curation_pipeline.reward.tasks.task import Task

CV = "cv"  # in place of a split: every row, each scored by a head that saw nothing of its fold
SRCC_MEANS, PLCC_MEANS = "srcc_means", "plcc_means"
GAIN = "lead_over_base_rates"
OutputsByHead = Sequence[np.ndarray]  # the outputs of one head, or of several whose figures are averaged
_ENOUGH_QUESTIONS, _ENOUGH_GROUPS = 300, 30
_REPEATS_FOR_MEANS = 1.2  # answers for each question
# The folds' heads share most of their training rows, which resampling the scored rows cannot show. And each has fewer
# of them than the checkpoint, whose own figure thus tends to lie higher.
CV_WIDENING = (1.15, 1.5)


class MeanLabels(NamedTuple):
    """For each image: one of its entries, what its answers come to, and its unit."""

    entry: np.ndarray
    value: np.ndarray
    unit: np.ndarray


@dataclass(frozen=True)
class EvaluationSet:
    task: Task
    split: str
    rows: np.ndarray  # sorted
    units: np.ndarray  # [rows] or [rows, 2], as `bootstrap` takes them
    resamples: int

    @property
    def source(self) -> int:
        return int(self.task.source[self.rows[0]])

    @property
    def kind(self) -> Kind:
        return self.task.sources[self.source].kind

    @cached_property
    def image_count(self) -> int:
        return len(distinct(self.task.image[self.task.entries_of(self.rows)]))

    @cached_property
    def unit_count(self) -> int:
        return len(distinct(self.units))

    @property
    def headline_metric(self) -> str:
        """The metric to lead with. A single answer is mostly noise, so with several, their means are the truth."""
        return SRCC_MEANS if self.mean_ratings else self.kind.main_metric

    @cached_property
    def mean_ratings(self) -> MeanLabels | None:
        """Each image's mean rating, where images have several ratings. Otherwise None."""
        task, rows = self.task, self.rows
        if not self.kind.has_scale or task.sizes[rows].max() > 1:
            return None
        means = self.means_by_question()
        return means if len(rows) >= _REPEATS_FOR_MEANS * len(means.entry) else None

    def means_by_question(self) -> MeanLabels:
        """Returns the mean rating of each question: each image, or set of images, that the rows are about."""
        task = self.task
        _, first, question = np.unique(task.questions.of_row[self.rows], return_index=True, return_inverse=True)
        ratings = task.target[task.offsets[self.rows], 0]
        means = np.bincount(question, ratings) / np.bincount(question)
        return MeanLabels(task.offsets[self.rows[first]], means, self.units[first])

    @property
    def widening(self) -> tuple[float, float]:
        """The factors by which this set's intervals are widened, below a figure and above it."""
        return CV_WIDENING if self.split == CV else (1.0, 1.0)

    @cached_property
    def chance(self) -> float:
        """The headline figure of the best guess that ignores the images."""
        batches, blank = list(batches_of(self.task, self.rows)), self.task.empty_outputs()
        blank += np.random.default_rng(0).random(blank.shape, np.float32)
        values = [self.kind.chance(batch.predictions(blank)) for batch in batches]
        return float(np.average(values, weights=[len(batch.rows) for batch in batches]))

    def subset(self, kept: np.ndarray, resamples: int | None = None) -> "EvaluationSet":
        resamples = self.resamples if resamples is None else min(resamples, self.resamples)
        return EvaluationSet(self.task, self.split, self.rows[kept], self.units[kept], resamples)

    def figures(self, runs: OutputsByHead) -> list[Figure]:
        found = self.bootstrap(averaged_metrics(self.task, self.rows, runs))
        return found + (self.correlations_with(self.mean_ratings, runs) if self.mean_ratings else [])

    def correlations_with(self, means: MeanLabels, runs: OutputsByHead) -> list[Figure]:
        return self.bootstrap(_against_means(means, runs), means)

    def headline_figure(self, runs: OutputsByHead) -> Figure:
        measure = self._headline_measure(runs)
        return self.bootstrap(
            lambda positions: {self.headline_metric: measure(positions)[self.headline_metric]}, self.mean_ratings
        )[0]

    def headline_value(self, runs: OutputsByHead) -> float:
        return self._headline_measure(runs)(
            np.arange(len(self.mean_ratings.entry if self.mean_ratings else self.rows))
        )[self.headline_metric]

    def lead(self, before: OutputsByHead, after: OutputsByHead) -> Figure:
        """By how much `after` is ahead in the headline. Both meet the same resamples, so the interval is paired."""
        measures, name = [self._headline_measure(runs) for runs in (before, after)], f"{LEAD}_{self.headline_metric}"

        def measure(positions: np.ndarray) -> dict[str, float]:
            old, new = (own(positions)[self.headline_metric] for own in measures)
            # Scores that are all equal correlate with nothing.
            return {name: new if math.isnan(old) else -old if math.isnan(new) else new - old}

        return self.bootstrap(measure, self.mean_ratings)[0]

    def gain_over_base_rates(self, runs: OutputsByHead) -> Figure | None:
        """For classes: by how much the log-loss is below that of always giving their base rates.

        Accuracy cannot show what a head knows of a rare class.
        """
        if not self.task.classes:
            return None
        entries = self.task.offsets[self.rows]
        given = self.task.target[entries, 0].astype(int)
        own = np.mean([log_softmax(outputs[entries, 0])[np.arange(len(given)), given] for outputs in runs], 0)
        gains = own - np.log(np.bincount(given)[given] / len(given))
        return self.bootstrap(lambda positions: {GAIN: float(gains[positions].mean())})[0]

    def bootstrap(self, measure: MetricsFunction, means: MeanLabels | None = None) -> list[Figure]:
        """`measure` takes positions among the rows, or among the `means`."""
        widen = self.widening
        if means:
            return bootstrap(measure, means.unit, self.resamples, widen=widen)
        worth = float(self.task.questions.discounts(self.rows) @ self.kind.decisions(self.task.sizes[self.rows]))
        return bootstrap(measure, self.units, self.resamples, worth, widen)

    def _headline_measure(self, runs: OutputsByHead) -> MetricsFunction:
        return (
            _against_means(self.mean_ratings, runs)
            if self.mean_ratings
            else averaged_metrics(self.task, self.rows, runs, main_only=True)
        )


def _against_means(means: MeanLabels, runs: OutputsByHead) -> MetricsFunction:
    scores = [outputs[means.entry, 0, 0].astype(np.float64) for outputs in runs]

    def measure(positions: np.ndarray) -> dict[str, float]:
        return {
            name: sum(between(own[positions], means.value[positions]) for own in scores) / len(scores)
            for name, between in ((SRCC_MEANS, rank_correlation), (PLCC_MEANS, correlation))
        }

    return measure


def held_out_sets(task: Task, split: str, resamples: int, *, these_prompts: bool = False) -> Iterator[EvaluationSet]:
    """One for each source with rows in a stored split. Its units are its groups, if those are new to the head.

    `these_prompts` asks only about more images like these, which a few groups are enough to tell.
    """
    trained_pictures = task.picture[task.entries_of(task.train)]
    for _, rows in split_by_source(task, task.without_outliers(task.rows_of(split))):
        groups = task.group[rows]
        seen = max(np.isin(groups, task.group[task.train]).mean(), _share_in(task, rows, trained_pictures)) > 0.5
        by_image = seen or (these_prompts and len(np.unique(groups)) < MIN_GROUPS)
        yield EvaluationSet(
            task, split, rows, first_and_last(task, image_units(task)[0], rows) if by_image else groups, resamples
        )


def outside_scorer_set(task: Task, split: str, rows: np.ndarray, resamples: int, one_pool: bool) -> EvaluationSet:
    """For a scorer that need not have been trained on this task. The rows are of one source."""
    by_image = one_pool or len(np.unique(task.group[rows])) < MIN_GROUPS
    units = first_and_last(task, image_units(task)[0], rows) if by_image else task.group[rows]
    return EvaluationSet(task, split, rows, units, resamples)


def cross_validated_sets(folds: Folds, rows: np.ndarray, resamples: int) -> Iterator[EvaluationSet]:
    for _, own in split_by_source(folds.task, folds.task.without_outliers(rows)):
        yield EvaluationSet(folds.task, CV, own, folds.units_of(own), resamples)


def is_split_large_enough(folds: Folds, split: str) -> bool:
    """Whether a stored split can speak for itself: every trained source has many unseen images and groups in it."""
    task, held_out = folds.task, dict(split_by_source(folds.task, folds.task.rows_of(split)))
    trained_pictures = task.picture[task.entries_of(task.train)]
    trained_sources = set(task.source[task.train].tolist())
    # A train.csv has no such rows of its own. A test.csv, which trains nothing, stands in for them.
    set_apart = [rows for source, rows in held_out.items() if source not in trained_sources]
    stand_in = max(set_apart, key=len, default=task.train[:0])
    for source in trained_sources:
        if source not in held_out and any(task.sources[other].ratio == 0 for other in held_out):
            continue  # the project file sets another source apart to test it
        rows = held_out.get(source, stand_in)
        if task.questions.count(rows) < _ENOUGH_QUESTIONS or _share_in(task, rows, trained_pictures) > 0.1:
            return False
        if len(distinct(folds.units_of(rows))) < _ENOUGH_GROUPS:
            return False
    return True


def _share_in(task: Task, rows: np.ndarray, pictures: np.ndarray) -> float:
    return float(np.isin(task.picture[task.entries_of(rows)], pictures).mean())
