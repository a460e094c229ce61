"""Estimates each training label's *suspicion*: the probability that it is a mistake.

Labels are judged by held-out predictions, which the mistakes among the other labels have spoilt a little. So the two
are improved in turn: the heads are fitted again with less weight on the suspects, and the labels are judged again. A
*row* is one judgement, and `trust` [rows] is how much each counts.
"""

from dataclasses import replace

import numpy as np

from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.mining.review.image_effects import with_image_effects
from curation_pipeline.mining.review.kernel_ridge import blend_with_kernel_ridge
from curation_pipeline.mining.review.label_judge import MIN_FLAG_THRESHOLD, MIN_TRAINING_ROWS, LabelJudge, LabelReview
from curation_pipeline.reward.fitting.learner import Learner

_ROUNDS = 2
_MIN_SUSPICION_TO_REFIT = MIN_FLAG_THRESHOLD / 2
_MAX_KERNEL_ROWS = 8000
_PRESUMED_LOG_ODDS_OF_MISTAKES = 3.0
_OVERRULING_ODDS = 3.0  # how many times as likely a reviewer is to fix or drop a mistake as an honest label


def review_labels(
    learner: Learner,
    raters: np.ndarray,
    threshold: float | None = None,
    p_blind: np.ndarray | None = None,
    overruled: np.ndarray | None = None,
) -> LabelReview:
    """Returns the suspicion of every training label of a task, and which of them are flagged as likely wrong.

    Args:
        learner: The task (the judgements that one head learns from) with its features.
        raters: [rows] the number of each row's rater, or -1.
        threshold: The suspicion from which a label is flagged. With None, one is chosen for each source.
        p_blind: [rows] the probability that the row's rater does not look, or NaN where other raters cannot tell.
        overruled: bool [rows], the labels that a person has since fixed or dropped. They can only raise suspicions.
    """
    learner = learner.with_steady_folds()
    if p_blind is None:
        p_blind = np.full(len(raters), np.nan)
    judge = LabelJudge(learner.task, raters, p_blind, known_log_odds=np.zeros(len(raters)), threshold=threshold)
    # The rounds presume that there are mistakes. Otherwise weak evidence of them would feed on itself, and a little
    # more would tip the result.
    outputs, trust = _refine_predictions(learner, replace(judge, prior_log_odds=_PRESUMED_LOG_ODDS_OF_MISTAKES))
    review = judge.review(outputs, trust)
    if overruled is None or not overruled.any():
        return review

    # A confirmed mistake makes more of them likely, so suspicions rise. The flags stay as the labels alone set them,
    # unless the user has set a threshold: flags that came with one decision would go again when it is taken back.
    informed_judge = replace(judge, known_log_odds=np.where(overruled, np.log(_OVERRULING_ODDS), 0.0))
    informed_review = informed_judge.review(outputs, trust)
    review.suspicion = np.maximum(informed_review.suspicion, review.suspicion)
    if threshold is not None:
        review.flagged |= informed_review.flagged
    return review


def _refine_predictions(learner: Learner, judge: LabelJudge) -> tuple[np.ndarray, np.ndarray]:
    """Returns held-out outputs that suspect labels have swayed little, and each label's `trust` [rows].

    The outputs are [entries, slots, outputs]: a prediction for each image of each row. The linear heads are refitted
    first. Then kernel ridge regression is blended into class logits, and the scores of compared images are corrected by
    how each fared in its other comparisons.
    """
    task = learner.task
    outputs = learner.held_out_outputs
    trust = task.weight * judge.p_attentive
    for _ in range(_ROUNDS):
        suspicion = judge.review(outputs, trust).suspicion
        if suspicion[task.without_outliers(task.train)].max(initial=0) <= _MIN_SUSPICION_TO_REFIT:
            break
        trust = task.weight * (1 - suspicion)
        outputs = learner.out_of_fold(trust)

    if task.head == CLASSES and not judge.has_class_votes and MIN_TRAINING_ROWS <= len(task.train) <= _MAX_KERNEL_ROWS:
        outputs = blend_with_kernel_ridge(learner, outputs, judge.review(outputs, trust).suspicion)

    if any(source.kind.compares for source in task.sources):
        head_outputs = outputs
        for _ in range(_ROUNDS):
            trust = task.weight * (1 - judge.review(outputs, trust).suspicion)
            outputs = with_image_effects(task, head_outputs, trust, learner.seed)
    return outputs, trust
