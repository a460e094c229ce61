"""Scoring candidate regularisations by their loss on held-out rows, and walking towards better ones.

A *task* holds the judgements, or *rows*, that a linear model, its *head*, learns from. A *question* is what the rows
about the same images answer. The *design matrix* has the images' features, in blocks such as one for each encoder. A
*candidate* is a `Regularisation`: the ridge penalty `l2`, with a weight for each block. A gain is *clear* if it is over
one standard error.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.reward.arrays.indexing import distinct, renumber
from curation_pipeline.reward.figures.metrics import main_metric
from curation_pipeline.reward.fitting.cross_validation import predict_across_folds
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem, sample_within_budget
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline.reward.tasks.losses import row_losses
from curation_pipeline.reward.tasks.task import Task

_MAX_TUNING_VALUES = (1 << 26) // 6  # in the features of the rows on which regularisation is chosen
_ENOUGH_VALIDATION_QUESTIONS = 1000  # with fewer, inner folds are held out too
_INNER_FOLDS = 3
_MAX_STEPS_IN_TRIAL = 40
_FIT_TOLERANCE = 5e-4  # the share of the held-out loss by which fits may be off
_L2_FACTOR = 2.0  # between one candidate penalty and the next
_MAX_L2_STEPS = 15
_MIN_L2 = 1e-4
_MAX_L2 = 1e4
_BLOCK_WEIGHT_WALKS = ((1 / 3, 1 / 9, 0.0), (3.0, 9.0, 27.0))  # from 1: downwards, and if that gains nothing, upwards
_LOG_CONFIDENCE_BOUNDS = (-3, 3)
_LOG_CONFIDENCE_PENALTY = 2.0  # keeps a few held-out rows, all in order, from asking for certainty


class Trial(NamedTuple):
    """How one candidate did on the held-out rows.

    Attributes:
        losses: [questions] the weighted loss of each held-out question.
        metric: The task's main metric, of which higher is better.
        confidence: The factor on the log-odds at which the losses were taken.
    """

    losses: np.ndarray
    metric: float
    confidence: float


class _TuningSplit(NamedTuple):
    """The task's rows to fit a head to, and those to score it on."""

    training_rows: np.ndarray
    held_out_rows: np.ndarray


def tuning_sample(design: DesignMatrix, task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns those of the rows on which regularisation is chosen: all, unless they are many."""
    return sample_within_budget(design, task, rows, _MAX_TUNING_VALUES)


class RegularisationSearch:
    """Fits linear heads under candidate settings, and compares them on rows that they were not fitted to.

    Each fit starts from the one before it, so the order of the candidates has a slight effect.
    """

    def __init__(
        self, design: DesignMatrix, folds: Folds, rows: np.ndarray, weights: np.ndarray, *, fit_confidence: bool = False
    ) -> None:
        """Prepares the fits and the held-out rows.

        Args:
            rows: The rows to fit to. If they are many, a sample is taken.
            weights: A weight for every row of the task.
            fit_confidence: Whether to judge log-odds at their best scale (temperature scaling). Otherwise a head that
                is trained on cleaned rows, being sure of itself, would be penalised into uselessness only to hedge
                against the wrong labels that are held out.
        """
        task = folds.task
        self._task = task
        self._design = design
        self._folds = folds
        self._splits = _tuning_splits(design, folds, rows)
        self._problems = [LinearProblem(design, task, split.training_rows, weights) for split in self._splits]
        self._latest_fits: Sequence[LinearFit | None] = [None] * len(self._splits)
        self._trials: dict[Regularisation, Trial] = {}

        held_out = distinct(np.concatenate([rows[:0], *(split.held_out_rows for split in self._splits)]))
        self._held_out = held_out
        self._held_out_weights = task.weight[held_out] * task.questions.discounts(held_out)
        self._held_out_questions = renumber(task.questions.of_row[held_out])[1]
        is_rescaled = np.array([fit_confidence and source.kind.has_logits for source in task.sources])
        self._rescaled_entries = task.entries_of(held_out[is_rescaled[task.source[held_out]]])

    @property
    def held_out_question_count(self) -> int:
        """How many different questions the candidates are scored on."""
        return self._task.questions.count(self._held_out)

    def best_l2(self, start: Regularisation) -> Regularisation:
        """Returns `start` with its penalty doubled while that clearly helps, or else halved while that does."""
        for factor in (_L2_FACTOR, 1 / _L2_FACTOR):
            penalties = [_rounded(start.l2 * factor**step) for step in range(1, _MAX_L2_STEPS + 1)]
            best = self.best_along(start, "l2", [l2 for l2 in penalties if _MIN_L2 <= l2 <= _MAX_L2])
            if best != start:
                return best
        return start

    def steady_l2(self, start: Regularisation) -> Regularisation:
        """Returns `start` with a better penalty, which never jumps when the data changes a little.

        It walks by doubling the penalty, and again by halving it. A step whose gain is under two standard errors counts
        only in proportion, and scales down all later steps of its walk. The penalty moves by the sum of the steps.
        """
        doublings = 0.0
        for direction in (1, -1):
            current = start
            step_share = 1.0
            while step_share and _MIN_L2 <= current.l2 * _L2_FACTOR**direction <= _MAX_L2:
                further = replace(current, l2=_rounded(current.l2 * _L2_FACTOR**direction))
                # A gain of two standard errors counts in full.
                step_share *= float(np.clip(self._gain(current, further) / 2, 0, 1))
                doublings += direction * step_share
                current = further
        return replace(start, l2=_rounded(start.l2 * _L2_FACTOR**doublings))

    def best_block_weights(self, start: Regularisation) -> Regularisation:
        """Returns `start` with `beside` chosen: a weight for each of the image's blocks after the first, which has 1.

        Those blocks hold a further encoder's features, or those of crops at full resolution. Each weight in turn is
        lowered from 1 while that clearly helps, or else raised.
        """
        further_blocks = len(self._design.features.layout.image_blocks) - 1
        best = replace(start, beside=(1.0,) * further_blocks)
        for block in range(further_blocks):
            before = best
            for walk in _BLOCK_WEIGHT_WALKS:
                candidates = [(*before.beside[:block], weight, *before.beside[block + 1 :]) for weight in walk]
                best = self.best_along(before, "beside", candidates)
                if best != before:
                    break
        return best

    def best_along(self, start: Regularisation, field: str, values: Sequence[object]) -> Regularisation:
        """Tries the values in turn for one field of `start`, until one brings no clear gain, and returns the best."""
        best = start
        for value in values:
            candidate = replace(best, **{field: value})  # type: ignore[arg-type]
            if self._gain(best, candidate) <= 1:
                break
            best = candidate
        return best

    def trial(self, candidate: Regularisation) -> Trial:
        """Returns how heads under this candidate do on the held-out rows. Each candidate is fitted only once."""
        if candidate not in self._trials:
            self._trials[candidate] = self._score(self._held_out_outputs(candidate), by_rank=candidate.by_rank)
        return self._trials[candidate]

    def _gain(self, current: Regularisation, candidate: Regularisation) -> float:
        """Returns by how much the candidate lowers the held-out loss of `current`, in standard errors.

        The unit is never less than the error by which the fits themselves may be off.
        """
        before = self.trial(current).losses
        after = self.trial(candidate).losses
        if not (len(before) and before.sum() > 0):
            return 0.0
        gains = before - after
        standard_error = gains.std() * len(gains) ** 0.5
        return float(np.nan_to_num(gains.sum() / max(standard_error, _FIT_TOLERANCE * before.sum())))

    def _held_out_outputs(self, candidate: Regularisation) -> np.ndarray:
        """Fits a head for each split, and returns its predictions for the held-out rows.

        They are [images of all the task's rows, 1 or a mask's patches, outputs], with zeros for other rows.
        """
        fits = [
            problem.fit(candidate, start, steps=_MAX_STEPS_IN_TRIAL)
            for problem, start in zip(self._problems, self._latest_fits, strict=True)
        ]
        self._latest_fits = fits
        if self._folds.one_pool:
            return predict_across_folds(self._design, self._folds, fits, self._held_out)
        outputs = self._task.empty_outputs()
        for fit, split in zip(fits, self._splits, strict=True):
            fit.predict(self._design, split.held_out_rows, into=outputs)
        return outputs

    def _score(self, outputs: np.ndarray, *, by_rank: bool) -> Trial:
        """Scores held-out outputs, after scaling their log-odds in place if the confidence is fitted."""
        logits = outputs[self._rescaled_entries]

        def question_losses(log_confidence: float) -> np.ndarray:
            outputs[self._rescaled_entries] = logits * np.exp(log_confidence)
            losses = row_losses(self._task, self._held_out, outputs, by_rank=by_rank)
            return np.bincount(self._held_out_questions, losses * self._held_out_weights)

        def penalised_loss(log_confidence: float) -> float:
            return question_losses(log_confidence).sum() + _LOG_CONFIDENCE_PENALTY * log_confidence * log_confidence

        best = 0.0
        if len(logits):
            best = minimize_scalar(penalised_loss, bounds=_LOG_CONFIDENCE_BOUNDS, options={"xatol": 0.02}).x
        losses = question_losses(best)
        return Trial(losses, main_metric(self._task, self._held_out, outputs), round(float(np.exp(best)), 2))


def _tuning_splits(design: DesignMatrix, folds: Folds, rows: np.ndarray) -> list[_TuningSplit]:
    """Returns the rows to fit to and the rows to score on, for validation and for any inner folds.

    Few validation questions choose badly, so inner folds then join them. In *one pool*, where any image may meet any
    other, validation holds only new votes on seen images, so all the folds decide, and they alone.
    """
    task = folds.task
    rows = tuning_sample(design, task, rows)
    training = task.without_outliers(task.train)

    def split_at(fold: int, scored_rows: np.ndarray) -> _TuningSplit:
        return _TuningSplit(folds.rows_outside(rows, fold), scored_rows[folds.touches(scored_rows, fold)])

    if folds.one_pool:
        scored_rows = tuning_sample(design, task, training)
        return [split_at(fold, scored_rows) for fold in folds.numbers]

    validation = task.without_outliers(task.rows_of(VAL))
    splits = [_TuningSplit(rows, validation)]
    if task.questions.count(validation) < _ENOUGH_VALIDATION_QUESTIONS:
        splits += [split_at(fold, training) for fold in folds.numbers[:_INNER_FOLDS]]
    return [
        _TuningSplit(training_rows, tuning_sample(design, task, held_out_rows))
        for training_rows, held_out_rows in splits
        if len(training_rows) and len(held_out_rows)
    ]


def _rounded(l2: float) -> float:
    """Rounds to six significant digits, so that a penalty is the same by whichever steps it is reached."""
    return float(f"{l2:.6g}")
