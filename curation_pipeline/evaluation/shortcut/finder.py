"""Finding the fact, such as the folder, that best predicts the labels, and measuring the model beside it.

A *task* is the judgements that one head learns from, and an `EvaluationSet` those of one source that test it. `Points`
are a set's labelled images, from which pairs are formed. A *fact* is something known of an image without looking at it,
and a *figure* is a metric's value with its interval. A *question* is an image, or set of images, that raters were asked
about. A *group* is judgements that always share a split, such as those of one prompt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.evaluation.headlines import ENOUGH_PAIRS, PAIRS_ALIKE, PAIRS_IN_ORDER, PAIRS_SAME_FACT, SHORTCUT
from curation_pipeline.evaluation.pairs import Points, has_pairs
from curation_pipeline.evaluation.shortcut.adjusted import adjusted_rank_correlation, adjusted_vote_accuracy
from curation_pipeline.evaluation.shortcut.facts import FactReader
from curation_pipeline.evaluation.shortcut.guesses import FactGuess, guesses_from_facts
from curation_pipeline.evaluation.shortcut.label_leakage import answer_columns
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet, cross_validated_sets
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task

_MAX_QUESTIONS = 3000  # of an evaluation set, and of the training rows, since facts are read one image at a time
_MIN_GROUPS_TO_SAMPLE_WHOLE = 100  # with fewer, whole groups would make too coarse a sample
_FOLD_COUNT = 5
_MAX_RESAMPLES = 200
_TAIL_OF_AN_INTERVAL = 0.025  # the probability below a 95% interval
_FALSE_ALARM_RATE = 0.025  # the chance of a claim where no fact tells anything, for all facts together
_TIE_BREAK_NOISE = 0.01  # guesses are ranks, and so half a step apart at least
_PAIRS_PROTOCOL = "pairs that the labels tell apart; tied scores count half"


class Finding(NamedTuple):
    """A figure for the table `evaluation`.

    Attributes:
        arm: Whose figure it is: "checkpoint" or "shortcut".
        figure: The metric with its interval.
        protocol: How it was measured.
        fact: The fact in words. It is set only where the fact clearly predicts the labels.
    """

    arm: str
    figure: Figure
    protocol: str
    fact: str | None


class _BestFact(NamedTuple):
    """The outcome of trying every fact on one source."""

    guess: FactGuess
    tried_count: int
    is_clear: bool  # whether it beats chance by more than the best of so many useless facts would


class ShortcutFinder:
    """Finds the best fact for each source of feedback, so that all of the source's splits speak of the same one."""

    def __init__(self, judgements: Judgements, images: RawImages, feedback: Sequence[FeedbackSettings]) -> None:
        self._reader = FactReader(judgements, images)
        self._answer_columns = answer_columns(feedback)

    def findings(self, scored_sets: Sequence[tuple[EvaluationSet, np.ndarray]]) -> Iterator[list[Finding]]:
        """Yields for each set the best fact's figures, and the share of pairs that the model puts in order.

        `scored_sets` holds evaluation sets of one task, each with the model's outputs [entries, 1, outputs], where an
        entry is one image of one of the task's judgements. A set whose labels do not tell whole images apart, as masks
        do not, gets an empty list.
        """
        eval_sets = [bounded_sample(eval_set) for eval_set, _ in scored_sets]
        best_by_source = self._best_fact_by_source([eval_set for eval_set in eval_sets if has_pairs(eval_set)])
        for eval_set, (_, outputs) in zip(eval_sets, scored_sets, strict=True):
            if has_pairs(eval_set):
                yield list(_findings(Points.of(eval_set), outputs, best_by_source[eval_set.source]))
            else:
                yield []

    def _best_fact_by_source(self, eval_sets: Sequence[EvaluationSet]) -> dict[int, _BestFact | None]:
        """Returns the best fact by the index of each source that these sets, all of one task, are from."""
        if not eval_sets:
            return {}
        folds = _folds_of(eval_sets[0].task)
        return {
            source: self._best_fact(folds, [eval_set for eval_set in eval_sets if eval_set.source == source])
            for source in {eval_set.source for eval_set in eval_sets}
        }

    def _best_fact(self, folds: Folds, eval_sets: Sequence[EvaluationSet]) -> _BestFact | None:
        """Returns the fact whose cross-validated guess puts most pairs in order, or None if no fact orders any.

        `eval_sets` are all of one source. The facts are tried on their rows, and on a sample of its training rows.
        """
        task = folds.task
        training_rows = task.train[task.source[task.train] == eval_sets[0].source]
        held_out_rows = [eval_set.rows for eval_set in eval_sets]
        rows = np.unique(np.concatenate([_sample_rows(task, training_rows), *held_out_rows]))
        points = Points.of(next(cross_validated_sets(folds, rows, _MAX_RESAMPLES)))
        pairs = points.all_pairs
        if not len(pairs.first):
            return None

        facts = self._reader.read(task, points.eval_set.rows)
        guesses = []
        shares_in_order = []
        for guess in guesses_from_facts(facts, points, folds, self._answer_columns):
            credit = points.credit(pairs, guess.outputs(points))
            only_ties = (credit == 0.5).all()
            if not only_ties:
                guesses.append(guess)
                shares_in_order.append(credit.mean())
        if not guesses:
            return None
        best = guesses[np.argmax(shares_in_order)]
        figure = points.share_in_order(PAIRS_IN_ORDER, pairs, best.outputs(points))
        return _BestFact(best, len(guesses), _is_clearly_above_chance(figure, len(guesses)))


def _findings(points: Points, outputs: np.ndarray, best: _BestFact | None) -> Iterator[Finding]:
    """Yields the model's share of all pairs in order, the best fact's figures, and the model's share among like images.

    Images are alike if they share their prompt and, where it clearly predicts the labels, the best fact.
    """
    model_outputs = outputs[points.entry, 0]
    yield Finding("checkpoint", points.overall_share_in_order(outputs), _PAIRS_PROTOCOL, None)
    if best:
        yield from _findings_of_the_guess(points, best)

    has_prompts = (points.eval_set.task.items.prompt[points.item] >= 0).any()
    if best and best.is_clear:
        yield from _findings_beyond_the_fact(points, model_outputs, best.guess)
    elif has_prompts:
        alike = points.share_in_order(PAIRS_ALIKE, points.pairs_sharing(points.prompt), model_outputs)
        yield Finding("checkpoint", alike, f"of those that share their prompt, {_PAIRS_PROTOCOL}", None)


def _findings_of_the_guess(points: Points, best: _BestFact) -> Iterator[Finding]:
    """Yields how well the best fact alone does: in the model's main metric, and as a share of pairs."""
    fact = best.guess.fact
    protocol = f"a cross-validated guess from {fact} alone, the best fact of {best.tried_count} tried"
    if not best.is_clear:
        protocol += "; it is no shortcut, since the best of so many could do as well by chance"
    claimed_fact = fact if best.is_clear else None
    guessed = best.guess.outputs(points)
    yield Finding(SHORTCUT, _headline_figure(points, guessed), protocol, claimed_fact)
    yield Finding(SHORTCUT, points.share_in_order(PAIRS_IN_ORDER, points.all_pairs, guessed), protocol, claimed_fact)


def _findings_beyond_the_fact(points: Points, model_outputs: np.ndarray, guess: FactGuess) -> Iterator[Finding]:
    """Yields how the model does where the fact is of no help. `model_outputs` is [points, outputs].

    That is among pairs that share the fact. Where too few share both it and their prompt, a figure with the fact's
    effect taken out is added.
    """
    fact = guess.fact
    kind = points.eval_set.kind
    codes = guess.codes_of(points)
    # The images of one comparison always share their prompt.
    pairs_span_prompts = points.prompt.any() and not kind.compares
    if pairs_span_prompts:
        same_fact = points.share_in_order(PAIRS_SAME_FACT, points.pairs_sharing(codes), model_outputs)
        yield Finding("checkpoint", same_fact, f"of those that share {fact}, {_PAIRS_PROTOCOL}", fact)

    prompt_and_fact = points.prompt * (codes.max() + 1) + codes
    alike = points.share_in_order(PAIRS_ALIKE, points.pairs_sharing(prompt_and_fact), model_outputs)
    yield Finding("checkpoint", alike, f"of those that share their prompt, if any, and {fact}, {_PAIRS_PROTOCOL}", fact)
    if alike.n >= ENOUGH_PAIRS:
        return

    scores = model_outputs[:, 0]
    if kind.compares and (adjusted := adjusted_vote_accuracy(points, codes, scores)):
        protocol = f"telling apart two votes between the same two values of {fact} that went opposite ways"
        yield Finding("checkpoint", adjusted, protocol, fact)
    elif kind.has_scale and pairs_span_prompts and (adjusted := adjusted_rank_correlation(points, codes, scores)):
        protocol = f"with the effects of the prompt and of {fact} taken out of scores and ratings, by least squares"
        yield Finding("checkpoint", adjusted, protocol, fact)


def _headline_figure(points: Points, guessed: np.ndarray) -> Figure:
    """Measures `guessed` [points, outputs] in the model's main metric, as if it were a model's outputs."""
    eval_set = points.eval_set
    task = eval_set.task
    outputs = task.empty_outputs()
    if eval_set.kind.has_scale:
        # A point stands for all the ratings of its image.
        guess_by_item = np.zeros(len(task.items))
        guess_by_item[points.item] = guessed[:, 0]
        outputs[:, 0, 0] = guess_by_item[task.item]
    else:
        # Accuracy counts a tie as wrong, and a fact ties often. Someone who guessed would toss a coin.
        outputs[points.entry, 0] = guessed + _TIE_BREAK_NOISE * np.random.default_rng(0).random(guessed.shape)
    return eval_set.headline_figure([outputs])


def _is_clearly_above_chance(figure: Figure, tried_count: int) -> bool:
    """Whether a share of pairs is above a half, with its interval widened by Bonferroni's rule for so many facts."""
    if figure.value is None or figure.low is None:
        return False
    widening = ndtri(_FALSE_ALARM_RATE / tried_count) / ndtri(_TAIL_OF_AN_INTERVAL)
    widened_low = figure.value - widening * (figure.value - figure.low)
    return bool(widened_low > 0.5)


def _folds_of(task: Task) -> Folds:
    """Returns folds that are laid out over the training rows, or over all rows for a task that is only tested on."""
    if not len(task.train):
        task = replace(task, split=np.full_like(task.split, SPLITS.index(TRAIN)))
    return Folds.of(task, _FOLD_COUNT, seed=0)


def bounded_sample(eval_set: EvaluationSet) -> EvaluationSet:
    """Returns the set with a bounded number of questions and of resamples."""
    is_sampled = np.isin(eval_set.rows, _sample_rows(eval_set.task, eval_set.rows))
    return eval_set.subset(is_sampled, _MAX_RESAMPLES)


def _sample_rows(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns those of the rows that answer a bounded sample of their questions.

    Where there are many groups, whole ones are taken, so that pairs of images under one prompt remain.
    """
    question_of_row = task.questions.of_row[rows]
    questions, first_answers = np.unique(question_of_row, return_index=True)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(questions))
    groups, group_of_question = np.unique(task.group[rows[first_answers]], return_inverse=True)
    if len(groups) >= _MIN_GROUPS_TO_SAMPLE_WHOLE:
        place_of_group = rng.permutation(len(groups))
        order = np.argsort(place_of_group[group_of_question], kind="stable")
    sampled_questions = questions[order[:_MAX_QUESTIONS]]
    return rows[np.isin(question_of_row, sampled_questions)]
