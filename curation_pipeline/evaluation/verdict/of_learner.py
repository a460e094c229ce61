"""The verdict on a linear head that no run has stored, such as the one that the app fits after every answer.

It is measured with the same folds, metrics and intervals as a checkpoint that was trained on the same judgements, and
graded by the same code. A `Learner` holds those judgements, or *rows*, with their features and folds. A *figure* is a
metric's value with its 95% interval, and a *source* is one origin of rows, such as a file. *Outputs* are a head's
predictions [entries, 1, outputs], with an entry for each image of each row.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from curation_pipeline.core.store.schemas import EVALUATION_SCHEMA
from curation_pipeline.evaluation.evidence import evidence_figure
from curation_pipeline.evaluation.headlines import Row
from curation_pipeline.evaluation.held_out import LeakFreeSet, cross_validation_remark
from curation_pipeline.evaluation.pairs import Points
from curation_pipeline.evaluation.shortcut.finder import bounded_sample
from curation_pipeline.evaluation.verdict.from_table import verdicts_from_table
from curation_pipeline.evaluation.verdict.stored import Verdict
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet, cross_validated_sets
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, with_shared_bias


def verdict_of_learner(learner: Learner, resamples: int) -> Verdict | None:
    """Returns the verdict on the learner's head, by cross-validation. None if the rows are too few for any figure.

    It looks for no shortcut, which takes facts about the files that only a run reads.
    """
    table = cross_validated_table(learner, resamples)
    return verdicts_from_table(table).get(learner.task.aspect)


def cross_validated_table(learner: Learner, resamples: int) -> pa.Table:
    """Returns the rows of the table `evaluation` that a grade rests on. Each interval takes so many `resamples`."""
    rows: list[Row] = []
    if eval_sets := leak_free_sets(learner, resamples):
        outputs = out_of_fold_outputs(learner, np.arange(len(learner.task.source)))
        for eval_set in eval_sets:
            held_out = LeakFreeSet(eval_set, remarks=cross_validation_remark(learner.folds))
            chance = Figure(eval_set.headline_metric, eval_set.chance, None, None, len(eval_set.rows))
            rows += held_out.table_rows("checkpoint", "", _figures(eval_set, outputs, learner.design))
            rows += held_out.table_rows("chance", "", [chance])
    return pa.Table.from_pylist(rows, EVALUATION_SCHEMA)


def leak_free_sets(learner: Learner, resamples: int) -> list[EvaluationSet]:
    """Returns for each source the rows that cross-validation can test. There are none with fewer than two folds."""
    folds = learner.folds
    if len(folds.numbers) < 2:
        return []
    return list(cross_validated_sets(folds, np.flatnonzero(~folds.leaked_rows()), resamples))


def out_of_fold_outputs(learner: Learner, rows: np.ndarray, fits: Sequence[LinearFit] | None = None) -> np.ndarray:
    """Returns outputs for these rows, each image's from a linear head that never saw its fold.

    `fits` has a head for each fold. By default, each is trained on all the training rows outside its fold.
    """
    fits = list(learner.fold_fits if fits is None else fits)
    if learner.task.head == SCORE:
        fits = with_shared_bias(fits)
    return learner.predict_across_folds(fits, rows)


def outputs_when_trained_on(learner: Learner, training_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Like `out_of_fold_outputs`, from heads that learn only from those of the `training_rows` outside their fold."""
    folds = learner.folds
    fits = [learner.fit(folds.rows_outside(training_rows, fold)) for fold in folds.numbers]
    return out_of_fold_outputs(learner, rows, fits)


def _figures(eval_set: EvaluationSet, outputs: np.ndarray, design: DesignMatrix) -> Iterator[Figure]:
    """Yields the main figure, the share of pairs in order, the Bayes factor, and any lead over classes' base rates."""
    yield eval_set.headline_figure([outputs])
    yield Points.of(bounded_sample(eval_set)).overall_share_in_order(outputs)
    if evidence := evidence_figure(eval_set, design):
        yield evidence
    if gain := eval_set.gain_over_base_rates([outputs]):
        yield gain
