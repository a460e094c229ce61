"""Pairs of images that the labels tell apart, and how many of them a model puts in the labels' order.

This is the one figure that needs no statistics, and it reads alike for ratings, comparisons and classes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from curation_pipeline.evaluation.headlines import PAIRS_ADJUSTED, SRCC_ADJUSTED
from curation_pipeline.feedback.kinds.correlation import rank_correlation
from curation_pipeline.feedback.raters.answers import is_rating_or_comparison
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet
from curation_pipeline.reward.figures.intervals import Figure, MetricsFunction, bootstrap
from curation_pipeline.reward.tasks.agreement import answers_of

_MOST_PAIRS = 60_000  # a sample of so many fixes a share to about 0.002
_PAIRS_WORTH_OF_AN_IMAGE = 2  # all the pairs of n images vary as much as about 2n independent pairs do
_PAIRS_WORTH_OF_A_RARE_IMAGE = 3  # and those of m images against very many with one label, as 3m do
_FEWEST_DEGREES = 10  # of freedom, for an adjusted correlation
_ROUNDING = 1e-5  # a residual below this share of the values' spread is none


class Pairs(NamedTuple):
    """Each array is [pairs] and holds points. Unless they are of two classes, the labels prefer the first."""

    first: np.ndarray
    second: np.ndarray

    def take(self, kept: np.ndarray) -> "Pairs":
        return Pairs(self.first[kept], self.second[kept])


def has_pairs(eval_set: EvaluationSet) -> bool:
    """Whether the exam's labels tell whole images apart. Masks do not, and an added kind may not."""
    sizes = eval_set.task.sizes[eval_set.rows]
    return is_rating_or_comparison(eval_set.kind, sizes) or bool(eval_set.task.classes and (sizes == 1).all())


@dataclass(frozen=True)
class Points:
    """What an exam's pairs are made of.

    A *point* is a rated image with its mean rating, one answer about an image's class, or one image of a comparison.
    """

    eval_set: EvaluationSet
    entry: np.ndarray  # [points], into the task's entries
    label: np.ndarray  # [points]: the mean rating, the class's index, or the comparison's target
    unit: np.ndarray  # [points]: what is resampled as a whole

    @classmethod
    def of(cls, eval_set: EvaluationSet) -> "Points":
        task, rows = eval_set.task, eval_set.rows
        units = eval_set.units.reshape(len(rows), -1)
        if eval_set.kind.has_scale:
            means = eval_set.means_by_question()
            return cls(eval_set, means.entry, means.value, means.unit.reshape(len(means.entry), -1)[:, 0])
        entries = task.entries_of(rows)
        unit = np.repeat(units[:, 0], task.sizes[rows])
        unit[np.cumsum(task.sizes[rows]) - 1] = units[:, -1]
        return cls(eval_set, entries, task.target[entries, 0], unit)

    @cached_property
    def item(self) -> np.ndarray:
        return self.eval_set.task.item[self.entry]

    @cached_property
    def prompt(self) -> np.ndarray:
        """[points]: a number from 0 for each prompt. Images without one share a number."""
        return np.unique(self.eval_set.task.items.prompt[self.item], return_inverse=True)[1]

    @cached_property
    def all_pairs(self) -> Pairs:
        return self.pairs_sharing(np.zeros(len(self.entry), int))

    def pairs_sharing(self, stratum: np.ndarray) -> Pairs:
        """Returns the pairs whose labels differ and whose `stratum` [points] is the same, or a sample of them."""
        if self.eval_set.kind.compares:
            votes = self._votes
            votes = votes.take(stratum[votes.first] == stratum[votes.second])
            return votes.take(_sample(len(votes.first)))
        left, right = _pairs_within(stratum)
        left_is_higher = self.label[left] > self.label[right]
        pairs = Pairs(np.where(left_is_higher, left, right), np.where(left_is_higher, right, left))
        return pairs.take((self.label[left] != self.label[right]) & (self.item[left] != self.item[right]))

    def credit(self, pairs: Pairs, outputs: np.ndarray) -> np.ndarray:
        """Returns [pairs]: 1 where `outputs` [points, outputs] agree with the labels, 0 where not, and 0.5 for a tie.

        For classes they agree if, told the two classes, they give each to the right image.
        """
        outputs = outputs.astype(np.float64)
        if self.eval_set.task.classes:
            first_class = self.label[pairs.first].astype(int)
            second_class = self.label[pairs.second].astype(int)
            as_labelled = outputs[pairs.first, first_class] + outputs[pairs.second, second_class]
            swapped = outputs[pairs.first, second_class] + outputs[pairs.second, first_class]
            lead = as_labelled - swapped
        else:
            lead = outputs[pairs.first, 0] - outputs[pairs.second, 0]
        return (1 + np.sign(lead)) / 2

    def in_order(self, metric: str, pairs: Pairs, outputs: np.ndarray) -> Figure:
        """Returns the share of the pairs that `outputs` [points, outputs] put in order. Its `n` counts the pairs."""
        if not len(pairs.first):
            return Figure(metric, None, None, None, 0)
        return self._share(metric, self.credit(pairs, outputs), self._units(pairs), self._worth(pairs))

    def adjusted_votes(self, fact: np.ndarray, scores: np.ndarray) -> Figure | None:
        """Returns how often the scores tell which way a vote went, where the fact cannot. Both arrays are [points].

        It takes two votes between the same two values of the fact, which went opposite ways. The scores are right if
        they favour each value more in the vote that it won. None if there are no such votes.
        """
        winner, loser = self.all_pairs.take(fact[self.all_pairs.first] != fact[self.all_pairs.second])
        lower_value = np.minimum(fact[winner], fact[loser])
        higher_value = np.maximum(fact[winner], fact[loser])
        one, other = _pairs_within(lower_value * (fact.max() + 1) + higher_value)
        opposite = fact[winner[one]] != fact[winner[other]]
        if not opposite.any():
            return None
        one, other = one[opposite], other[opposite]
        lead = scores[winner].astype(np.float64) - scores[loser]
        credit = (1 + np.sign(lead[one] + lead[other])) / 2
        worth = min(len(np.unique(np.concatenate([one, other]))), self._worth(self.all_pairs))
        return self._share(PAIRS_ADJUSTED, credit, self._units(Pairs(winner[one], winner[other])), worth)

    def adjusted_ratings(self, fact: np.ndarray, scores: np.ndarray) -> Figure | None:
        """Returns the rank correlation of scores and ratings, once both are rid of the effects of prompt and fact.

        `fact` and `scores` are [points]. The effects are fitted by least squares. None if too little is left over.
        """
        kept = np.flatnonzero(np.bincount(self.prompt)[self.prompt] > 1)
        degrees = len(kept) - len(np.unique(self.prompt[kept])) - len(np.unique(fact[kept])) + 1
        if degrees < _FEWEST_DEGREES:
            return None
        design = sparse.hstack([_one_hot(self.prompt), _one_hot(fact)], format="csr")[kept]
        labels = _residuals(design, self.label[kept])
        scores = _residuals(design, scores[kept].astype(np.float64))
        if not labels.any():
            return None
        if not scores.any():
            return Figure(SRCC_ADJUSTED, 0.0, 0.0, 0.0, len(labels))

        def measure(drawn: np.ndarray) -> dict[str, float]:
            return {SRCC_ADJUSTED: rank_correlation(scores[drawn], labels[drawn])}

        return self._figure(measure, self.unit[kept], degrees)

    @cached_property
    def _votes(self) -> Pairs:
        task = self.eval_set.task
        pairwise = answers_of(task, self.eval_set.rows, np.full(len(task.source), -1)).pairwise
        first_wins = pairwise.win_share > 0.5
        winner = np.where(first_wins, pairwise.first, pairwise.second)
        loser = np.where(first_wins, pairwise.second, pairwise.first)
        return Pairs(winner, loser).take(pairwise.win_share != 0.5)

    def _units(self, pairs: Pairs) -> np.ndarray:
        return np.column_stack([self.unit[pairs.first], self.unit[pairs.second]])

    def _worth(self, pairs: Pairs) -> float:
        """Returns how many independent pairs these are worth at most."""
        task, rows = self.eval_set.task, self.eval_set.rows
        if self.eval_set.kind.compares:
            most = float(task.questions.discounts(rows) @ self.eval_set.kind.decisions(task.sizes[rows]))
        else:
            paired = np.unique(np.concatenate(pairs))
            labels, counts = np.unique(self.label[paired], return_counts=True)
            rare = paired[self.label[paired] != labels[counts.argmax()]]
            most = min(
                _PAIRS_WORTH_OF_AN_IMAGE * len(np.unique(self.item[paired])),
                _PAIRS_WORTH_OF_A_RARE_IMAGE * len(np.unique(self.item[rare])),
            )
        return min(len(pairs.first), most)

    def _share(self, metric: str, credit: np.ndarray, units: np.ndarray, worth: float) -> Figure:
        # The name tells `bootstrap` that this is a share.
        figure = self._figure(lambda drawn: {"accuracy": float(credit[drawn].mean())}, units, worth)
        return figure._replace(metric=metric)

    def _figure(self, measure: MetricsFunction, units: np.ndarray, worth: float) -> Figure:
        widen = self.eval_set.widening
        return bootstrap(measure, units, self.eval_set.resamples, worth, widen)[0]


def _sample(count: int) -> np.ndarray:
    if count <= _MOST_PAIRS:
        return np.arange(count)
    return np.random.default_rng(0).integers(count, size=_MOST_PAIRS)


def _pairs_within(stratum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the two positions of each pair of equal values, or of a sample of them, without listing all."""
    order = np.argsort(stratum, kind="stable")
    ordered = stratum[order]
    later_partners = np.searchsorted(ordered, ordered, "right") - np.arange(len(order)) - 1
    first_pair = np.cumsum(later_partners) - later_partners
    drawn = _sample(int(later_partners.sum()))
    left = np.searchsorted(first_pair, drawn, "right") - 1
    right = left + 1 + drawn - first_pair[left]
    return order[left], order[right]


def _one_hot(codes: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _residuals(design: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    left_over = values - design @ lsqr(design, values, atol=1e-12, btol=1e-12)[0]
    return np.where(np.abs(left_over) > _ROUNDING * values.std(), left_over, 0)
