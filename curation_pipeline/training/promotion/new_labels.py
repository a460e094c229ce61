"""What the labels that were added since the checkpoint in use have done to the model, where no rows can validate it.

Every answer from the app is trained on, so no row is new to both checkpoints. The comparison is made with stand-ins
instead: linear heads that are cross-validated on the *earlier* labels, those that the checkpoint in use learned from.
One set of heads learns from the earlier labels alone, and the other from the new ones too. Honest new labels seldom
make the earlier ones harder to predict, while random or reversed ones do.

A `Learner` holds today's labels, or *rows*, with their features and folds. A *figure* is a measured metric with its 95%
interval, and a *source* is one origin of labels, such as a file.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from curation_pipeline.evaluation.verdict.of_learner import out_of_fold_outputs, outputs_when_trained_on
from curation_pipeline.reward.figures.evaluation_set import cross_validated_sets
from curation_pipeline.reward.fitting.learner import Learner

_RESAMPLES = 400


class EffectOfNewLabels(NamedTuple):
    """How well one source's earlier labels are predicted, before and after the new ones are learned from.

    Attributes:
        before: The main metric without the new labels.
        after: The same with them.
        chance: What guessing reaches.
        worked_before: Whether the whole interval of `before` lies above chance.
        is_clear_loss: Whether the whole interval of the change lies below zero.
        new_count: How many labels are new, in all sources.
    """

    aspect: str
    source: str
    metric: str
    before: float
    after: float
    chance: float
    worked_before: bool
    is_clear_loss: bool
    new_count: int

    @property
    def is_ruinous(self) -> bool:
        """Whether a model that worked has clearly got worse, and has lost over half of its lead over chance."""
        has_lost_half = self.after - self.chance < (self.before - self.chance) / 2
        return self.worked_before and self.is_clear_loss and has_lost_half


def effects_of_new_labels(learner: Learner, is_earlier: np.ndarray) -> Iterator[EffectOfNewLabels]:
    """Yields the effect on each source with enough earlier labels. `is_earlier` [rows] marks those labels."""
    task = learner.task
    folds = learner.folds
    earlier_rows = task.train[is_earlier[task.train]]
    new_count = len(task.train) - len(earlier_rows)
    if not new_count or not all(len(folds.rows_outside(earlier_rows, fold)) for fold in folds.numbers):
        return
    before = outputs_when_trained_on(learner, earlier_rows, earlier_rows)
    after = out_of_fold_outputs(learner, earlier_rows)
    for eval_set in cross_validated_sets(folds, earlier_rows, _RESAMPLES):
        figure = eval_set.headline_figure([before])
        change = eval_set.lead([before], [after])
        if figure.value is None or figure.low is None or change.value is None or change.high is None:
            continue
        yield EffectOfNewLabels(
            aspect=task.aspect,
            source=task.sources[eval_set.source].name,
            metric=figure.metric,
            before=figure.value,
            after=figure.value + change.value,
            chance=eval_set.chance,
            worked_before=figure.low > eval_set.chance,
            is_clear_loss=change.high < 0,
            new_count=new_count,
        )
