"""Choosing a linear head's regularisation: which settings are searched, and in what order.

A *head* is a model on images' features, and a *task* is what it learns from. The task's *rows* are its judgements. A
*question* is what the rows about the same images answer. The *design matrix* has the images' features, in blocks such
as the image's and the prompt's. The choices are made by how heads do on held-out rows.
"""

from dataclasses import replace

import numpy as np

from curation_pipeline.encoders.info import TEXT
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.evidence import likeliest_l2
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.regularisation_search import RegularisationSearch
from curation_pipeline.reward.heads.features import CROSSED, PRODUCT
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.task import Task

_START_L2 = 2.0  # for a head that reads whole images
# The prior variances that are tried in turn for each of the prompt's blocks of features, which start switched off.
_CROSSED_VARIANCES = (0.3, 0.9)
_PRODUCT_VARIANCES = (0.1, 0.4)
_TEXT_VARIANCES = (0.1, 0.4, 1.6)
_METRIC_NOISE = 0.3  # of the difference between two rank correlations, times the root of their rows
_MAX_ANSWERS_PER_QUESTION_FOR_RANKS = 1.5


def choose_regularisation(design: DesignMatrix, folds: Folds, *, steady: bool) -> Regularisation:
    """Returns the penalty, and the weight of each block of features, that suit a head on all training rows.

    With `steady`, the penalty changes only a little when the data does.
    """
    task = folds.task
    search = RegularisationSearch(design, folds, task.train, task.weight)
    start = Regularisation(l2=_START_L2 / design.slots**0.5)
    best = search.best_l2(start)
    best = search.best_block_weights(best)
    best = _with_prompt_weights(search, design, task, best)
    if steady:
        return search.steady_l2(replace(best, l2=start.l2))
    return search.best_l2(best)


def choose_by_evidence(design: DesignMatrix, folds: Folds) -> Regularisation:
    """As `choose_regularisation`, with the penalty of the highest marginal likelihood, which suits few rows better."""
    task = folds.task
    best = Regularisation(l2=likeliest_l2(design, task, task.train, Regularisation()))
    if design.features.uses_prompts:
        return _with_prompt_weights(RegularisationSearch(design, folds, task.train, task.weight), design, task, best)
    return best


def _with_prompt_weights(
    search: RegularisationSearch, design: DesignMatrix, task: Task, best: Regularisation
) -> Regularisation:
    """Returns `best` with each block of the prompt's features switched on as far as that clearly helps."""
    if CROSSED in design.block_of_column:
        best = search.best_along(best, "crossed", _CROSSED_VARIANCES)
    if PRODUCT in design.block_of_column:
        best = search.best_along(best, "product", _PRODUCT_VARIANCES)
    # The prompt's own vector cancels out between images of one prompt.
    if TEXT in design.block_of_column and not all(source.kind.compares for source in task.sources):
        best = search.best_along(best, "text", _TEXT_VARIANCES)
    return best


def adapt_regularisation(
    design: DesignMatrix,
    folds: Folds,
    rows: np.ndarray,
    weights: np.ndarray,
    general: Regularisation,
    fixed_l2: float | None,
) -> Regularisation:
    """Returns `general` with three settings chosen anew, for a head on some weighted rows.

    They are the penalty `l2`, whether ratings are fitted `by_rank`, and the `confidence`, a factor on the log-odds.

    Args:
        weights: A weight for every row of the task.
        general: The choice for all training rows, whose weights for the blocks of features are kept.
        fixed_l2: The penalty, if the user has set it.
    """
    task = folds.task
    search = RegularisationSearch(design, folds, rows, weights, fit_confidence=True)
    best = replace(general, l2=fixed_l2 or general.l2)

    # A mean of ranks does not map back to the mean of several raters' answers.
    has_few_repeats = len(rows) < _MAX_ANSWERS_PER_QUESTION_FOR_RANKS * task.questions.count(rows)
    if any(task.scales.linear) and has_few_repeats:
        # Ranks nearly always order images better, so plain ratings have to win by more than chance.
        ranked = replace(best, by_rank=True)
        margin = _METRIC_NOISE / max(search.held_out_question_count, 1) ** 0.5
        plain_wins = search.trial(best).metric > search.trial(ranked).metric + margin
        if not plain_wins:
            best = ranked

    if not fixed_l2:
        best = search.best_l2(best)
    return replace(best, confidence=search.trial(best).confidence)
