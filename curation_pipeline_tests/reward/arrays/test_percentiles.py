import numpy as np
import pytest
from scipy.stats import rankdata

from curation_pipeline.reward.arrays.percentiles import percentiles_against, quantiles_of, rank_percentiles

VALUES = np.random.default_rng(0).integers(8, size=40)


def test_equal_values_share_their_mean_rank():
    assert rank_percentiles(VALUES) == pytest.approx(100 * (rankdata(VALUES) - 0.5) / 40)
    assert rank_percentiles(VALUES, tie_share=0) == pytest.approx(100 * (rankdata(VALUES, "min") - 1) / 40)
    assert rank_percentiles(VALUES[:0]).shape == (0,)


def test_each_pool_is_ranked_alone_and_later_columns_break_ties():
    keys = np.array([[5, 0], [1, 1], [9, 0], [1, 0]])
    assert rank_percentiles(keys, pool=np.array([0, 1, 0, 1])).tolist() == [25, 75, 75, 25]


def test_percentiles_against_stored_quantiles_stop_at_the_ends():
    quantiles = quantiles_of(np.linspace(0, 10, 500))
    assert percentiles_against(np.array([-1, 2.5, 11]), quantiles) == pytest.approx([0, 25, 100])
