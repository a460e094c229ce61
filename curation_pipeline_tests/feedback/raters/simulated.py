"""Builds one source's answers from arrays."""

import numpy as np

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.raters.answers import SourceAnswers


def singles(kind, item, target, rater):
    """Ratings or classes, of one item each."""
    return SourceAnswers(KINDS[kind], np.arange(len(item) + 1), item, target, rater)


def votes(pairs, won, rater):
    """Votes on pairs [n, 2] of items. `won` is 1 where the first item won."""
    return SourceAnswers(
        KINDS["pair"], 2 * np.arange(len(won) + 1), pairs.ravel(), np.column_stack([won, 1 - won]).ravel(), rater
    )
