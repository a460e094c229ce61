"""The arm `shortcut`: the best cross-validated guess from one fact that is not the picture.

A model can reach a high figure by recognising such a fact, as the generator is one. What it knows beyond that shows
among images that share the fact.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.evaluation.headlines import ENOUGH_PAIRS, PAIRS_ALIKE, PAIRS_IN_ORDER, PAIRS_SAME_FACT, SHORTCUT
from curation_pipeline.evaluation.pairs import Points, has_pairs
from curation_pipeline.evaluation.shortcut.facts import Fact, FactReader
from curation_pipeline.evaluation.shortcut.label_leakage import answer_columns, is_disguise
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet, cross_validated_sets
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task

_MOST_QUESTIONS = 3000  # of an exam, and of the training rows, since facts are read one image at a time
_FOLDS = 5
_MOST_RESAMPLES = 200
_GROUPS_FOR_A_SAMPLE = 100  # with fewer, whole groups would make too coarse a sample
_FEWEST_OF_A_VALUE, _MOST_VALUES = 3, 200
_FALSE_ALARMS = 0.025  # the chance of a claim where no fact tells anything, for all facts together
_EXAMPLES, _LONGEST_EXAMPLE = 3, 24
_TIE_BREAK = 0.01  # guesses are ranks, and so half a step apart at least
_PAIRS = "pairs that the labels tell apart; tied scores count half"


class Finding(NamedTuple):
    """A figure for the table `evaluation`. `fact` is set only where the fact clearly predicts the labels."""

    arm: str
    figure: Figure
    protocol: str
    fact: str | None


@dataclass(frozen=True)
class Guess:
    """What one fact says of the labels, as learned without each fold in turn."""

    fact: str
    items: np.ndarray  # sorted: those that the fact was read for
    value: np.ndarray  # [items]: the number of each one's value, commonest first
    by_fold: np.ndarray  # [folds, common values + 1, outputs]; the last stands for all rare values
    folds: Folds

    def values_of(self, points: Points) -> np.ndarray:
        return self.value[np.searchsorted(self.items, points.item)]

    def outputs(self, points: Points) -> np.ndarray:
        """Returns [points, outputs], each from the folds that do not hold the point."""
        value = np.minimum(self.values_of(points), self.by_fold.shape[1] - 1)
        return self.by_fold[self.folds.fold[points.entry], value]


class Search(NamedTuple):
    best: Guess
    tried: int
    is_clear: bool  # whether it beats chance by more than the best of so many useless facts would


class ShortcutFinder:
    """Finds one fact for each source, so that all of its splits speak of the same one."""

    def __init__(self, judgements: Judgements, images: RawImages, feedback: Sequence[FeedbackSettings]) -> None:
        self._reader = FactReader(judgements, images)
        self._answer_columns = answer_columns(feedback)

    def findings(self, scored: Sequence[tuple[EvaluationSet, np.ndarray]]) -> Iterator[list[Finding]]:
        """Yields a list for each of one task's exams, given with the model's outputs [entries, 1, outputs]."""
        eval_sets = [_bounded(eval_set) for eval_set, _ in scored]
        paired = [eval_set for eval_set in eval_sets if has_pairs(eval_set)]
        searches = {}
        if paired:
            folds = _folds_of(paired[0].task)
            for source in {eval_set.source for eval_set in paired}:
                searches[source] = self._search(folds, [eval_set for eval_set in paired if eval_set.source == source])
        for eval_set, (_, outputs) in zip(eval_sets, scored, strict=True):
            yield (
                list(_findings(Points.of(eval_set), outputs, searches[eval_set.source])) if has_pairs(eval_set) else []
            )

    def _search(self, folds: Folds, eval_sets: Sequence[EvaluationSet]) -> Search | None:
        task = folds.task
        trained = _sample_of(task, task.train[task.source[task.train] == eval_sets[0].source])
        rows = np.unique(np.concatenate([trained, *(eval_set.rows for eval_set in eval_sets)]))
        points = Points.of(next(cross_validated_sets(folds, rows, _MOST_RESAMPLES)))
        pairs = points.all_pairs
        if not len(pairs.first):
            return None
        ranked = []
        for guess in self._guesses(folds, points):
            credit = points.credit(pairs, guess.outputs(points))
            if (credit != 0.5).any():
                ranked.append((credit.mean(), guess))
        if not ranked:
            return None
        _, best = max(ranked, key=lambda candidate: candidate[0])
        figure = points.in_order(PAIRS_IN_ORDER, pairs, best.outputs(points))
        return Search(best, len(ranked), _is_clear(figure, len(ranked)))

    def _guesses(self, folds: Folds, points: Points) -> Iterator[Guess]:
        """Yields one for each fact that divides the images in a way of its own, and is not their label."""
        items, item_of_point = np.unique(points.item, return_inverse=True)
        divisions = set()
        for fact in self._reader.read(folds.task, points.eval_set.rows):
            value, texts, common = _numbered(fact.values)
            # A fact tells nothing if all its values are alike, or if most are rare, as ids are.
            if common < 2 or (value < common).mean() < 0.5 or value.tobytes() in divisions:
                continue
            pooled = np.minimum(value, common)[item_of_point]
            if is_disguise(fact, pooled, [*texts[:common], ""], points, self._answer_columns):
                continue
            divisions.add(value.tobytes())
            fold = folds.fold[points.entry]
            by_fold = [_fit(points, pooled, common + 1, (pooled < common) & (fold != left)) for left in folds.numbers]
            yield Guess(_described(fact, texts), items, value, np.stack(by_fold), folds)


def _findings(points: Points, outputs: np.ndarray, search: Search | None) -> Iterator[Finding]:
    eval_set, model = points.eval_set, outputs[points.entry, 0]
    fact = search.best.fact if search and search.is_clear else None
    yield Finding("checkpoint", points.in_order(PAIRS_IN_ORDER, points.all_pairs, model), _PAIRS, None)
    if search:
        guessed = search.best.outputs(points)
        protocol = f"a cross-validated guess from {search.best.fact} alone, the best fact of {search.tried} tried"
        if not search.is_clear:
            protocol += "; it is no shortcut, since the best of so many could do as well by chance"
        yield Finding(SHORTCUT, _headline_figure(points, guessed), protocol, fact)
        yield Finding(SHORTCUT, points.in_order(PAIRS_IN_ORDER, points.all_pairs, guessed), protocol, fact)
    if not (search and fact):
        if (eval_set.task.items.prompt[points.item] >= 0).any():
            alike = points.in_order(PAIRS_ALIKE, points.pairs_sharing(points.prompt), model)
            yield Finding("checkpoint", alike, f"of those that share their prompt, {_PAIRS}", None)
        return

    value = search.best.values_of(points)
    prompts_divide = points.prompt.any() and not eval_set.kind.compares
    if prompts_divide:
        same_fact = points.in_order(PAIRS_SAME_FACT, points.pairs_sharing(value), model)
        yield Finding("checkpoint", same_fact, f"of those that share {fact}, {_PAIRS}", fact)
    alike = points.in_order(PAIRS_ALIKE, points.pairs_sharing(points.prompt * (value.max() + 1) + value), model)
    yield Finding("checkpoint", alike, f"of those that share their prompt, if any, and {fact}, {_PAIRS}", fact)
    if alike.n >= ENOUGH_PAIRS:
        return
    if eval_set.kind.compares and (adjusted := points.adjusted_votes(value, model[:, 0])):
        protocol = f"of two votes with opposite outcomes between the same values of {fact}, which is which"
        yield Finding("checkpoint", adjusted, protocol, fact)
    elif eval_set.kind.has_scale and prompts_divide and (adjusted := points.adjusted_ratings(value, model[:, 0])):
        protocol = f"with the effects of the prompt and of {fact} taken out of scores and ratings, by least squares"
        yield Finding("checkpoint", adjusted, protocol, fact)


def _headline_figure(points: Points, guessed: np.ndarray) -> Figure:
    """Returns the guess's figure in the metric that the model's is given in. `guessed` is [points, outputs]."""
    eval_set, task = points.eval_set, points.eval_set.task
    outputs = task.empty_outputs()
    if eval_set.kind.has_scale:
        by_item = np.zeros(len(task.items))
        by_item[points.item] = guessed[:, 0]
        outputs[:, 0, 0] = by_item[task.item]
    else:
        # Accuracy counts a tie as wrong, and a fact ties often. Someone who guessed would toss a coin.
        outputs[points.entry, 0] = guessed + _TIE_BREAK * np.random.default_rng(0).random(guessed.shape)
    return eval_set.headline_figure([outputs])


def _is_clear(figure: Figure, tried: int) -> bool:
    """Whether a share of pairs is above a half, with its interval widened by Bonferroni's rule for so many facts."""
    if figure.value is None or figure.low is None:
        return False
    widening = ndtri(_FALSE_ALARMS / tried) / ndtri(0.025)
    return bool(figure.value - widening * (figure.value - figure.low) > 0.5)


def _fit(points: Points, value: np.ndarray, count: int, known: np.ndarray) -> np.ndarray:
    """Returns [count, outputs]: what the `known` points say of each value. Both arrays are [points].

    A score is given as the value's rank. Its effect would differ a little from fold to fold, always against the fold
    that was left out, and so would put images that share a value in the wrong order.
    """
    if classes := points.eval_set.task.classes:
        counts = np.zeros((count, len(classes)))
        np.add.at(counts, (value[known], points.label[known].astype(int)), 1)
        base_rates = (counts.sum(0) + 1) / (counts.sum() + len(classes))
        return np.log(counts + base_rates)
    if points.eval_set.kind.compares:
        pairs = points.all_pairs
        pairs = pairs.take(known[pairs.first] & known[pairs.second])
        wins = np.zeros((count, count))
        np.add.at(wins, (value[pairs.first], value[pairs.second]), 1)
        # Ridge regression of each vote on its winner's value less its loser's.
        meetings = wins + wins.T
        effects = np.linalg.solve(np.diag(meetings.sum(1) + 1) - meetings, wins.sum(1) - wins.sum(0))
    else:
        ranks = rankdata(points.label[known]) - (known.sum() + 1) / 2
        effects = np.bincount(value[known], ranks, count) / (np.bincount(value[known], minlength=count) + 1)
    has_effect = np.bincount(value[known], minlength=count) > 0
    guess = np.zeros((count, 1))  # a value that is not known lies in the middle
    guess[has_effect, 0] = rankdata(effects[has_effect].round(9)) - (has_effect.sum() + 1) / 2
    return guess


def _numbered(values: Sequence[str]) -> tuple[np.ndarray, list[str], int]:
    """Returns each value's number, the values by number with the commonest first, and how many are not rare."""
    counts = Counter(values).most_common()
    number_of = {text: number for number, (text, _) in enumerate(counts)}
    common = sum(count >= _FEWEST_OF_A_VALUE for _, count in counts[:_MOST_VALUES])
    return np.array([number_of[text] for text in values]), list(number_of), common


def _described(fact: Fact, texts: Sequence[str]) -> str:
    if not fact.needs_examples:
        return fact.name
    filled = [text[:_LONGEST_EXAMPLE] for text in texts if text]
    more = ", …" if len(filled) > _EXAMPLES else ""
    return f"{fact.name} ({', '.join(filled[:_EXAMPLES])}{more})"


def _folds_of(task: Task) -> Folds:
    """Folds are laid out over the training rows. A task that is only tested on has none, so there all rows count."""
    if not len(task.train):
        task = replace(task, split=np.full_like(task.split, SPLITS.index(TRAIN)))
    return Folds.of(task, _FOLDS, seed=0)


def _bounded(eval_set: EvaluationSet) -> EvaluationSet:
    return eval_set.subset(np.isin(eval_set.rows, _sample_of(eval_set.task, eval_set.rows)), _MOST_RESAMPLES)


def _sample_of(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns the rows of a bounded number of questions, by whole groups so that pairs within a prompt remain."""
    questions, first = np.unique(task.questions.of_row[rows], return_index=True)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(questions))
    groups, group = np.unique(task.group[rows[first]], return_inverse=True)
    if len(groups) >= _GROUPS_FOR_A_SAMPLE:
        order = np.argsort(rng.permutation(len(groups))[group], kind="stable")
    return rows[np.isin(task.questions.of_row[rows], questions[order[:_MOST_QUESTIONS]])]
