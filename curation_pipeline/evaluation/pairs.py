"""Pairs of images that the labels tell apart, and the share of them that a model puts in the labels' order.

This is the one figure that needs no statistics to read, and it means the same for ratings, comparisons and classes. A
`Figure` is a metric's value with its 95% interval, and an `EvaluationSet` is the held-out judgements of one source of
feedback. They are *rows* of a *task*, which holds all that one head learns from. An *entry* is one image of one row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from curation_pipeline.evaluation.headlines import PAIRS_IN_ORDER
from curation_pipeline.feedback.raters.answers import is_rating_or_comparison
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet
from curation_pipeline.reward.figures.intervals import LEAD, Figure, bootstrap
from curation_pipeline.reward.figures.resampled import CountedMetrics, counted_mean
from curation_pipeline.reward.tasks.agreement import answers_of

_MAX_PAIRS = 60_000  # a sample of so many fixes a share to about 0.002
_INDEPENDENT_PAIRS_PER_IMAGE = 2  # all the pairs of n images vary as much as about 2n independent pairs do
_INDEPENDENT_PAIRS_PER_RARE_IMAGE = 3  # and those of m images against very many with one label, as 3m do


class Pairs(NamedTuple):
    """Pairs of points, as two arrays [pairs] of their indices. Except for classes, the labels prefer the first."""

    first: np.ndarray
    second: np.ndarray

    def take(self, kept: np.ndarray) -> "Pairs":
        """Returns the pairs that a boolean mask or an array of positions selects."""
        return Pairs(self.first[kept], self.second[kept])


def has_pairs(eval_set: EvaluationSet) -> bool:
    """Whether the set's labels tell whole images apart. Masks do not, and a plug-in's kind of feedback may not."""
    images_per_row = eval_set.task.sizes[eval_set.rows]
    if is_rating_or_comparison(eval_set.kind, images_per_row):
        return True
    return bool(eval_set.task.classes and (images_per_row == 1).all())


@dataclass(frozen=True)
class Points:
    """The labelled images of an evaluation set, from which pairs are formed.

    A *point* is a rated image with its mean rating, one answer about an image's class, or one image of a comparison.

    Attributes:
        eval_set: The judgements that the points come from.
        entry: [points], where each one's image stands among the task's entries, and so in a model's outputs.
        label: [points], the mean rating, the class's index, or the comparison's target.
        unit: [points], a number for what the bootstrap resamples it with, such as all the images of its prompt.
    """

    eval_set: EvaluationSet
    entry: np.ndarray
    label: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, eval_set: EvaluationSet) -> Self:
        """Returns the points of an evaluation set."""
        if eval_set.kind.has_scale:
            means = eval_set.means_by_question()
            units = means.unit.reshape(len(means.entry), -1)
            return cls(eval_set, means.entry, means.value, units[:, 0])
        task = eval_set.task
        entries = task.entries_of(eval_set.rows)
        images_per_row = task.sizes[eval_set.rows]
        # A judgement has one unit, or two: those of its first image and of its last.
        units = eval_set.units.reshape(len(eval_set.rows), -1)
        unit = np.repeat(units[:, 0], images_per_row)
        last_images = np.cumsum(images_per_row) - 1
        unit[last_images] = units[:, -1]
        return cls(eval_set, entries, task.target[entries, 0], unit)

    @cached_property
    def item(self) -> np.ndarray:
        """[points]: each one's index among the task's items, which are its distinct images under their prompts."""
        return self.eval_set.task.item[self.entry]

    @cached_property
    def prompt(self) -> np.ndarray:
        """[points]: a number from 0 for each prompt. Images without one share a number."""
        return np.unique(self.eval_set.task.items.prompt[self.item], return_inverse=True)[1]

    @cached_property
    def all_pairs(self) -> Pairs:
        """The pairs that the labels tell apart, or a sample of them where they are very many."""
        return self.pairs_sharing(np.zeros(len(self.entry), int))

    def pairs_sharing(self, stratum: np.ndarray) -> Pairs:
        """Returns the pairs with different labels and the same number in `stratum` [points], or a sample of them.

        For comparisons, only images that were compared with each other make a pair.
        """
        if self.eval_set.kind.compares:
            votes = self._votes
            votes = votes.take(stratum[votes.first] == stratum[votes.second])
            return votes.take(_bounded_sample(len(votes.first)))
        left, right = pairs_of_equal_values(stratum)
        left_is_higher = self.label[left] > self.label[right]
        pairs = Pairs(np.where(left_is_higher, left, right), np.where(left_is_higher, right, left))
        labels_differ = self.label[left] != self.label[right]
        images_differ = self.item[left] != self.item[right]
        return pairs.take(labels_differ & images_differ)

    def credit(self, pairs: Pairs, outputs: np.ndarray) -> np.ndarray:
        """Returns [pairs]: 1 where `outputs` [points, outputs] agree with the labels, 0 where not, and 0.5 for a tie.

        For classes they agree if, told the pair's two classes, they give each to the right image.
        """
        outputs = outputs.astype(np.float64)
        if not self.eval_set.task.classes:
            return credit_for(outputs[pairs.first, 0] - outputs[pairs.second, 0])
        first_class = self.label[pairs.first].astype(int)
        second_class = self.label[pairs.second].astype(int)
        as_labelled = outputs[pairs.first, first_class] + outputs[pairs.second, second_class]
        swapped = outputs[pairs.first, second_class] + outputs[pairs.second, first_class]
        return credit_for(as_labelled - swapped)

    def overall_share_in_order(self, task_outputs: np.ndarray) -> Figure:
        """Returns the figure `pairs_in_order` of a model's outputs [entries, 1, outputs] for the whole task."""
        return self.share_in_order(PAIRS_IN_ORDER, self.all_pairs, task_outputs[self.entry, 0])

    def gain_in_order(self, before: np.ndarray, after: np.ndarray) -> Figure:
        """Returns by how much `overall_share_in_order` rises from one model to another, with a paired interval.

        There must be at least one pair.
        """
        pairs = self.all_pairs
        gains = self.credit(pairs, after[self.entry, 0]) - self.credit(pairs, before[self.entry, 0])
        units = np.column_stack([self.unit[pairs.first], self.unit[pairs.second]])
        return self.bootstrap(lambda counts: {LEAD: counted_mean(counts, gains)}, units, self.effective_size(pairs))

    def share_in_order(self, metric: str, pairs: Pairs, outputs: np.ndarray) -> Figure:
        """Returns the share of the pairs that `outputs` [points, outputs] put in order, as a figure named `metric`."""
        if not len(pairs.first):
            return Figure(metric, None, None, None, 0)
        return self.mean_credit(metric, self.credit(pairs, outputs), pairs, self.effective_size(pairs))

    def mean_credit(self, metric: str, credit: np.ndarray, pairs: Pairs, effective_size: float) -> Figure:
        """Returns the mean of `credit` [pairs] with its interval, as a figure named `metric`. Its `n` counts pairs."""

        def measure(counts: np.ndarray) -> dict[str, np.ndarray]:
            return {"accuracy": counted_mean(counts, credit)}  # the name tells `bootstrap` that this is a share

        units = np.column_stack([self.unit[pairs.first], self.unit[pairs.second]])
        return self.bootstrap(measure, units, effective_size)._replace(metric=metric)

    def bootstrap(self, measure: CountedMetrics, units: np.ndarray, effective_size: float) -> Figure:
        """Returns the one metric that `measure` gives, with an interval from resampling `units` [n] or [n, 2].

        The interval is never narrower than `effective_size` independent observations allow.
        """
        (figure,) = bootstrap(measure, units, self.eval_set.resamples, effective_size, self.eval_set.widening)
        return figure

    def effective_size(self, pairs: Pairs) -> float:
        """Returns how many independent pairs these are worth at most, given that they share their images."""
        if self.eval_set.kind.compares:
            task = self.eval_set.task
            rows = self.eval_set.rows
            limit = float(task.questions.discounts(rows) @ self.eval_set.kind.decisions(task.sizes[rows]))
        else:
            paired_points = np.unique(np.concatenate(pairs))
            labels, counts = np.unique(self.label[paired_points], return_counts=True)
            commonest_label = labels[counts.argmax()]
            rare_points = paired_points[self.label[paired_points] != commonest_label]
            limit = min(
                _INDEPENDENT_PAIRS_PER_IMAGE * len(np.unique(self.item[paired_points])),
                _INDEPENDENT_PAIRS_PER_RARE_IMAGE * len(np.unique(self.item[rare_points])),
            )
        return min(len(pairs.first), limit)

    @cached_property
    def _votes(self) -> Pairs:
        """For comparisons: each winner and loser, without the ties."""
        task = self.eval_set.task
        no_raters = np.full(len(task.source), -1)
        pairwise = answers_of(task, self.eval_set.rows, no_raters).pairwise
        first_wins = pairwise.win_share > 0.5
        winner = np.where(first_wins, pairwise.first, pairwise.second)
        loser = np.where(first_wins, pairwise.second, pairwise.first)
        return Pairs(winner, loser).take(pairwise.win_share != 0.5)


def credit_for(margin: np.ndarray) -> np.ndarray:
    """Returns 1 where the margin is positive, 0 where it is negative, and 0.5 where it is zero."""
    return (1 + np.sign(margin)) / 2


def pairs_of_equal_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the two positions in `values` of each pair of equal ones, or of a sample where they are very many.

    The pairs are never all listed. They are numbered in sorted order, and each drawn number is turned into its pair.
    """
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    end_of_run = np.searchsorted(ordered, ordered, "right")
    later_partners = end_of_run - np.arange(len(order)) - 1
    first_pair_number = np.cumsum(later_partners) - later_partners
    pair_numbers = _bounded_sample(int(later_partners.sum()))
    left = np.searchsorted(first_pair_number, pair_numbers, "right") - 1
    right = left + 1 + pair_numbers - first_pair_number[left]
    return order[left], order[right]


def _bounded_sample(count: int) -> np.ndarray:
    """Returns all the numbers below `count`, or if they are too many a fixed sample of them, with replacement."""
    if count <= _MAX_PAIRS:
        return np.arange(count)
    return np.random.default_rng(0).integers(count, size=_MAX_PAIRS)
