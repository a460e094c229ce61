"""Which ratings count as wild."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline_tests.feedback.kinds.scales import SCALES


@given(seed=st.integers(0, 1000), scale=st.sampled_from(list(SCALES)), wild=st.sampled_from([999, -999, 1e12]))
def test_only_the_wild_value_is_wild(seed, scale, wild):
    ratings = SCALES[scale](np.append(np.random.default_rng(seed).normal(size=40), [2, -2]))
    low, high = outlier_bounds(np.append(ratings, wild))
    assert (low <= ratings.min(), ratings.max() <= high, low <= wild <= high) == (True, True, False)


def test_a_rare_one_and_a_long_tail_of_counts_are_not_wild():
    assert outlier_bounds(np.array([9, 10] * 20 + [1]))[0] <= 1
    for ratings in (np.append(np.zeros(999), 1), np.append(np.random.default_rng(0).pareto(1, 500).round(), 1e5)):
        assert outlier_bounds(ratings)[1] >= ratings.max()
