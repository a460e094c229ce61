"""Judges how likely each training label is to be wrong, given held-out predictions of the labels.

Each source's labels are fitted as a mixture. Honest ones spread around what the head and the other raters predict, and
mistakes do not. A label's *suspicion* is its posterior probability of being a mistake, averaged over a hypothesis with
next to no mistakes and others with more. A label is *flagged* if its suspicion reaches a threshold. A *blind* rater is
one who does not look at the images.

A *task* holds the judgements that one head learns from, as *rows*. Outputs are arrays [entries, slots, outputs] for the
whole task, with an entry for each image of each row. An image has one slot, or for a mask one for each patch. A
*source* is one body of feedback, such as a file of ratings, and is given as an index into the task's `sources`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from curation_pipeline.feedback.kinds.base import CLASSES, Evidence, Kind
from curation_pipeline.feedback.kinds.likelihoods import rating_likelihood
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
    SourcePredictions,
    confusion_share,
    fit_with_mistakes,
    fit_without_mistakes,
    mistake_probabilities,
    mistake_shares_by_rater,
    shift_to_mean_suspicion,
)
from curation_pipeline.mining.review.other_raters import expected_ratings, with_other_raters_votes
from curation_pipeline.reward.arrays.indexing import first_occurrences, renumber
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.batches import Batch
from curation_pipeline.reward.tasks.task import Task

MIN_TRAINING_ROWS = 20  # in a task, for any label to be flagged
MIN_FLAG_THRESHOLD = 0.3  # the lowest suspicion from which a label is flagged by default

_MIN_SOURCE_ROWS = 10
_MAX_QUESTIONS_PER_VOTE = 0.9  # with fewer questions than this for each class label, images have several votes
_MAX_FITTED_ROWS = 50_000  # of a source, on which its mixture is fitted
_MAX_ROWS_AGAINST_CHANCE = 5000
_RESAMPLES_AGAINST_CHANCE = 60
_NEGLIGIBLE_PROBABILITY = 1e-6  # of a hypothesis
_MIN_UNRELIABLE_MISTAKE_SHARE = 0.25  # for a rater who can be judged only against the head
_MIN_EXPECTED_PRECISION = 0.6  # of the flags
_MISTAKES_FOR_HALF_RELIANCE = 50  # with this many, the threshold is halfway from even odds to the best by F1


@dataclass
class LabelReview:
    """What review found of a task's labels. The arrays cover all its rows, but only training rows are judged.

    Attributes:
        suspicion: [rows] the probability that the label is a mistake.
        flagged: bool [rows], whether the suspicion reaches the source's threshold.
        unsure: bool [rows], whether the label or the model says that it is a close call.
        mistake_share: [rows] the estimated share of mistakes of the row's rater, or with no raters of its source.
        outputs: The predictions that the labels were judged by.
        unreliable: bool [rows], whether the row's rater is unreliable.
        unjudged: The sources of which too little is known to flag any label.
    """

    suspicion: np.ndarray
    flagged: np.ndarray
    unsure: np.ndarray
    mistake_share: np.ndarray
    outputs: np.ndarray
    unreliable: np.ndarray
    unjudged: list[int] = field(default_factory=list)


class _SourceFit(NamedTuple):
    """The mixture that was fitted to n labels of one source."""

    evidence: Evidence  # each label's log-probability if it is honest, and if it is a mistake
    mistake_share: float
    p_harmful: np.ndarray  # [n]: if the label is a mistake, the probability that it is not right by luck
    is_predictive: bool = False  # whether the fit itself has shown that the predictions beat chance
    p_has_mistakes: float = 0.0  # that there are more than next to none; not estimated for ratings


@dataclass(frozen=True)
class LabelJudge:
    """Judges one task's training labels. It can be asked again as the predictions improve.

    Attributes:
        task: The labels.
        raters: [rows] the number of each row's rater, or -1.
        p_blind: [rows] the probability that the row's rater is blind, or NaN where other raters cannot tell.
        known_log_odds: [rows] what is added to the log-odds of a mistake, where a person has fixed or dropped the
            label.
        threshold: The suspicion from which a label is flagged. With None, one is chosen for each source.
        prior_log_odds: The log-odds, before its labels are seen, that a source has more than next to no mistakes.
    """

    task: Task
    raters: np.ndarray
    p_blind: np.ndarray
    known_log_odds: np.ndarray
    threshold: float | None
    prior_log_odds: float = PRIOR_LOG_ODDS_OF_MISTAKES

    @cached_property
    def has_class_votes(self) -> bool:
        """Whether the labels are classes, and many images have more than one."""
        task = self.task
        return task.head == CLASSES and task.questions.count(task.train) < _MAX_QUESTIONS_PER_VOTE * len(task.train)

    @cached_property
    def p_attentive(self) -> np.ndarray:
        """[rows]: the probability that the row's rater is not blind, or 1 where other raters cannot tell."""
        return 1 - np.nan_to_num(self.p_blind)

    def review(self, outputs: np.ndarray, trust: np.ndarray) -> LabelReview:
        """Judges every training label by a head's held-out outputs.

        `trust` [rows] is how much each rating counts as evidence on the other ratings of its image. A rating far off
        its scale is always flagged, with a suspicion of 1.
        """
        task = self.task
        if self.has_class_votes:
            # Not weighted by `trust`: discounting suspect votes would make the rest look more unanimous than they are.
            outputs = with_other_raters_votes(task, outputs, self.raters, self.p_attentive)
        review = LabelReview(
            suspicion=np.zeros(len(self.raters)),
            flagged=np.zeros(len(self.raters), bool),
            unsure=np.zeros(len(self.raters), bool),
            mistake_share=np.nan_to_num(self.p_blind),
            outputs=outputs.copy(),
            unreliable=self.p_blind >= UNRELIABLE_THRESHOLD,
        )
        for source, rows in split_by_source(task, task.without_outliers(task.train)):
            self._review_source(source, rows, trust, review)
        training_outliers = np.intersect1d(task.outlier_rows, task.train)
        review.suspicion[training_outliers] = 1.0
        review.flagged[training_outliers] = True
        return review

    def _review_source(self, source: int, rows: np.ndarray, trust: np.ndarray, review: LabelReview) -> None:
        """Fills in `review` for the training rows of one source.

        If they are too few, or the outputs do not predict them better than chance, the source is listed as `unjudged`.
        """
        kind = self.task.sources[source].kind
        if isinstance(kind, Rating):
            fit = self._fit_ratings(rows, review.outputs, trust)
        else:
            fit = self._fit_other_labels(kind, rows, review.outputs)
        review.unsure[rows] = fit.evidence.unsure

        has_enough_rows = len(rows) >= _MIN_SOURCE_ROWS and len(self.task.train) >= MIN_TRAINING_ROWS
        if not (has_enough_rows and (fit.is_predictive or self._beats_chance(rows, review.outputs))):
            review.unjudged.append(source)
            review.suspicion[rows] = MIN_MISTAKE_SHARE
            review.flagged[rows] = (self.threshold or 1) <= MIN_MISTAKE_SHARE
            return

        rater_shares, is_unreliable = self._judge_raters(kind, rows, fit)
        review.mistake_share[rows] = rater_shares
        review.unreliable[rows] = is_unreliable
        # Only an unreliable rater gets a prior of their own. One who is merely unlike most keeps the source's.
        prior_shares = np.where(is_unreliable, rater_shares, fit.mistake_share)
        evidence = fit.evidence
        if self.task.head == CLASSES and not self.has_class_votes and fit.p_has_mistakes > _NEGLIGIBLE_PROBABILITY:
            evidence = self._allow_for_confusions(rows, review.outputs, fit, prior_shares)
        suspicion = mistake_probabilities(evidence, prior_shares) * fit.p_harmful
        review.suspicion[rows] = suspicion
        review.flagged[rows] = suspicion >= (self.threshold or _default_threshold(suspicion))

    def _fit_ratings(self, rows: np.ndarray, outputs: np.ndarray, trust: np.ndarray) -> _SourceFit:
        """Fits the mixture to one source's ratings. Sets their `outputs`, in place, to what each rater should give."""
        entries = self.task.offsets[rows]
        answers = answers_of(self.task, rows, self.raters)
        expected, spread = expected_ratings(answers, outputs[entries, 0, 0], trust[rows])
        outputs[entries, 0, 0] = expected
        likelihood = rating_likelihood(
            predicted=expected,
            ratings=self.task.target[entries, 0],
            spread=spread,
            weight=self.p_attentive[rows],
            known_log_odds=self.known_log_odds[rows],
            prior_log_odds=self.prior_log_odds,
        )
        return _SourceFit(likelihood.evidence, likelihood.mistake_share, likelihood.p_harmful, likelihood.is_predictive)

    def _fit_other_labels(self, kind: Kind, rows: np.ndarray, outputs: np.ndarray) -> _SourceFit:
        """Fits mixtures to one source's comparisons, classes or masks, and averages them by how well they fit."""
        sample = SourcePredictions(self.task, self._rows_to_fit_on(rows), outputs, self.known_log_odds)
        # A head that was trained on noisy labels hedges. The mixture explains that noise, so the logits may be
        # sharpened. People's split votes, in contrast, are no hedge.
        sharpenings = SHARPENINGS if kind.has_logits and not self.has_class_votes else (1.0,)
        fits = [fit_with_mistakes(sample, sharpening) for sharpening in sharpenings]
        log_weights = [fit.log_weight for fit in fits]
        probabilities = softmax(log_weights)
        p_has_mistakes = 1.0
        if kind.has_logits:
            clean_fit = fit_without_mistakes(sample, max(sharpenings))
            if self._is_a_matter_of_taste(kind, rows):
                p_has_mistakes = 0.0
            else:
                p_has_mistakes = float(expit(max(log_weights) - clean_fit.log_weight + self.prior_log_odds))
            fits.append(clean_fit)
            probabilities = np.append(p_has_mistakes * probabilities, 1 - p_has_mistakes)

        predictions = SourcePredictions(self.task, rows, outputs, self.known_log_odds)
        hypotheses = [
            Hypothesis(predictions.evidence(fit.sharpening), fit.mistake_share, np.log(probability))
            for fit, probability in zip(fits, probabilities, strict=True)
            if probability > _NEGLIGIBLE_PROBABILITY
        ]
        evidence, mistake_share = average_hypotheses(hypotheses)
        return _SourceFit(evidence, mistake_share, p_harmful=np.ones(len(rows)), p_has_mistakes=p_has_mistakes)

    def _rows_to_fit_on(self, rows: np.ndarray) -> np.ndarray:
        """Returns a sample of the rows without those of raters who are probably blind, or all if that leaves none."""
        is_probably_blind = self.p_blind[rows] > 0.5
        if is_probably_blind.all():
            return rows
        return _thinned(rows[~is_probably_blind], _MAX_FITTED_ROWS)

    def _is_a_matter_of_taste(self, kind: Kind, rows: np.ndarray) -> bool:
        """Returns whether these are comparisons, mostly by raters who could be judged against each other.

        A vote against the crowd looks just like a slip. From a rater who is not found unreliable, it is taken as meant.
        """
        return kind.compares and np.isfinite(self.p_blind[rows]).mean() > 0.5

    def _allow_for_confusions(
        self, rows: np.ndarray, outputs: np.ndarray, fit: _SourceFit, prior_shares: np.ndarray
    ) -> Evidence:
        """Returns the evidence on classes, shifted towards the share of mistakes that a confusion matrix implies.

        It is shifted only as far as the source is believed to have mistakes at all. `prior_shares` has for each of the
        `rows` its prior probability of being a mistake.
        """
        sample = Batch.of(self.task, _thinned(rows, _MAX_FITTED_ROWS))
        confused_share = confusion_share(sample.predictions(outputs))
        if confused_share is None:
            return fit.evidence
        share_so_far = mistake_probabilities(fit.evidence, prior_shares).mean()
        mean_suspicion = fit.p_has_mistakes * confused_share + (1 - fit.p_has_mistakes) * share_so_far
        return shift_to_mean_suspicion(fit.evidence, prior_shares, mean_suspicion)

    def _judge_raters(self, kind: Kind, rows: np.ndarray, fit: _SourceFit) -> tuple[np.ndarray, np.ndarray]:
        """Returns for each of the rows its rater's share of mistakes, and whether that rater is unreliable.

        Both come from `p_blind` where that is known. Otherwise they come from how often the rater contradicts the head.
        """
        raters = self.raters[rows]
        _, rater = renumber(raters + 1)
        label_counts = np.bincount(rater)
        if len(label_counts) > 1:
            share_by_head = mistake_shares_by_rater(fit.evidence, fit.mistake_share, raters)
        else:
            share_by_head = np.full(len(rows), fit.mistake_share)
        median_share = np.quantile(share_by_head[first_occurrences(rater)], 0.5, method="lower")
        is_unreliable_by_head = (
            (share_by_head > max(_MIN_UNRELIABLE_MISTAKE_SHARE, 2 * median_share))
            & (label_counts[rater] >= MIN_COMPARED_ANSWERS)
            & (raters >= 0)
        )

        p_blind = self.p_blind[rows]
        share_if_blind = np.maximum(share_by_head, kind.mistakes_at_random)
        share_by_raters = fit.mistake_share + p_blind * (share_if_blind - fit.mistake_share)
        raters_cannot_tell = np.isnan(p_blind)
        return (
            np.where(raters_cannot_tell, share_by_head, share_by_raters),
            np.where(raters_cannot_tell, is_unreliable_by_head, p_blind >= UNRELIABLE_THRESHOLD),
        )

    def _beats_chance(self, rows: np.ndarray, outputs: np.ndarray) -> bool:
        """Returns whether the outputs predict these rows of one source clearly better than a guess would."""
        task = self.task
        rows = _thinned(rows, _MAX_ROWS_AGAINST_CHANCE)
        if task.head == CLASSES:
            # Accuracy cannot show what is known of a rare class, so this takes the gain in log-likelihood over the
            # classes' frequencies. A tenth is left to mistakes, or a few would outweigh all a sure head gets right.
            evidence = SourcePredictions(task, rows, outputs, np.zeros(len(self.raters))).evidence(1.0)
            gains = np.logaddexp(np.log(0.9) + evidence.if_right - evidence.if_wrong, np.log(0.1))
            standard_error = gains.std() / len(rows) ** 0.5
            return bool(gains.mean() > 2 * standard_error)
        eval_set = EvaluationSet(task, CV, rows, task.questions.of_row[rows], resamples=_RESAMPLES_AGAINST_CHANCE)
        interval_low = eval_set.headline_figure([outputs]).low
        return interval_low is not None and interval_low > eval_set.chance


def _thinned(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Returns every k-th row, with k such that at most `max_count` are left."""
    return rows[:: len(rows) // max_count + 1]


def _default_threshold(suspicion: np.ndarray) -> float:
    """Returns the suspicion from which to flag one source's labels, given all their suspicions [n].

    With many mistakes it is the threshold with the highest expected F1. With few, that estimate wavers and lies among
    crowds of honest labels, so the threshold rises to even odds. Most flags are always expected to be right.
    """
    descending = np.sort(suspicion)[::-1]
    flag_counts = np.arange(1, len(descending) + 1)
    expected_hits = np.cumsum(descending)  # the mistakes among so many flags
    is_precise_enough = expected_hits >= _MIN_EXPECTED_PRECISION * flag_counts
    if not is_precise_enough.any():
        return 1.0
    expected_mistakes = float(expected_hits[-1])
    # One more flag raises the expected F1 if its suspicion is over half of that F1.
    half_of_best_f1 = float((expected_hits / (flag_counts + expected_mistakes)).max())
    reliance = expected_mistakes / (expected_mistakes + _MISTAKES_FOR_HALF_RELIANCE)
    threshold = reliance * max(half_of_best_f1, MIN_FLAG_THRESHOLD) + (1 - reliance) * 0.5
    return max(threshold, float(descending[is_precise_enough].min()))
