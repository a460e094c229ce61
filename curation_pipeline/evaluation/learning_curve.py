"""Whether more labels would help: the same head, trained on less and less of the data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.arrays.indexing import distinct
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet

_PARTS = (8, 4, 2)
_DRAWS = 2


def learning_curve(arms: Arms, eval_sets: Sequence[EvaluationSet]) -> Iterator[dict[str, Any]]:
    """A point for each exam and share of the groups. `gain` is its paired lead over the point with half as many.

    The exams are all of one split.
    """
    learner, split = arms.learner, eval_sets[0].split
    task, folds = learner.task, learner.folds
    starts = (
        [folds.rows_outside(arms.sampled_rows, fold) for fold in folds.numbers] if split == CV else [arms.sampled_rows]
    )
    before: list[np.ndarray] = []
    for parts in (*_PARTS, 1) if arms.fitted_heads("all") else ():
        draws = [[_part(arms, rows, parts, draw) for rows in starts] for draw in range(min(parts, _DRAWS))]
        if not all(len(rows) > 1 for draw in draws for rows in draw):
            continue
        if parts == 1:
            runs = arms.held_out_outputs("all", split)
        elif split == CV:
            runs = [arms.cross_validated_outputs("all", draw) for draw in draws]
        else:
            runs = [arms.fit("all", draw[0]).predict(learner.design, arms.scored_rows) for draw in draws]
        sizes = np.mean([(len(rows), len(distinct(task.image[task.entries_of(rows)]))) for d in draws for rows in d], 0)
        for eval_set in eval_sets:
            origin, figure = task.sources[eval_set.source], eval_set.headline_figure(runs)
            point: dict[str, Any] = {
                "aspect": task.aspect,
                "source": origin.name,
                "kind": origin.kind.name,
                "split": split,
            }
            point |= figure._asdict() | {"share": 1 / parts, "judgements": round(sizes[0]), "images": round(sizes[1])}
            if before:
                point |= dict(zip(("gain", "gain_low", "gain_high"), eval_set.lead(before, runs)[1:4], strict=True))
            yield point
        before = runs


def _part(arms: Arms, rows: np.ndarray, parts: int, draw: int) -> np.ndarray:
    """The rows that lie wholly within one of so many equal parts of the units."""
    folds, entries = arms.learner.folds, arms.learner.task.entries_of(rows)
    units = np.random.default_rng(arms.learner.seed).permutation(distinct(folds.unit[entries]))
    inside, sizes = np.isin(folds.unit[entries], units[draw::parts]), folds.task.sizes[rows]
    return rows[np.logical_and.reduceat(inside, np.cumsum(sizes) - sizes)] if len(rows) else rows
