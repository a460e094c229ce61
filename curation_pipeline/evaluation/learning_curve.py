"""The learning curve, which shows whether more labels would help: one linear head, trained on more and more of them.

A *task* holds the judgements that one head learns from, as *rows*. The *split* to measure on is validation, test or
cross-validation (`CV`). Outputs are arrays [entries, slots, outputs]: a prediction for each image of each row.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from curation_pipeline.core.progress import counting
from curation_pipeline.evaluation.held_out import source_columns
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet
from curation_pipeline.reward.tasks.task import Task

_DIVISORS = (8, 4, 2, 1)  # the head is trained on an eighth of the data, a quarter, a half, and all of it
_MAX_DRAWS = 2  # a point is the mean over this many different parts of that size

# The training rows of one draw: an array for each fold under cross-validation, and otherwise just one.
_Draw = list[np.ndarray]


def learning_curve(arms: Arms, eval_sets: Sequence[EvaluationSet]) -> Iterator[dict[str, Any]]:
    """Yields the rows of the table `learning_curve`: a point for each evaluation set and each share of the data.

    A point has the `share` of the data, the `judgements` and `images` in that share, and the main metric's `value` with
    its interval (`low`, `high`). Its `gain` is its lead over the point before, which had half of the data, with a
    paired interval. Nothing is yielded if there are no training rows.

    Args:
        arms: Fits linear heads to parts of one task's training rows.
        eval_sets: The held-out judgements to measure on, one set for each source, all of one split.
    """
    if not arms.fitted_heads("all"):
        return
    task = arms.learner.task
    split = eval_sets[0].split
    previous_outputs: list[np.ndarray] = []
    for divisor in counting("Learning curve", _DIVISORS, "points"):
        draws = _draw_training_rows(arms, split, divisor)
        training_sets = [rows for draw in draws for rows in draw]
        if any(len(rows) < 2 for rows in training_sets):
            continue
        if divisor == 1:
            outputs = arms.held_out_outputs("all", split)
        else:
            outputs = [_fit_and_predict(arms, split, draw) for draw in draws]
        size = {
            "share": 1 / divisor,
            "judgements": round(np.mean([len(rows) for rows in training_sets])),
            "images": round(np.mean([_count_images(task, rows) for rows in training_sets])),
        }
        for eval_set in eval_sets:
            point = source_columns(task, eval_set.source) | {"split": split} | size
            point |= eval_set.headline_figure(outputs)._asdict()
            if previous_outputs:
                gain = eval_set.lead(previous_outputs, outputs)
                point |= {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
            yield point
        previous_outputs = outputs


def _draw_training_rows(arms: Arms, split: str, divisor: int) -> list[_Draw]:
    """Returns a few draws that do not overlap, each with about 1 / `divisor` of the training rows."""
    folds = arms.learner.folds
    if split == CV:
        full_sets = [folds.rows_outside(arms.sampled_rows, fold) for fold in folds.numbers]
    else:
        full_sets = [arms.sampled_rows]
    return [[_one_part(arms, rows, divisor, part) for rows in full_sets] for part in range(min(divisor, _MAX_DRAWS))]


def _one_part(arms: Arms, rows: np.ndarray, part_count: int, part: int) -> np.ndarray:
    """Returns the rows that lie wholly in part number `part`, of `part_count` random parts of about equal size.

    What is dealt out is the *units* that cross-validation never divides: groups of judgements, or pictures with their
    copies. A comparison whose images fall into different parts is in none.
    """
    if not len(rows):
        return rows
    learner = arms.learner
    unit_of_image = learner.folds.unit[learner.task.entries_of(rows)]  # [the rows' images, end to end]
    shuffled_units = np.random.default_rng(learner.seed).permutation(distinct(unit_of_image))
    is_image_inside = np.isin(unit_of_image, shuffled_units[part::part_count])
    images_per_row = learner.task.sizes[rows]
    row_starts = np.cumsum(images_per_row) - images_per_row
    return rows[np.logical_and.reduceat(is_image_inside, row_starts)]


def _fit_and_predict(arms: Arms, split: str, draw: _Draw) -> np.ndarray:
    """Returns the outputs for the held-out rows of a head, or of one head for each fold, trained on a draw."""
    if split == CV:
        return arms.cross_validated_outputs("all", draw)
    (rows,) = draw
    return arms.fit("all", rows).predict(arms.learner.design, arms.scored_rows)


def _count_images(task: Task, rows: np.ndarray) -> int:
    return len(distinct(task.image[task.entries_of(rows)]))
