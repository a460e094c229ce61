"""The generators' adjusted means and their intervals, against SciPy and by simulation."""

import numpy as np
import pytest
from scipy import stats

from curation_pipeline.cli.compare.effects import OVER_PROMPTS, THESE_PROMPTS, UNPAIRED, fit_generator_means


def draw(rng, prompts, generators, images=1, present=1.0):
    """The generators' true means are 0, 1, 2 and so on."""
    prompt, generator = np.nonzero(rng.random((prompts, generators)) < present)
    prompt, generator = np.unique(prompt, return_inverse=True)[1].repeat(images), generator.repeat(images)
    return generator, prompt, generator + rng.normal(0, 2, prompts)[prompt] + rng.normal(size=len(prompt))


def test_with_the_same_prompts_it_is_the_paired_t_test():
    generator, prompt, values = draw(np.random.default_rng(0), 25, 3)
    effects, table = fit_generator_means(generator, prompt, values), values.reshape(25, 3).T
    lead, higher = effects.lead(2, 0)
    assert lead[1:3] == pytest.approx(tuple(stats.ttest_rel(table[2], table[0]).confidence_interval()))
    assert effects.mean_of(1, 25)[1:3] == pytest.approx(tuple(stats.ttest_1samp(table[1], 0).confidence_interval()))
    assert (lead.n, higher) == (25, (table[2] > table[0]).sum())


def test_with_gaps_it_is_least_squares_and_easy_prompts_gain_nothing():
    generator, prompt, values = draw(np.random.default_rng(1), 60, 4, present=0.5)
    design = np.column_stack([np.eye(4)[generator], np.eye(prompt.max() + 1)[prompt]])
    wanted, found = np.linalg.lstsq(design, values)[0][:4], fit_generator_means(generator, prompt, values).values
    assert np.diff(found) == pytest.approx(np.diff(wanted))
    easier = values + 50 * np.isin(prompt, prompt[generator == 0])
    assert np.diff(fit_generator_means(generator, prompt, easier).values) == pytest.approx(np.diff(found))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "options"),
    [(OVER_PROMPTS, (40, 4, 1, 0.6)), (OVER_PROMPTS, (12, 2, 3)), (THESE_PROMPTS, (3, 3, 5)), (UNPAIRED, (15, 2))],
)
def test_intervals_cover_the_true_lead(design, options):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        generator, prompt, values = draw(rng, *options)
        if design == UNPAIRED:
            prompt, values = np.arange(len(prompt)), generator + rng.normal(size=len(prompt)) * (1 + generator)
        effects = fit_generator_means(generator, prompt, values)
        lead = effects.lead(1, 0)[0]
        covered.append(effects.design == design and lead.low < 1 < lead.high)
    assert 0.92 < np.mean(covered) < 0.985


def test_a_few_images_get_no_interval_and_equals_no_lead():
    assert fit_generator_means(*draw(np.random.default_rng(0), 3, 2)).lead(1, 0)[0].low is None
    generator, prompt, _ = draw(np.random.default_rng(0), 30, 2)
    lead = fit_generator_means(generator, prompt, prompt / 7).lead(1, 0)[0]
    assert lead.low < 0 < lead.high
