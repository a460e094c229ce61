"""How likely each training label is to be wrong.

A source's labels are taken as a mixture. Honest ones spread about what a head and the other answers predict, and
mistakes do not. An account with next to no mistakes is weighed against those with more. The heads are then fitted
again without the suspects.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from curation_pipeline.feedback.kinds.base import CLASSES, Evidence
from curation_pipeline.feedback.kinds.likelihoods import RatingLikelihood, rating_likelihood
from curation_pipeline.feedback.kinds.mixture import (
    MIN_MISTAKE_SHARE,
    PRIOR_LOG_ODDS_OF_MISTAKES,
    Hypothesis,
    average_hypotheses,
)
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.raters.reliability import MIN_COMPARED_ANSWERS, UNRELIABLE_THRESHOLD
from curation_pipeline.mining.review.mistake_shares import (
    SHARPENINGS,
    MixtureFit,
    Witness,
    confusion_share,
    fit_clean,
    fit_mixture,
    posterior,
    rater_shares,
    scaled_to,
)
from curation_pipeline.mining.review.second_opinions import (
    with_image_effects,
    with_kernel_opinion,
    with_other_classes,
    with_other_ratings,
)
from curation_pipeline.reward.arrays.indexing import first_occurrences, renumber
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.batches import Batch

_FEWEST_ROWS, _FEWEST_OF_SOURCE = 20, 10
_REFITS = 2
_POOR_RECORD = 0.25
_LOWEST_THRESHOLD = 0.3
_LEAST_PRECISION = 0.6
_MISTAKES_TO_TUNE_ON = 50  # with this many, the threshold is halfway from even odds to the best by F1
_MOST_KERNEL_ROWS = 8000
_MOST_SAMPLED = 50_000
_PRESUMED_LOG_ODDS = 3.0
_NEGLIGIBLE = 1e-6  # as the probability of an account
_ODDS_OF_A_REJECTION = 3.0  # how many times as likely a reviewer is to fix or drop a mistake as an honest label


@dataclass
class LabelReview:
    """Arrays over all of a task's rows, filled for the training ones."""

    suspicion: np.ndarray
    flagged: np.ndarray
    unsure: np.ndarray
    mistake_share: np.ndarray  # of the row's rater, or of its source
    outputs: np.ndarray
    unreliable: np.ndarray  # whether the row's rater is
    unjudged: list[int] = field(default_factory=list)  # the sources of which too little is known to flag any label


@dataclass(frozen=True)
class _Judge:
    learner: Learner
    raters: np.ndarray
    blind: np.ndarray
    hints: np.ndarray  # for each row, the log-odds of a mistake that a reviewer's decision adds
    threshold: float | None
    prior_log_odds: float = PRIOR_LOG_ODDS_OF_MISTAKES  # that a source has mistakes to speak of

    @cached_property
    def by_votes(self) -> bool:
        """Whether these are classes of which images have several."""
        task = self.learner.task
        return task.head == CLASSES and task.questions.count(task.train) < 0.9 * len(task.train)

    def __call__(self, outputs: np.ndarray, trust: np.ndarray) -> LabelReview:
        task, rows = self.learner.task, len(self.raters)
        if self.by_votes:
            # Discounting suspect votes would make the rest look more unanimous than people are.
            outputs = with_other_classes(task, outputs, self.raters, 1 - np.nan_to_num(self.blind))
        result = LabelReview(
            np.zeros(rows),
            np.zeros(rows, bool),
            np.zeros(rows, bool),
            np.nan_to_num(self.blind),
            outputs.copy(),
            self.blind >= UNRELIABLE_THRESHOLD,
        )
        for source, own in split_by_source(task, task.without_outliers(task.train)):
            if isinstance(task.sources[source].kind, Rating):
                evidence, share, astray, is_telling = self._of_ratings(own, result.outputs, trust)
                belief = 0.0
            else:
                evidence, share, belief = self._of_others(own, outputs)
                astray = np.ones(len(own))
                is_telling = False
            result.unsure[own] = evidence.unsure
            too_few = len(own) < _FEWEST_OF_SOURCE or len(task.train) < _FEWEST_ROWS
            if too_few or not (is_telling or self._beats_chance(own, result.outputs)):
                result.unjudged.append(source)
                result.suspicion[own], result.flagged[own] = (
                    MIN_MISTAKE_SHARE,
                    (self.threshold or 1) <= MIN_MISTAKE_SHARE,
                )
                continue
            result.mistake_share[own], result.unreliable[own] = self._by_rater(own, evidence, share)
            # A rater who is merely unlike most keeps the benefit of the doubt.
            shares = np.where(result.unreliable[own], result.mistake_share[own], share)
            if task.head == CLASSES and not self.by_votes and belief > _NEGLIGIBLE:
                evidence = self._with_confusions(own, outputs, evidence, shares, belief)
            result.suspicion[own] = suspicion = posterior(evidence, shares) * astray
            result.flagged[own] = suspicion >= (self.threshold or _best_threshold(suspicion))
        wild = np.intersect1d(task.outlier_rows, task.train)
        result.suspicion[wild], result.flagged[wild] = 1.0, True
        return result

    def _of_ratings(self, rows: np.ndarray, outputs: np.ndarray, trust: np.ndarray) -> RatingLikelihood:
        """Moves `outputs` to what each rater would be expected to say."""
        task, entries = self.learner.task, self.learner.task.offsets[rows]
        honest = 1 - np.nan_to_num(self.blind[rows])
        expected, spread = with_other_ratings(answers_of(task, rows, self.raters), outputs[entries, 0, 0], trust[rows])
        outputs[entries, 0, 0] = expected
        return rating_likelihood(
            expected, task.target[entries, 0], spread, honest, self.hints[rows], self.prior_log_odds
        )

    def _of_others(self, rows: np.ndarray, outputs: np.ndarray) -> tuple[Evidence, float, float]:
        """Returns the evidence on these labels, their share of mistakes, and the probability that there are any."""
        task = self.learner.task
        kind = task.sources[task.source[rows[0]]].kind
        sample = rows[~(self.blind[rows] > 0.5)]
        sample = sample[:: len(sample) // _MOST_SAMPLED + 1] if len(sample) else rows
        sampled = Witness(task, sample, outputs, self.hints)
        # Heads trained on noisy labels hedge; the mixture explains that noise, so their outputs may be sharpened.
        # People's split votes are no hedge.
        factors = SHARPENINGS[: None if kind.has_logits and not self.by_votes else 1]
        fits = [MixtureFit(factor, *fit_mixture(sampled.evidence(factor))) for factor in factors]
        belief = 1.0
        if kind.has_logits:
            clean = fit_clean(sampled, factors[-1])
            lead = max(fit.log_weight for fit in fits) - clean.log_weight
            belief = 0.0 if self._is_a_matter_of_taste(rows) else float(expit(lead + self.prior_log_odds))
        weights = belief * softmax([fit.log_weight for fit in fits])
        if kind.has_logits:
            fits.append(clean)
            weights = np.append(weights, 1 - belief)
        witness = Witness(task, rows, outputs, self.hints)
        accounts = [
            Hypothesis(witness.evidence(fit.sharpening), fit.share, np.log(weight))
            for fit, weight in zip(fits, weights, strict=True)
            if weight > _NEGLIGIBLE
        ]
        return *average_hypotheses(accounts), belief

    def _with_confusions(
        self, rows: np.ndarray, outputs: np.ndarray, evidence: Evidence, shares: np.ndarray, belief: float
    ) -> Evidence:
        """Moves the evidence toward the share that confused classes explain, as far as mistakes are believed in."""
        task = self.learner.task
        sample = Batch.of(task, rows[:: len(rows) // _MOST_SAMPLED + 1])
        confused = confusion_share(sample.predictions(outputs))
        if confused is None:
            return evidence
        total = belief * confused + (1 - belief) * posterior(evidence, shares).mean()
        return scaled_to(total, evidence, shares)

    def _is_a_matter_of_taste(self, rows: np.ndarray) -> bool:
        """A vote against the crowd looks just like a slip. From a rater who stands well, it is taken as meant."""
        task = self.learner.task
        return task.sources[task.source[rows[0]]].kind.compares and np.isfinite(self.blind[rows]).mean() > 0.5

    def _by_rater(self, rows: np.ndarray, evidence: Evidence, overall: float) -> tuple[np.ndarray, np.ndarray]:
        """For each row: its rater's share of mistakes, and whether they are unreliable.

        The other raters decide where they can. Otherwise the rater's record against the head does.
        """
        blind, raters, task = self.blind[rows], self.raters[rows], self.learner.task
        rater = renumber(raters + 1)[1]
        first, counts = first_occurrences(rater), np.bincount(rater)
        by_record = rater_shares(evidence, overall, raters) if len(counts) > 1 else np.full(len(rows), overall)
        poor = by_record > max(_POOR_RECORD, 2 * np.quantile(by_record[first], 0.5, method="lower"))
        poor &= (counts[rater] >= MIN_COMPARED_ANSWERS) & (raters >= 0)
        at_random = np.maximum(by_record, task.sources[task.source[rows[0]]].kind.mistakes_at_random)
        return (
            np.where(np.isnan(blind), by_record, overall + blind * (at_random - overall)),
            np.where(np.isnan(blind), poor, blind >= UNRELIABLE_THRESHOLD),
        )

    def _beats_chance(self, rows: np.ndarray, outputs: np.ndarray) -> bool:
        task = self.learner.task
        rows = rows[:: len(rows) // 5000 + 1]
        if task.head == CLASSES:  # accuracy cannot show what is known of a rare class
            evidence = Witness(task, rows, outputs, np.zeros(len(self.hints))).evidence(1.0)
            # A tenth is left to mistakes, or a few of them would outweigh all that a sure head gets right.
            gain = np.logaddexp(np.log(0.9) + evidence.if_right - evidence.if_wrong, np.log(0.1))
            return bool(gain.mean() > 2 * gain.std() / len(rows) ** 0.5)
        eval_set = EvaluationSet(task, CV, rows, task.questions.of_row[rows], resamples=60)
        return (low := eval_set.headline_figure([outputs]).low) is not None and low > eval_set.chance


def review_labels(
    learner: Learner,
    raters: np.ndarray,
    threshold: float | None = None,
    blind: np.ndarray | None = None,
    rejected: np.ndarray | None = None,
) -> LabelReview:
    """Judges every training label; a higher suspicion is likelier wrong. With no `threshold`, each source gets one.

    For each row of the task, `raters` has a number or -1, and `blind` the probability that its rater does not look, or
    NaN where other raters cannot tell. `rejected` marks the labels that a reviewer has fixed or dropped.
    """
    learner = learner.with_steady_folds()
    blind = np.full(len(raters), np.nan) if blind is None else blind
    judge = _Judge(learner, raters, blind, np.zeros(len(raters)), threshold)
    # The rounds presume mistakes. Or weak evidence would feed on itself, and a little more would tip the result.
    outputs, trust = _refined(replace(judge, prior_log_odds=_PRESUMED_LOG_ODDS))
    assessment = judge(outputs, trust)
    if rejected is None or not rejected.any():
        return assessment
    # A confirmed mistake makes more of them likely, so suspicions rise. The flags stay as the labels alone set them,
    # unless the user has set a threshold: flags that came with one decision would go again when it is taken back.
    informed = replace(judge, hints=np.where(rejected, np.log(_ODDS_OF_A_REJECTION), 0.0))(outputs, trust)
    assessment.suspicion = np.maximum(informed.suspicion, assessment.suspicion)
    if threshold is not None:
        assessment.flagged |= informed.flagged
    return assessment


def _refined(judge: _Judge) -> tuple[np.ndarray, np.ndarray]:
    """Returns held-out outputs for the task, and [rows] the trust in each label with which they were made.

    They are made in rounds, so that each round's suspects sway the next less.
    """
    learner = judge.learner
    task = learner.task
    outputs = learner.held_out_outputs
    trust = task.weight * (1 - np.nan_to_num(judge.blind))
    for _ in range(_REFITS):
        suspicion = judge(outputs, trust).suspicion
        if suspicion[task.without_outliers(task.train)].max(initial=0) <= _LOWEST_THRESHOLD / 2:
            break
        trust = task.weight * (1 - suspicion)
        outputs = learner.out_of_fold(trust)
    if task.head == CLASSES and not judge.by_votes and _FEWEST_ROWS <= len(task.train) <= _MOST_KERNEL_ROWS:
        outputs = with_kernel_opinion(learner, outputs, judge(outputs, trust).suspicion)
    if any(source.kind.compares for source in task.sources):
        by_heads = outputs
        for _ in range(_REFITS):
            trust = task.weight * (1 - judge(outputs, trust).suspicion)
            outputs = with_image_effects(task, by_heads, trust, learner.seed)
    return outputs, trust


def _best_threshold(suspicion: np.ndarray) -> float:
    """Returns a cut at which most flags are expected to be right.

    With many mistakes it is the one with the highest expected F1. With few, that estimate wavers and lies among
    crowds of honest labels, so the cut rises to even odds.
    """
    ranked = np.sort(suspicion)[::-1]
    count, found = np.arange(1, len(ranked) + 1), np.cumsum(ranked)
    mostly_right = found >= _LEAST_PRECISION * count
    if not mostly_right.any():
        return 1.0
    mistakes = float(found[-1])
    # A label raises the expected F1 if its suspicion is over half of that.
    by_f1 = max(float((found / (count + mistakes)).max()), _LOWEST_THRESHOLD)
    reliance = mistakes / (mistakes + _MISTAKES_TO_TUNE_ON)
    return max(reliance * by_f1 + (1 - reliance) * 0.5, float(ranked[mostly_right].min()))
