import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from curation_pipeline.feedback.kinds.correlation import rank_correlation
from curation_pipeline.reward.figures.intervals import bootstrap, bootstrap_counts
from curation_pipeline.reward.figures.resampled import counted_mean, mean_rank_correlation_function


def accuracy(right, groups, name="accuracy"):
    return bootstrap(lambda counts: {name: counted_mean(counts, right)}, groups, 200)[0]


def srcc(first, second, groups):
    correlation = mean_rank_correlation_function([first], second)
    return bootstrap(lambda counts: {"srcc": correlation(counts)}, groups, 100)[0]


@given(seed=st.integers(0, 1000))
def test_rank_correlation_is_scipys(seed):
    first, second = np.random.default_rng(seed).integers(5, size=(2, 30))
    assert rank_correlation(first, second) == pytest.approx(stats.spearmanr(first, second).statistic)


@pytest.mark.parametrize("at_once", [1, 4, 50])
def test_the_resamples_do_not_depend_on_how_many_are_drawn_at_once(at_once):
    rng = np.random.default_rng(0)
    expected = [np.bincount(rng.integers(7, size=7), minlength=7) for _ in range(10)]
    np.testing.assert_array_equal(np.vstack(list(bootstrap_counts(7, 10, at_once))), expected)


def test_a_few_right_answers_prove_little():
    assert accuracy(np.ones(4), np.arange(4)).low < 0.5
    assert accuracy(np.ones(4), np.arange(4), "lead_accuracy").low < 0
    assert accuracy(np.ones(40), np.arange(40) // 20).low < 0.5
    assert accuracy(np.ones(40), np.zeros(40)).low is None
    assert srcc(np.arange(5.0), np.arange(5.0), np.arange(5)).low < 0


def test_many_independent_answers_get_wilsons_interval():
    expected = stats.binomtest(800, 1000).proportion_ci(method="wilson")
    assert accuracy(np.arange(1000) < 800, np.arange(1000))[2:4] == pytest.approx(expected, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 4, 12])
def test_intervals_hold_the_truth_with_few_groups(groups):
    def sample(count, rng):
        group = np.repeat(np.arange(count), 10)
        shared, individual = rng.normal(size=(2, count))[:, group], rng.normal(size=(2, 10 * count))
        score = 0.6 * shared[0] + individual[0]
        return score, score + 0.4 * shared[1] + 0.5 * individual[1], group

    rng = np.random.default_rng(0)
    score, label, _ = sample(5000, rng)
    truths, held = (rank_correlation(score, label), (score * label > 0).mean()), []
    for score, label, group in (sample(groups, rng) for _ in range(100)):
        figures = srcc(score, label, group), accuracy(score * label > 0, group)
        held.append([figure.low <= truth <= figure.high for figure, truth in zip(figures, truths, strict=True)])
    assert (np.mean(held, 0) >= 0.92).all()
