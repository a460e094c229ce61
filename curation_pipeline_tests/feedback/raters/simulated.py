"""Builds one source's answers from arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from curation_pipeline.feedback.kinds import KINDS, likelihoods, rating_noise
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood, fit_latent_scores
from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters


def singles(kind, item, target, rater):
    """Ratings or classes, of one item each."""
    return SourceAnswers(KINDS[kind], np.arange(len(item) + 1), item, target, rater)


def votes(pairs, won, rater):
    """Votes on pairs [n, 2] of items. `won` is 1 where the first item won."""
    return SourceAnswers(
        KINDS["pair"], 2 * np.arange(len(won) + 1), pairs.ravel(), np.column_stack([won, 1 - won]).ravel(), rater
    )


