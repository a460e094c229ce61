"""Improves a linear head's held-out class logits by blending in kernel ridge regression.

A Gaussian kernel follows a class's curved shape, and the squared loss is not pulled about by wrong labels as the
logistic loss is. With K the kernel matrix plus the ridge, and Y the one-hot labels, each row's leave-one-out prediction
has a closed form, so that no label is evidence for itself:

    Y[i] - (inverse(K) @ Y)[i] / inverse(K)[i, i]
"""

import numpy as np
import torch

from curation_pipeline.feedback.kinds.base import log_softmax
from curation_pipeline.reward.fitting.learner import Learner

_KERNEL_GAMMA = 0.25  # the kernel is exp(-gamma * squared distance)
_RIDGE = 0.3  # for a label that is fully trusted
_MIN_TRUST = 0.02
_KERNEL_WEIGHT = 0.75  # in the blend
_LOGIT_FACTORS = np.geomspace(0.1, 30, 40)


def blend_with_kernel_ridge(learner: Learner, outputs: np.ndarray, suspicion: np.ndarray) -> np.ndarray:
    """Returns the outputs with the training rows' logits blended. The memory grows with the square of those rows.

    Args:
        learner: The class labels that one head learns from, with their features.
        outputs: [rows, 1, classes] the head's held-out logits for each judgement (row) of the learner's task.
        suspicion: [rows] the probability that each label is wrong. A suspect gets a larger ridge, and so less say.
    """
    task = learner.task
    entries = task.offsets[task.train]
    features = learner.design.rows(task.item[entries])[:, 0]
    given_class = task.target[entries, 0].astype(int)
    one_hot = torch.eye(task.output_count)[given_class]

    kernel = torch.cdist(features, features).square_().mul_(-_KERNEL_GAMMA).exp_()
    trust = (1 - suspicion[task.train]).clip(_MIN_TRUST)
    kernel.diagonal().add_(torch.from_numpy(_RIDGE / trust).float())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    leave_one_out = (one_hot - inverse @ one_hot / inverse.diagonal()[:, None]).numpy()

    kernel_logits = _temperature_scaled(leave_one_out, given_class)
    head_logits = _temperature_scaled(outputs[entries, 0], given_class)
    outputs = outputs.copy()
    outputs[entries, 0] = _KERNEL_WEIGHT * kernel_logits + (1 - _KERNEL_WEIGHT) * head_logits
    return outputs


def _temperature_scaled(logits: np.ndarray, given_class: np.ndarray) -> np.ndarray:
    """Returns the logits [n, classes] times the factor under which the given classes [n] are likeliest."""
    rows = np.arange(len(given_class))

    def log_likelihood(factor: float) -> float:
        return log_softmax(logits * factor)[rows, given_class].sum()

    return logits * max(_LOGIT_FACTORS, key=log_likelihood)
