"""Held-out judgements of one source, and the figures that a head's outputs get on them.

A *figure* is a measured metric with its 95% interval. A *head* is the model that is measured, and a *task* holds its
judgements, or *rows*, which come from *sources*, such as files. The *entries* are the rows' images, end to end, and
each has one *slot*, or for a mask one for each patch. A *group* is rows that share a split, such as those of one
prompt. A *question* is what the rows about the same images answer. A *unit* is a set of rows that the bootstrap
resamples as a whole. A *picture* is an image with its copies and crops.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curation_pipeline.feedback.kinds.base import Kind, log_softmax
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.intervals import LEAD, Figure, bootstrap
from curation_pipeline.reward.figures.metrics import averaged_metrics, split_by_source
from curation_pipeline.reward.figures.resampled import (
    CountedMetrics,
    counted_mean,
    mean_correlation,
    mean_rank_correlation_function,
)
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.folds import MIN_GROUPS, Folds, first_and_last, image_units
from curation_pipeline.reward.tasks.task import Task

OutputsByHead = Sequence[np.ndarray]
"""The outputs [entries, slots, outputs] for a whole task, of one head or of several whose figures are averaged."""

CV = "cv"  # in place of a split: every row, each scored by a head that saw nothing of its fold
SRCC_MEANS = "srcc_means"  # Spearman's correlation with each image's mean rating
PLCC_MEANS = "plcc_means"  # and Pearson's
_GAIN_OVER_BASE_RATES = "lead_over_base_rates"
_MIN_ANSWERS_PER_QUESTION_FOR_MEANS = 1.2
# Below a figure, and above it. The folds' heads share most of their training rows, which resampling the scored rows
# cannot show. And each has fewer of them than the checkpoint, whose own figure thus tends to lie higher.
_CV_WIDENING = (1.15, 1.5)
# What a stored split needs, to make cross-validation unnecessary.
_ENOUGH_QUESTIONS = 300
_ENOUGH_UNITS = 30
_MAX_SEEN_SHARE = 0.1


class MeanLabels(NamedTuple):
    """What all the answers about each image come to.

    Attributes:
        entry: [n] one of the image's positions in the task's outputs.
        value: [n] its mean rating, or another summary of its answers.
        unit: [n] or [n, 2] what it is resampled with.
    """

    entry: np.ndarray
    value: np.ndarray
    unit: np.ndarray


@dataclass(frozen=True)
class EvaluationSet:
    """Judgements of one source on which heads are scored. Every `Figure` is a value with its 95% interval.

    Attributes:
        task: All the judgements of the head, in every split.
        split: The name of the split that the rows are from, or `CV`.
        rows: The numbers of the task's rows to score, in rising order.
        units: What each row is resampled with, such as its prompt: [rows], or [rows, 2] where a row joins two.
        resamples: How many the bootstrap draws.
    """

    task: Task
    split: str
    rows: np.ndarray
    units: np.ndarray
    resamples: int

    @property
    def source(self) -> int:
        """The index of the rows' source in the task."""
        return int(self.task.source[self.rows[0]])

    @property
    def kind(self) -> Kind:
        """The rows' kind of feedback, such as ratings or pairs."""
        return self.task.sources[self.source].kind

    @cached_property
    def image_count(self) -> int:
        """How many different images the rows have."""
        return len(distinct(self.task.image[self.task.entries_of(self.rows)]))

    @cached_property
    def unit_count(self) -> int:
        """How many different units the bootstrap draws from."""
        return len(distinct(self.units))

    @property
    def widening(self) -> tuple[float, float]:
        """The factors by which this set's intervals are widened, below a figure and above it."""
        return _CV_WIDENING if self.split == CV else (1.0, 1.0)

    @property
    def headline_metric(self) -> str:
        """The metric to lead with: the kind's main one, or `SRCC_MEANS` where images have several ratings."""
        return SRCC_MEANS if self.mean_ratings else self.kind.main_metric

    @cached_property
    def mean_ratings(self) -> MeanLabels | None:
        """Each image's mean rating, where images have several ratings. Otherwise None."""
        if not self.kind.has_scale or self.task.sizes[self.rows].max() > 1:
            return None
        means = self.means_by_question()
        return means if len(self.rows) >= _MIN_ANSWERS_PER_QUESTION_FOR_MEANS * len(means.entry) else None

    def means_by_question(self) -> MeanLabels:
        """Returns the mean rating of each image that the rows are about, under each prompt, however few it has."""
        task = self.task
        _, first, question = np.unique(task.questions.of_row[self.rows], return_index=True, return_inverse=True)
        ratings = task.target[task.offsets[self.rows], 0]
        means = np.bincount(question, ratings) / np.bincount(question)
        return MeanLabels(task.offsets[self.rows[first]], means, self.units[first])

    @cached_property
    def chance(self) -> float:
        """The headline metric's value for the best guess that ignores the images."""
        random_outputs = self.task.empty_outputs()
        random_outputs += np.random.default_rng(0).random(random_outputs.shape, np.float32)
        batches = list(batches_of(self.task, self.rows))
        values = [self.kind.chance(batch.predictions(random_outputs)) for batch in batches]
        return float(np.average(values, weights=[len(batch.rows) for batch in batches]))

    def subset(self, kept: np.ndarray, resamples: int | None = None) -> "EvaluationSet":
        """Returns the rows that `kept` selects, as a mask or as positions, with at most so many `resamples`."""
        resamples = self.resamples if resamples is None else min(resamples, self.resamples)
        return replace(self, rows=self.rows[kept], units=self.units[kept], resamples=resamples)

    def figures(self, outputs_by_head: OutputsByHead) -> list[Figure]:
        """Returns all the kind's metrics, and the correlations with the mean ratings where there are those."""
        figures = self.bootstrap(averaged_metrics(self.task, self.rows, outputs_by_head))
        if self.mean_ratings:
            figures += self.correlations_with(self.mean_ratings, outputs_by_head)
        return figures

    def correlations_with(self, means: MeanLabels, outputs_by_head: OutputsByHead) -> list[Figure]:
        """Returns Spearman's and Pearson's correlation of the heads' scores with one value for each image."""
        scores_by_head = _scores_of(means, outputs_by_head)
        rank_correlation = mean_rank_correlation_function(scores_by_head, means.value)

        def correlations(counts: np.ndarray) -> dict[str, np.ndarray]:
            return {
                SRCC_MEANS: rank_correlation(counts),
                PLCC_MEANS: mean_correlation(counts, scores_by_head, means.value),
            }

        return self.bootstrap(correlations, means)

    def headline_figure(self, outputs_by_head: OutputsByHead) -> Figure:
        """Returns the headline metric, with its interval."""
        headline_at = self._headline_function(outputs_by_head)
        return self._bootstrap_headline(self.headline_metric, headline_at)

    def headline_value(self, outputs_by_head: OutputsByHead) -> float:
        """Returns the headline metric without an interval, which is much quicker. NaN if it is undefined."""
        count = len(self.mean_ratings.entry) if self.mean_ratings else len(self.rows)
        return float(self._headline_function(outputs_by_head)(np.ones((1, count)))[0])

    def lead(self, before: OutputsByHead, after: OutputsByHead) -> Figure:
        """Returns by how much `after` is ahead in the headline metric. Both meet the same resamples: it is paired."""
        before_at = self._headline_function(before)
        after_at = self._headline_function(after)

        def difference_at(counts: np.ndarray) -> np.ndarray:
            old = before_at(counts)
            new = after_at(counts)
            # Scores that are all equal correlate with nothing, and count as zero against others that do.
            return np.where(np.isnan(old), new, np.where(np.isnan(new), 0, new) - old)

        return self._bootstrap_headline(f"{LEAD}_{self.headline_metric}", difference_at)

    def gain_over_base_rates(self, outputs_by_head: OutputsByHead) -> Figure | None:
        """Returns by how much the log-loss is below that of always giving the classes' base rates.

        Accuracy cannot show what a head knows of a rare class. None if the labels are not classes.
        """
        if not self.task.classes:
            return None
        entries = self.task.offsets[self.rows]
        labels = self.task.target[entries, 0].astype(int)
        log_likelihoods = [
            log_softmax(outputs[entries, 0])[np.arange(len(labels)), labels] for outputs in outputs_by_head
        ]
        base_rates = np.bincount(labels)[labels] / len(labels)
        gains = np.mean(log_likelihoods, 0) - np.log(base_rates)
        return self.bootstrap(lambda counts: {_GAIN_OVER_BASE_RATES: counted_mean(counts, gains)})[0]

    def bootstrap(self, metrics_of: CountedMetrics, means: MeanLabels | None = None) -> list[Figure]:
        """Returns a figure for each metric that `metrics_of` computes from resamples.

        `metrics_of` is given counts [resamples, n] of `self.rows`, or of the `means` if there are any.
        """
        if means:
            return bootstrap(metrics_of, means.unit, self.resamples, widening=self.widening)
        decisions = self.kind.decisions(self.task.sizes[self.rows])
        effective_rows = float(self.task.questions.discounts(self.rows) @ decisions)
        return bootstrap(metrics_of, self.units, self.resamples, effective_rows, self.widening)

    def _headline_function(self, outputs_by_head: OutputsByHead) -> Callable[[np.ndarray], np.ndarray]:
        """Returns the headline metric as a function of counts [resamples, n] of the mean ratings, or else the rows."""
        if means := self.mean_ratings:
            return mean_rank_correlation_function(_scores_of(means, outputs_by_head), means.value)
        metrics_of = averaged_metrics(self.task, self.rows, outputs_by_head, main_only=True)
        return lambda counts: metrics_of(counts)[self.headline_metric]

    def _bootstrap_headline(self, name: str, values_at: Callable[[np.ndarray], np.ndarray]) -> Figure:
        """Returns a figure of this name. `values_at` takes counts of the mean ratings, or else of the rows."""
        return self.bootstrap(lambda counts: {name: values_at(counts)}, self.mean_ratings)[0]


def _scores_of(means: MeanLabels, outputs_by_head: OutputsByHead) -> list[np.ndarray]:
    """Returns for each head its score [n] of each image that has one of the `means`."""
    return [outputs[means.entry, 0, 0].astype(np.float64) for outputs in outputs_by_head]


def held_out_sets(task: Task, split: str, resamples: int, *, these_prompts: bool = False) -> Iterator[EvaluationSet]:
    """Yields a set for each source that has rows in the named split, without outlying ratings.

    Its units are its groups, unless most of its groups or pictures were trained on. They are then sets of pictures.

    Args:
        these_prompts: Whether the question is only about more images for the same prompts. A few groups are enough to
            tell that, so with few groups the units are sets of pictures too.
    """
    trained_pictures = task.picture[task.entries_of(task.train)]
    for _, rows in split_by_source(task, task.without_outliers(task.rows_of(split))):
        groups = task.group[rows]
        seen_group_share = np.isin(groups, task.group[task.train]).mean()
        is_mostly_seen = max(seen_group_share, _share_among(task, rows, trained_pictures)) > 0.5
        by_image = is_mostly_seen or (these_prompts and len(np.unique(groups)) < MIN_GROUPS)
        yield EvaluationSet(task, split, rows, _picture_units(task, rows) if by_image else groups, resamples)


def outside_scorer_set(task: Task, split: str, rows: np.ndarray, resamples: int, one_pool: bool) -> EvaluationSet:
    """Returns these rows of one source as a set, for a scorer that need not have been trained on this task.

    Its units are its groups, or sets of pictures if the groups are few or any image may meet any other (`one_pool`).
    """
    groups = task.group[rows]
    by_image = one_pool or len(np.unique(groups)) < MIN_GROUPS
    return EvaluationSet(task, split, rows, _picture_units(task, rows) if by_image else groups, resamples)


def cross_validated_sets(folds: Folds, rows: np.ndarray, resamples: int) -> Iterator[EvaluationSet]:
    """Yields a set for each source among these rows, for out-of-fold outputs. Its units are those of the folds."""
    for _, source_rows in split_by_source(folds.task, folds.task.without_outliers(rows)):
        yield EvaluationSet(folds.task, CV, source_rows, folds.units_of(source_rows), resamples)


def is_split_large_enough(folds: Folds, split: str) -> bool:
    """Whether the named split needs no cross-validation: each trained source has many questions and units in it.

    Nearly all of their pictures must be unseen in training. For a source with no rows in the split, the largest source
    that trains nothing stands in.
    """
    task = folds.task
    held_out = dict(split_by_source(task, task.rows_of(split)))
    trained_pictures = task.picture[task.entries_of(task.train)]
    trained_sources = set(task.source[task.train].tolist())
    has_source_for_testing = any(task.sources[source].ratio == 0 for source in held_out)
    # A train.csv has no such rows of its own. A test.csv, which trains nothing, stands in for them.
    untrained = [rows for source, rows in held_out.items() if source not in trained_sources]
    stand_in = max(untrained, key=len, default=task.train[:0])

    for source in trained_sources:
        if source not in held_out and has_source_for_testing:
            continue  # the project file sets another source apart to test it
        rows = held_out.get(source, stand_in)
        if (
            task.questions.count(rows) < _ENOUGH_QUESTIONS
            or _share_among(task, rows, trained_pictures) > _MAX_SEEN_SHARE
            or len(distinct(folds.units_of(rows))) < _ENOUGH_UNITS
        ):
            return False
    return True


def _picture_units(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns [n, 2]: the sets of pictures that each row's first and last image are in."""
    unit_of_entry, _ = image_units(task)
    return first_and_last(task, unit_of_entry, rows)


def _share_among(task: Task, rows: np.ndarray, pictures: np.ndarray) -> float:
    """Returns the share of these rows' images that are versions of one of the pictures."""
    return float(np.isin(task.picture[task.entries_of(rows)], pictures).mean())
