"""Labels as a mixture of honest ones and mistakes, and how several such accounts of them are weighed.

One account has next to no mistakes, and others have as many as fit best. None is ever chosen outright: each counts by
its probability, so that a small change in the labels makes a small change in the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax, logit, logsumexp

from curation_pipeline.feedback.kinds.base import Evidence

LEAST_SHARE, MOST_SHARE = 0.002, 0.5
CLEAR_GAIN = 3.0  # in log-likelihood, by which an account must lead a simpler one to be as likely
MISTAKES_LOG_ODDS = -3.0  # that a source has more mistakes than the least share, before its labels are seen
# Where there are mistakes, their share is taken to be as if this many labels had shown this share.
PRIOR_ROWS, PRIOR_SHARE = 20.0, 0.05


class Account(NamedTuple):
    """One explanation of n labels."""

    evidence: Evidence
    share: float  # of mistakes
    log_weight: float  # its log-likelihood plus the log of its prior


def share_log_prior(share: float) -> float:
    """Returns the log-density of a share of mistakes, which is zero at the likeliest share."""
    for_mistakes = PRIOR_SHARE * np.log(share / PRIOR_SHARE)
    for_honest = (1 - PRIOR_SHARE) * np.log((1 - share) / (1 - PRIOR_SHARE))
    return float(PRIOR_ROWS * (for_mistakes + for_honest))


def mistake_log_odds(evidence: Evidence, share: float | np.ndarray) -> np.ndarray:
    """[n]: the log-odds that each label is a mistake, where this share of all are."""
    return evidence.if_wrong - evidence.if_right + logit(share)


def average_accounts(accounts: Sequence[Account]) -> tuple[Evidence, float]:
    """Returns evidence and a share under which each label's chance of a mistake is its mean over the accounts."""
    log_weights = log_softmax([account.log_weight for account in accounts])
    share = float(np.exp(log_weights) @ [account.share for account in accounts])
    log_odds = np.stack([mistake_log_odds(account.evidence, account.share) for account in accounts])
    wrong = logsumexp(log_weights[:, None] + log_expit(log_odds), axis=0)
    right = logsumexp(log_weights[:, None] + log_expit(-log_odds), axis=0)
    unsure = accounts[log_weights.argmax()].evidence.unsure
    return Evidence(right - np.log1p(-share), wrong - np.log(share), unsure), share
