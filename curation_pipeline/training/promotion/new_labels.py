"""What the labels that were added since the checkpoint in use have done to the model, where no rows can validate it.

Every answer from the app is trained on, so no row is new to both checkpoints. The comparison is made with stand-ins
instead: linear heads that are cross-validated on the *earlier* labels, those that the checkpoint in use learned from.
One set of heads learns from the earlier labels alone, and the other from the new ones too. The first set predicts
honest new labels about as well as the earlier ones. Random or reversed ones it cannot predict, and they make the second
set worse.

A `Learner` holds today's labels, or *rows*, with their features and folds, and a *source* is one origin of them, such
as a file. Every figure here is the share of pairs of images that are put in the labels' order, which means the same for
ratings, votes and classes. Its *lead* is what it has above a half.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from curation_pipeline.evaluation.pairs import Points, has_pairs
from curation_pipeline.evaluation.shortcut.finder import bounded_sample
from curation_pipeline.evaluation.verdict.grades import PAIRS_BY_CHANCE
from curation_pipeline.evaluation.verdict.of_learner import out_of_fold_outputs, outputs_when_trained_on
from curation_pipeline.reward.figures.evaluation_set import cross_validated_sets
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.fitting.learner import Learner

_RESAMPLES = 200
_MAX_HARMLESS_LOSS = 0.2  # as a share of the lead


class EffectOfNewLabels(NamedTuple):
    """How the new labels sit with one source's earlier labels, on which the model is better than chance.

    Attributes:
        before: The figure on the earlier labels, without the new ones.
        after: The same with them.
        is_clear_loss: Whether the whole 95% interval of that change lies below zero.
        are_at_odds: Whether the heads without the new labels are clearly worse on some source's new labels than on
            these earlier ones, and keep under half of their lead there.
        new_count: How many labels are new, in all sources.
    """

    aspect: str
    source: str
    before: float
    after: float
    is_clear_loss: bool
    are_at_odds: bool
    new_count: int

    @property
    def is_ruinous(self) -> bool:
        """Whether the new labels are at odds with the earlier ones, and clearly cost the model much of its lead."""
        is_large_loss = self.before - self.after > _MAX_HARMLESS_LOSS * (self.before - PAIRS_BY_CHANCE)
        return self.are_at_odds and self.is_clear_loss and is_large_loss


def effects_of_new_labels(learner: Learner, is_earlier: np.ndarray) -> Iterator[EffectOfNewLabels]:
    """Yields the effect on each source whose earlier labels give a working model. `is_earlier` [rows] marks those."""
    task = learner.task
    folds = learner.folds
    earlier_rows = task.train[is_earlier[task.train]]
    new_rows = task.train[~is_earlier[task.train]]
    if not len(new_rows) or not all(len(folds.rows_outside(earlier_rows, fold)) for fold in folds.numbers):
        return
    before = outputs_when_trained_on(learner, earlier_rows, task.train)
    after = out_of_fold_outputs(learner, earlier_rows)
    on_new_labels = [points.overall_share_in_order(before) for points in _points_by_source(learner, new_rows)]
    for points in _points_by_source(learner, earlier_rows):
        figure = points.overall_share_in_order(before)
        if figure.value is None or figure.low is None or figure.low <= PAIRS_BY_CHANCE:
            continue
        gain = points.gain_in_order(before, after)
        yield EffectOfNewLabels(
            aspect=task.aspect,
            source=task.sources[points.eval_set.source].name,
            before=figure.value,
            after=figure.value + (gain.value or 0.0),
            is_clear_loss=gain.high is not None and gain.high < 0,
            are_at_odds=any(_falls_far_short(on_new, figure.value) for on_new in on_new_labels),
            new_count=len(new_rows),
        )


def _points_by_source(learner: Learner, rows: np.ndarray) -> Iterator[Points]:
    """Yields for each source the labelled images of these rows, from which pairs are formed."""
    for eval_set in cross_validated_sets(learner.folds, rows, _RESAMPLES):
        if has_pairs(eval_set):
            yield Points.of(bounded_sample(eval_set))


def _falls_far_short(figure: Figure, expected: float) -> bool:
    """Whether the figure's whole interval lies below the expected figure, and it has under half of that one's lead."""
    if figure.value is None or figure.high is None:
        return False
    return figure.high < expected and figure.value - PAIRS_BY_CHANCE < (expected - PAIRS_BY_CHANCE) / 2
