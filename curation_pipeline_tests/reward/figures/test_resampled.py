"""Statistics from counts are those of the repeated rows."""

import numpy as np
import pytest
from scipy import stats

from curation_pipeline.feedback.kinds.rating import RATING
from curation_pipeline.reward.figures.metrics import averaged_metrics
from curation_pipeline.reward.figures.resampled import mean_correlation, mean_rank_correlation_function, one_at_a_time
from curation_pipeline_tests.reward.generated import Study


def test_correlations_with_ties_and_repeats_are_scipys():
    rng = np.random.default_rng(0)
    scores, labels = 1000 + rng.integers(6, size=(2, 40)) / 10
    counts = rng.integers(4, size=(20, 40))
    spearman = [stats.spearmanr(scores.repeat(row), labels.repeat(row)).statistic for row in counts]
    pearson = [stats.pearsonr(scores.repeat(row), labels.repeat(row)).statistic for row in counts]
    assert mean_rank_correlation_function([scores], labels)(counts.astype(float)) == pytest.approx(spearman)
    assert mean_correlation(counts.astype(float), [scores], labels) == pytest.approx(pearson)


def test_a_resample_of_equal_values_has_no_correlation():
    scores, labels = np.array([0.1, 0.1, 0.1, 0.7]), np.array([1.0, 2, 3, 4])
    counts = np.array([[3.0, 1, 3, 0], [0, 0, 0, 7], [1, 0, 0, 2]])
    expected = pytest.approx([np.nan, np.nan, 1], nan_ok=True)
    assert mean_correlation(counts, [scores], labels) == expected
    assert mean_rank_correlation_function([scores], labels)(counts) == expected


@pytest.mark.parametrize("image_count", [8, 40])
def test_the_metrics_of_ratings_are_the_kinds_own_averaged_over_the_heads(tmp_path, image_count):
    study = Study(tmp_path, images=image_count)
    task = study.learner([row | {"target": [round(row["target"][0])]} for row in study.rows(50, "rating")]).task
    rng = np.random.default_rng(0)
    outputs_by_head = rng.normal(size=(2, image_count, 1, 1))[:, task.item]
    counts = rng.integers(3, size=(5, 50)).astype(float)

    def by_the_kind(outputs):
        statistics = np.column_stack([outputs[:, 0, 0], task.target[:, 0]])
        return one_at_a_time(lambda positions: RATING.metrics(statistics[positions]))(counts)

    first, second = map(by_the_kind, outputs_by_head)
    expected = {name: pytest.approx((first[name] + second[name]) / 2) for name in first}
    assert averaged_metrics(task, np.arange(50), outputs_by_head)(counts) == expected
