"""Choosing the ridge penalty under which some labels are likeliest: their marginal likelihood, or *evidence*.

It needs no held-out rows, of which a few answers have too few to choose by. The likelihood is that of a Bayesian
linear regression, so each judgement first becomes a linear *equation* in the columns of the design matrix.

A *task* holds the judgements, or *rows*, that one head learns from. An *entry* is one image of one row, and an *item*
is a distinct image under a prompt or none.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

from curation_pipeline.core.compute.blas_threads import one_blas_thread
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.regularisation import SWITCHED_OFF, Regularisation
from curation_pipeline.reward.tasks.task import Task

_LOG_PENALTIES = np.log(2) * np.arange(-6, 6.01, 0.25)
_LOG_PENALTY_PRIOR_VARIANCE = 0.5  # around 0. It matters while the answers are few
_MAX_ROWS = 4000  # of more, a sample is taken
_MIN_NOISE_VARIANCE = 0.1


def likeliest_l2(design: DesignMatrix, task: Task, rows: np.ndarray, blocks: Regularisation) -> float:
    """Returns the ridge penalty `l2` for a head on these rows, whose `blocks` of features have the weights given."""
    if len(rows) > _MAX_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False))
    inputs, targets = _equations(design, task, task.without_outliers(rows))
    residuals = targets - (inputs @ design.prior_weights)[:, None]
    penalties = blocks.penalties(design).numpy()
    inputs = (inputs * np.sqrt(blocks.l2 / penalties))[:, penalties < SWITCHED_OFF]
    penalty, noise_variance = likeliest_penalty(inputs, residuals)

    if task.head == CLASSES:  # the softmax's loss is the flatter, the better the classes can be told apart
        return penalty * max(noise_variance, _MIN_NOISE_VARIANCE) / 2
    return 2 * penalty  # the squared error has a curvature of two, and comparisons do best with the same factor


def likeliest_penalty(inputs: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Returns the penalty for a ridge regression of `targets` [n, outputs] on `inputs` [n, columns], and their noise.

    The logarithm of the penalty is its posterior mean, which unlike the mode never jumps as the data changes a little.
    The noise is the variance that the regression leaves unexplained, summed over the outputs.
    """
    if not targets.any():
        return 1.0, 1.0
    # Along the eigenvectors of the smaller Gram matrix the regression falls apart into single numbers.
    with one_blas_thread():
        if len(inputs) <= inputs.shape[1]:
            eigenvalues, eigenvectors = np.linalg.eigh(inputs @ inputs.T)
            squared_projections = eigenvalues * np.square(eigenvectors.T @ targets).sum(1)
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(inputs.T @ inputs)
            squared_projections = np.square(eigenvectors.T @ (inputs.T @ targets)).sum(1)
    eigenvalues = eigenvalues.clip(0)
    penalties = np.exp(_LOG_PENALTIES)[:, None]
    explained = (squared_projections / (eigenvalues + penalties)).sum(1)
    noise_variances = (np.square(targets).sum() - explained).clip(1e-9) / len(targets)

    # The three terms are -2 times a log-probability, for each penalty.
    misfit = targets.size * np.log(noise_variances)
    complexity = targets.shape[1] * np.log1p(eigenvalues / penalties).sum(1)
    prior = _LOG_PENALTIES**2 / _LOG_PENALTY_PRIOR_VARIANCE
    posterior = softmax(-(misfit + complexity + prior) / 2)
    return float(np.exp(posterior @ _LOG_PENALTIES)), float(posterior @ noise_variances)


def _equations(design: DesignMatrix, task: Task, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns inputs [n, columns] and targets [n, outputs]: an equation for each comparison, rating and class.

    The ratings of each scale are centred and standardised, and so are classes, as one-hot targets. Judgements of any
    other form give none.
    """

    def columns_of(entries: np.ndarray) -> np.ndarray:
        return design.rows(task.item[entries])[:, 0].numpy().astype(float)

    differences, votes = comparison_equations(task, rows, columns_of)
    all_inputs = [differences]
    all_targets = [votes[:, None].repeat(task.output_count, 1)]

    is_classes = task.head == CLASSES
    labels_one_image = np.array([is_classes or source.kind.has_scale for source in task.sources])
    rows = rows[labels_one_image[task.source[rows]] & (task.sizes[rows] == 1)]
    scale_of_row = np.zeros(len(rows), int) if is_classes else task.scales.numbers[task.source[rows]]
    for scale in np.unique(scale_of_row):
        entries = task.offsets[rows[scale_of_row == scale]]
        targets = task.target[entries]
        if not np.ptp(targets):  # one value throughout, such as a first few likes, says nothing yet
            continue
        if is_classes:
            targets = np.eye(task.output_count)[targets[:, 0].astype(int)]
        inputs = columns_of(entries)
        all_inputs.append(inputs - inputs.mean(0))
        all_targets.append((targets - targets.mean(0)) / np.sqrt(targets.var(0).sum()))
    return np.concatenate(all_inputs), np.concatenate(all_targets)


def comparison_equations(
    task: Task, rows: np.ndarray, values_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns inputs [n, width] and votes [n] for those of the rows that compare images: K - 1 for K images.

    Where the images' log-odds are linear in their values, the votes are about the same function of the inputs, with
    independent noise of variance 1. For a pair, the input is half the difference, and the vote is 1, 0 or -1. For more
    images, both are Helmert's contrasts, and only the best image counts.

    Args:
        values_of: Gives the values [m, width] of some entries [m].
    """
    compares = np.array([source.kind.compares for source in task.sources])
    rows = rows[compares[task.source[rows]]]
    inputs = [values_of(rows[:0])]
    votes = [np.zeros(0)]
    for size in np.unique(task.sizes[rows]):
        entries = task.entries_of(rows[task.sizes[rows] == size])
        preferences = task.target[entries, 0].reshape(-1, size)
        is_best = preferences == preferences.max(1, keepdims=True)
        contrasts = helmert(size)  # [size - 1, size], with orthonormal rows that sum to zero
        values = values_of(entries).reshape(len(preferences), size, -1)
        inputs.append(np.concatenate(contrasts @ values) / size**0.5)
        votes.append((is_best / is_best.sum(1, keepdims=True) @ contrasts.T).ravel() * size**0.5)
    return np.concatenate(inputs), np.concatenate(votes)
