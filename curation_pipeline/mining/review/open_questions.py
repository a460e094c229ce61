"""Questions that have answers, but not yet enough of them."""

import numpy as np

from curation_pipeline.mining.review.consensus import Consensus
from curation_pipeline.reward.arrays.indexing import first_occurrences, renumber
from curation_pipeline.reward.tasks.task import Task

_SETTLED_RATING = 0.25  # the consensus's deviation, as a share of the spread among all items
_SETTLED_LEAD = 2  # votes by which one class is ahead
_SETTLED_TIE = 0.1  # the deviation of a gap, as a share of the spread, below which two items are simply level


def open_questions(task: Task, consensus: Consensus | None) -> tuple[np.ndarray, np.ndarray]:
    """A row for each open question, the one that another answer would settle most first, and its count of answers."""
    rows = task.without_outliers(np.arange(len(task.source)))
    question = renumber(task.questions.of_row[rows])[1]
    first = first_occurrences(question)
    answers, doubt = np.bincount(question), np.zeros(len(first))
    if task.classes:
        cast, counts = np.unique(
            question * task.output_count + task.target[task.offsets[rows], 0].astype(int), return_counts=True
        )
        best, second = _top_two(cast // task.output_count, counts)
        rival = np.where(second < 0, 0, counts[second])
        doubt = (counts[best] - rival < _SETTLED_LEAD) * (1 + (rival > 0) + 1 / answers) / (1 + counts[best] - rival)
    elif consensus is not None:
        doubt = _of_scores(task, rows[first], consensus) / np.where(task.sizes[rows[first]] > 1, answers, 1)
    order = np.argsort(-doubt, kind="stable")[: np.count_nonzero(doubt)]
    return rows[first[order]], answers[order]


def _of_scores(task: Task, rows: np.ndarray, consensus: Consensus) -> np.ndarray:
    """A rating is open while its interval is wide; a comparison while the intervals cannot tell its best image."""
    item, spread = task.item[task.entries_of(rows)], consensus.score.std()
    best, second = (
        item[entry] for entry in _top_two(np.repeat(np.arange(len(rows)), task.sizes[rows]), consensus.score[item])
    )
    variance = consensus.deviation**2
    # Where the answers and the head differ, there is more to learn than the interval alone says.
    disputed = np.nan_to_num(consensus.mean - consensus.predicted)[best] ** 2 / (4 * consensus.answers[best])
    alone = (consensus.deviation[best] > _SETTLED_RATING * spread) * (variance[best] + disputed)
    gap, deviation = consensus.score[best] - consensus.score[second], np.sqrt(variance[best] + variance[second])
    between = (
        ((gap < 2 * deviation) & (deviation > _SETTLED_TIE * spread))
        * deviation**2
        * np.exp(-((gap / deviation) ** 2) / 2)
    )
    return np.where(task.sizes[rows] == 1, alone, between)


def _top_two(owner: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each owner, where its highest and its second highest value are. -1 where it has only one."""
    order, sizes = np.lexsort((-values, owner)), np.bincount(owner)
    starts = np.cumsum(sizes) - sizes
    return order[starts], np.where(sizes > 1, order[np.minimum(starts + 1, len(order) - 1)], -1)
