"""Helps to spread a subset evenly over questions and over label values.

A *task* holds the judgements that one head learns from, as *rows*. Rows answer the same *question* if they are from one
source of feedback and about the same images. The *budget* is how many rows the subset may take.
"""

import numpy as np

from curation_pipeline.feedback.rating_steps import discrete_steps
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline.reward.tasks.task import Task

_MIN_REPRESENTATIVE_ANSWERS = 2  # for each question


def representative_answers(task: Task, rows: np.ndarray, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Returns indices into `rows` of a systematic sample of each question's answers.

    If the budget has room for k answers to every question, each gets k - 1 here, and its last is left to the strategy.
    With k under 3 the result is empty. The answers are taken at even steps through a question's sorted labels, from a
    random start, so that they keep its mean, its spread and its rare values.
    """
    question = np.unique(task.questions.of_row[rows], return_inverse=True)[1]
    answer_counts = np.bincount(question)
    # How many questions have over 0, 1, 2... answers, and so how many rows it takes to give each up to 1, 2, 3...
    questions_with_more = len(answer_counts) - np.cumsum(np.bincount(answer_counts))[:-1]
    rows_needed = np.cumsum(questions_with_more)
    answers_per_question = int(np.searchsorted(rows_needed, budget, "right")) - 1
    if answers_per_question < _MIN_REPRESENTATIVE_ANSWERS:
        return np.zeros(0, int)

    # A comparison is sorted by the target of one and the same image, whichever side that was shown on.
    label = np.zeros(len(task.source))
    for batch in batches_of(task, rows):
        label[batch.rows] = task.target[batch.in_item_order().entries[:, 0]].mean(1)
    by_question_and_label = np.lexsort((rng.random(len(rows)), label[rows], question))
    question_starts = np.cumsum(answer_counts) - answer_counts

    pick_counts = np.minimum(answer_counts, answers_per_question)
    stride = answer_counts / pick_counts
    random_start = rng.random(len(answer_counts))
    # The rest are [picks].
    question_of_pick = np.repeat(np.arange(len(answer_counts)), pick_counts)
    pick_number = np.arange(pick_counts.sum()) - (np.cumsum(pick_counts) - pick_counts)[question_of_pick]
    rank = ((pick_number + random_start[question_of_pick]) * stride[question_of_pick]).astype(int)
    rank = np.minimum(rank, answer_counts[question_of_pick] - 1)
    return by_question_and_label[question_starts[question_of_pick] + rank]


def label_value_numbers(task: Task, rows: np.ndarray) -> np.ndarray:
    """Returns for each of the sorted rows a number that rows of one source with the same class or rating step share.

    It is -1 for other labels, such as comparisons and continuous ratings.
    """
    numbers = np.full(len(rows), -1)
    for source, source_rows in split_by_source(task, rows):
        targets = task.target[task.offsets[source_rows], 0]
        has_steps = task.sources[source].kind.has_scale and discrete_steps(targets) is not None
        if task.classes or has_steps:
            _, value_index = np.unique(targets, return_inverse=True)
            numbers[np.searchsorted(rows, source_rows)] = numbers.max() + 1 + value_index
    return numbers
