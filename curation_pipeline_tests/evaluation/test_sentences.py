"""The statistics in sentences."""

from curation_pipeline.evaluation.headlines import SubsetComparison
from curation_pipeline.evaluation.sentences import subset_sentence


def test_a_figure_that_rounds_to_zero_has_no_minus_sign():
    subset = {"aspect": "a", "source": "s", "metric": "srcc", "value": -1e-5, "n": 10}
    comparison = SubsetComparison(subset, -1e-5, {"value": -1e-5, "low": -2e-4, "high": -1e-6})
    assert "-0.000" not in subset_sentence([comparison])
