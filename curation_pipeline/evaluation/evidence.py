"""How strongly some labels show that they depend on the images at all: a Bayes factor.

It says how many times likelier the labels are if they are a linear function of the images' features plus noise, than if
they are noise alone. Unlike an interval, it may be looked at after every answer: by Ville's inequality, normally
distributed noise reaches a factor of 100 in at most one trial in 100, however long it goes on.

A *task* holds the judgements, or *rows*, that one head learns from, and an `EvaluationSet` those of one source. An
*entry* is one image of one row.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from curation_pipeline.core.compute.blas_threads import one_blas_thread
from curation_pipeline.evaluation.headlines import LOG_BAYES_FACTOR
from curation_pipeline.evaluation.pairs import Points, has_pairs
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix

# The variance that the features explain, over that of the noise. Each is taken to be equally likely.
_SIGNAL_TO_NOISE_RATIOS = 2.0 ** np.arange(-3, 3)
EVIDENCE_PROTOCOL = "a linear function of the features plus noise, against noise alone; as a decimal logarithm"
_MAX_ENTRIES = 1000  # of more, a sample is taken


def evidence_figure(eval_set: EvaluationSet, design: DesignMatrix) -> Figure | None:
    """Returns the decimal logarithm of the Bayes factor for the set's labels.

    It is None unless the set is one of cross-validation, and its labels are of whole images.
    """
    if eval_set.split != CV or not has_pairs(eval_set):
        return None
    task = eval_set.task
    shuffled = np.random.default_rng(0).permutation(len(eval_set.rows))
    is_within_limit = np.cumsum(task.sizes[eval_set.rows[shuffled]]) <= _MAX_ENTRIES
    is_within_limit[0] = True
    sample = eval_set.subset(np.sort(shuffled[is_within_limit]))
    points = Points.of(sample)

    labels = np.eye(task.output_count)[points.label.astype(int)] if task.classes else points.label[:, None]
    # A comparison says only which of its own images is better, and other labels are set against all the rest.
    group_sizes = task.sizes[sample.rows] if sample.kind.compares else np.array([len(labels)])
    features = design.rows(points.item)[:, 0].numpy()
    value = LinearModel.of(features, group_sizes).log_bayes_factor(labels)
    return Figure(LOG_BAYES_FACTOR, value, None, None, len(sample.rows))


class LinearModel(NamedTuple):
    """A Bayesian linear regression on some images' features, with an intercept for each group of them.

    Attributes:
        group_sizes: How many images each group has. The groups lie end to end.
        eigenvalues: Those of the centred features' Gram matrix, scaled to a sum of `degrees_of_freedom`.
        eigenvectors: [images, eigenvalues]
    """

    group_sizes: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, group_sizes: np.ndarray) -> Self:
        """Sets the regression up for `features` [images, columns]."""
        centred = _centred(features, group_sizes)
        with one_blas_thread():
            eigenvalues, eigenvectors = np.linalg.eigh(centred @ centred.T)
        eigenvalues = eigenvalues.clip(0)
        degrees_of_freedom = len(features) - len(group_sizes)
        return cls(group_sizes, eigenvalues * degrees_of_freedom / max(eigenvalues.sum(), 1e-12), eigenvectors)

    def log_bayes_factor(self, labels: np.ndarray) -> float:
        """Returns the decimal logarithm of the Bayes factor for `labels` [images, outputs]. It is 0 if they all tie."""
        centred = _centred(labels, self.group_sizes)
        covariance = centred.T @ centred
        total = np.trace(covariance)
        if total < 1e-12:
            return 0.0
        # Satterthwaite's count of independent outputs: 1 for a score, and fewer than the classes.
        output_count = total**2 / np.square(covariance).sum()
        degrees_of_freedom = len(labels) - len(self.group_sizes)

        signal = _SIGNAL_TO_NOISE_RATIOS[:, None] * self.eigenvalues
        share_along_eigenvectors = np.square(self.eigenvectors.T @ centred).sum(1) / total
        unexplained_share = 1 - (signal / (1 + signal)) @ share_along_eigenvectors
        # For each ratio, -2 times the logarithm of the likelihood ratio, with the noise's variance integrated out.
        deviance = output_count * (degrees_of_freedom * np.log(unexplained_share) + np.log1p(signal).sum(1))
        return float(logsumexp(-deviance / 2, b=1 / len(deviance)) / np.log(10))


def _centred(values: np.ndarray, group_sizes: np.ndarray) -> np.ndarray:
    """Returns float64 `values` [images, columns], less the mean of each image's group."""
    starts = np.cumsum(group_sizes) - group_sizes
    means = np.add.reduceat(values.astype(np.float64), starts) / group_sizes[:, None]
    return values - means.repeat(group_sizes, 0)
