"""Labels as a mixture of honest ones and mistakes, and Bayesian model averaging over several such mixtures.

With a share e of mistakes, a label has the probability

    (1 - e) * P(label | honest) + e * P(label | mistake)

The labels of one source (a feedback file) are fitted under several *hypotheses*: one with next to no mistakes, and
others with as many as fit best. None is ever chosen outright. Each counts by its posterior probability, so that a small
change in the labels makes a small change in the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax, logit, logsumexp

from curation_pipeline.feedback.kinds.base import Evidence

MIN_MISTAKE_SHARE = 0.002  # also the share under the hypothesis of next to no mistakes
MAX_MISTAKE_SHARE = 0.5
CLEAR_LOG_LIKELIHOOD_GAIN = 3.0  # by which a model must lead a simpler one to be as likely
PRIOR_LOG_ODDS_OF_MISTAKES = -3.0  # that a source has more than the minimum share, before its labels are seen
# A Beta prior on the share of mistakes, where there are any: as if this many labels had shown this share.
PRIOR_LABEL_COUNT = 20.0
PRIOR_MISTAKE_SHARE = 0.05


class Hypothesis(NamedTuple):
    """One fitted mixture for n labels."""

    evidence: Evidence  # each label's log-probability if it is honest (`if_right`), and if a mistake (`if_wrong`)
    mistake_share: float
    log_weight: float  # the log of its posterior probability, up to a constant: log-likelihood plus log-prior


def share_log_prior(mistake_share: float) -> float:
    """Returns the log-density of the Beta prior at a share of mistakes, shifted to be zero at its mode."""
    for_mistakes = PRIOR_MISTAKE_SHARE * np.log(mistake_share / PRIOR_MISTAKE_SHARE)
    for_honest = (1 - PRIOR_MISTAKE_SHARE) * np.log((1 - mistake_share) / (1 - PRIOR_MISTAKE_SHARE))
    return float(PRIOR_LABEL_COUNT * (for_mistakes + for_honest))


def mistake_log_odds(evidence: Evidence, mistake_share: float | np.ndarray) -> np.ndarray:
    """Returns [n] the posterior log-odds that each label is a mistake, given a prior share for all or for each [n]."""
    return evidence.if_wrong - evidence.if_right + logit(mistake_share)


def average_hypotheses(hypotheses: Sequence[Hypothesis]) -> tuple[Evidence, float]:
    """Merges hypotheses about the same n labels into one, weighing each by its posterior probability.

    Returns evidence and a share of mistakes under which each label's probability of being a mistake is its weighted
    mean over the hypotheses. The evidence's `unsure`, which marks the model's close calls, is that of the likeliest
    hypothesis.
    """
    log_weights = log_softmax([hypothesis.log_weight for hypothesis in hypotheses])
    mistake_share = float(np.exp(log_weights) @ [hypothesis.mistake_share for hypothesis in hypotheses])
    log_odds = np.stack([mistake_log_odds(hypothesis.evidence, hypothesis.mistake_share) for hypothesis in hypotheses])
    log_p_mistake = logsumexp(log_weights[:, None] + log_expit(log_odds), axis=0)
    log_p_honest = logsumexp(log_weights[:, None] + log_expit(-log_odds), axis=0)
    evidence = Evidence(
        if_right=log_p_honest - np.log1p(-mistake_share),
        if_wrong=log_p_mistake - np.log(mistake_share),
        unsure=hypotheses[log_weights.argmax()].evidence.unsure,
    )
    return evidence, mistake_share
