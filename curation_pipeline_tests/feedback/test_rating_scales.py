"""Which sets of ratings share a scale."""

import numpy as np
import pytest

from curation_pipeline.feedback.rating_scales import RatingSet, find_anchor, find_ranges, find_scales

WORTH = np.random.default_rng(0).normal(size=400)
STARS = (3 + 1.1 * WORTH).round().clip(1, 5)
PERCENT = (55 + 18 * WORTH).clip(2, 95)
OUT_OF_TEN = (5.5 + 2 * WORTH).round().clip(1, 10)


def of_other_images(*sets):
    """Each set is its values, or its values and its stated range."""
    stated = [given if isinstance(given, tuple) else (given, None) for given in sets]
    return [
        RatingSet(1000 * number + np.arange(len(values)), np.array(values, float), ends)
        for number, (values, ends) in enumerate(stated)
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (STARS, [1] * 12),
        (STARS, [5, 5]),
        (STARS, [0] * 12),
        (STARS, [1, 1, 2, 1, 2, 1]),
        ([1] * 12, STARS),
        (STARS, ([1] * 12, (1, 5))),
        ((STARS, (1, 5)), ([1.3] * 8, (1, 5))),
        (3.5 + 0.3 * WORTH, [1] * 12),
        (PERCENT, [1] * 12),
        (PERCENT, [3, 8, 12, 20, 5]),
        (OUT_OF_TEN, [1, 2, 3, 4, 2, 1] * 10),
        (WORTH, [-3.5] * 12),
    ],
)
def test_ratings_that_are_all_low_or_all_high_are_on_the_first_scale(first, second):
    assert find_scales(of_other_images(first, second)) == [0, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (STARS, PERCENT[:12]),
        (PERCENT, STARS[:12]),
        (STARS[:15], OUT_OF_TEN[:15]),
        (OUT_OF_TEN, STARS[:60]),
        (STARS, WORTH),
        (STARS, STARS > 3),
        (STARS, PERCENT / 100),
        (STARS, [80] * 5),
        (1500 + 100 * WORTH, [1] * 12),
        (PERCENT, ([1] * 12, (1, 5))),
        ((STARS, (1, 5)), ([1] * 12, (1, 7))),
    ],
)
def test_another_range_is_another_scale(first, second):
    sets = of_other_images(first, second)
    assert find_scales(sets) == find_ranges(sets) == [0, 1]


@pytest.mark.parametrize(
    ("change", "scale"),
    [(lambda worth: worth, 0), (lambda worth: worth - 1, 1), (lambda worth: worth / 3, 1), (lambda worth: -worth, 1)],
)
def test_the_images_that_both_rate_show_a_harsher_narrower_or_opposite_scale(change, scale):
    rng = np.random.default_rng(0)
    first = RatingSet(np.arange(400), 3 + WORTH + rng.normal(0, 0.3, 400), (-5, 10))
    second = RatingSet(np.arange(30), 3 + change(WORTH[:30] + rng.normal(0, 0.3, 30)), (-5, 10))
    assert find_scales([first, second]) == [0, scale]
    assert find_ranges([first, second]) == [0, 0]


@pytest.mark.parametrize("shared", [3, 10, 100])
def test_honest_disagreement_seldom_parts_two_scales(shared):
    rng = np.random.default_rng(0)

    def rated(count):
        return RatingSet(np.arange(count), (3 + WORTH[:count] + rng.normal(0, 0.7, count)).round().clip(1, 5), (1, 5))

    assert np.mean([find_scales([rated(200), rated(shared)])[1] for _ in range(200)]) <= 0.03


def test_a_stated_scale_is_shared_by_its_name_alone():
    items = np.arange(400)
    stars = RatingSet(items, STARS, stated_scale="a")
    other_name = RatingSet(items, STARS, (1, 5), stated_scale="b")
    assert find_scales([stars, RatingSet(items, PERCENT, stated_scale="a"), other_name]) == [0, 0, 2]
    assert find_scales([stars, RatingSet(items, STARS)]) == [0, 0]
    assert find_anchor(RatingSet(np.arange(800), np.tile(PERCENT, 2)), other_name) is None


def test_a_stated_range_is_laid_over_the_first_unless_shared_images_disagree():
    percent = RatingSet(np.arange(400), PERCENT, (0, 100))
    anchor = find_anchor(percent, RatingSet(400 + np.arange(12), np.ones(12), (1, 5)))
    assert anchor.from_first(np.array([0, 50, 100])).tolist() == [1, 3, 5]
    assert find_anchor(percent, RatingSet(np.arange(30), (PERCENT[:30] / 25).clip(1), (1, 5))) is None
