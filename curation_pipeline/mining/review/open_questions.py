"""Finds the *open* questions: those that have answers, but not yet enough to settle them.

A *task* holds the judgements that one head learns from, as *rows*. Rows answer the same *question* if they are from one
source of feedback and about the same images. Each question gets a *priority*, which is a rough measure of how much one
more answer would settle, and zero if it is settled already.
"""

import numpy as np

from curation_pipeline.mining.review.consensus import Consensus
from curation_pipeline.reward.arrays.indexing import first_occurrences, renumber
from curation_pipeline.reward.tasks.task import Task

# The first two are shares of the standard deviation of all images' consensus scores.
_SETTLED_RATING_DEVIATION = 0.25  # of an image's consensus
_SETTLED_TIE_DEVIATION = 0.1  # of the gap between two images; when it is known this exactly, they are simply level
_SETTLED_GAP_IN_DEVIATIONS = 2
_SETTLED_CLASS_LEAD = 2  # the votes by which one class is ahead


def open_questions(task: Task, consensus: Consensus | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns one row of the task for each open question, by falling priority, and each one's number of answers.

    `consensus` has each image's score, and its standard deviation, from all the task's ratings and comparisons. Without
    it, only classes can be open.
    """
    rows = task.without_outliers(np.arange(len(task.source)))
    _, question = renumber(task.questions.of_row[rows])
    first_rows = rows[first_occurrences(question)]
    answer_counts = np.bincount(question)
    if task.classes:
        priority = _class_priorities(task, rows, question)
    elif consensus is not None:
        priority = _score_priorities(task, first_rows, answer_counts, consensus)
    else:
        priority = np.zeros(len(first_rows))
    open_in_order = np.argsort(-priority, kind="stable")[: np.count_nonzero(priority)]
    return first_rows[open_in_order], answer_counts[open_in_order]


def _class_priorities(task: Task, rows: np.ndarray, question: np.ndarray) -> np.ndarray:
    """Returns the priority [questions] of class labels, given the `question` of each of the rows.

    A question is open while no class leads by two votes. Ties come first, then disputes, then single answers.
    """
    given_class = task.target[task.offsets[rows], 0].astype(int)
    question_and_class, vote_counts = np.unique(question * task.output_count + given_class, return_counts=True)
    best, runner_up = _top_two(question_and_class // task.output_count, vote_counts)
    rival_votes = np.where(runner_up < 0, 0, vote_counts[runner_up])
    lead = vote_counts[best] - rival_votes
    priority = (np.where(rival_votes > 0, 2, 1) + 1 / np.bincount(question)) / (1 + lead)
    return np.where(lead < _SETTLED_CLASS_LEAD, priority, 0)


def _score_priorities(task: Task, rows: np.ndarray, answer_counts: np.ndarray, consensus: Consensus) -> np.ndarray:
    """Returns the priority [questions] of ratings and comparisons, given one row of each question.

    A rating is open while its consensus is uncertain. A comparison is open while the consensus can neither tell its
    best image from the next, nor show them to be level.
    """
    items = task.item[task.entries_of(rows)]
    question_of_entry = np.repeat(np.arange(len(rows)), task.sizes[rows])
    best_entry, runner_up_entry = _top_two(question_of_entry, consensus.score[items])
    best = items[best_entry]
    runner_up = items[runner_up_entry]  # which means nothing for a rating
    spread = consensus.score.std()
    variance = consensus.deviation**2

    # Where the answers and the head differ, there is more to learn than the variance alone says.
    answers_less_head = np.nan_to_num(consensus.scaled_mean - consensus.predicted)[best]
    disagreement = answers_less_head**2 / (4 * consensus.answer_count[best])
    is_rating_open = consensus.deviation[best] > _SETTLED_RATING_DEVIATION * spread
    rating_priority = np.where(is_rating_open, variance[best] + disagreement, 0)

    gap = consensus.score[best] - consensus.score[runner_up]
    gap_deviation = np.sqrt(variance[best] + variance[runner_up])
    is_gap_unclear = gap < _SETTLED_GAP_IN_DEVIATIONS * gap_deviation
    is_comparison_open = is_gap_unclear & (gap_deviation > _SETTLED_TIE_DEVIATION * spread)
    closeness = np.exp(-((gap / gap_deviation) ** 2) / 2)
    comparison_priority = np.where(is_comparison_open, gap_deviation**2 * closeness / answer_counts, 0)
    return np.where(task.sizes[rows] == 1, rating_priority, comparison_priority)


def _top_two(group: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each group the index into `values` of its highest, and of its second highest or -1.

    Both inputs are [n]. The groups are numbered from 0, and none is empty.
    """
    order = np.lexsort((-values, group))
    sizes = np.bincount(group)
    starts = np.cumsum(sizes) - sizes
    second = order[np.minimum(starts + 1, len(order) - 1)]
    return order[starts], np.where(sizes > 1, second, -1)
