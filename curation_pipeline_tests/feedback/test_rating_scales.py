"""Which sets of ratings share a scale, and whose low ratings make them harsh."""

import numpy as np
import pytest

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood
from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters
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


def ratings_by(*raters):
    """Each rater is their items and their ratings."""
    item, target = (np.concatenate(column) for column in zip(*raters, strict=True))
    rater = np.repeat(np.arange(len(raters)), [len(items) for items, _ in raters])
    return SourceAnswers(KINDS["rating"], np.arange(len(item) + 1), item, target, rater)


def study(biases, rng):
    return [(np.arange(200), 3 + WORTH[:200] + bias + rng.normal(0, 0.5, 200)) for bias in biases]


def biases_beside_a_model(answers, prediction):
    voice = SourceLikelihood(answers, np.ones(len(answers)), 1.0, 3.0)
    LatentScoreModel([voice], len(prediction), prediction)
    return np.bincount(answers.rater, voice.bias) / np.bincount(answers.rater)


@pytest.mark.parametrize("others", [[0], [-0.5, -0.2, 0.2, 0.5]])
@pytest.mark.parametrize("newcomers", [1, 2])
def test_a_rater_of_only_spoilt_images_is_not_harsh(others, newcomers):
    spoilt = (200 + np.arange(12), np.ones(12))
    answers = ratings_by(*study(others, np.random.default_rng(0)), *[spoilt] * newcomers)
    # The model has learned only half of how bad they are.
    biases = biases_beside_a_model(answers, np.append(WORTH[:200], np.full(12, -1.0)))
    assert biases == pytest.approx([*others, *[0] * newcomers], abs=0.12)


def test_where_raters_are_known_to_differ_the_model_finds_a_harsh_one_on_ordinary_images():
    rng = np.random.default_rng(0)
    alone = (200 + np.arange(200), 3 + WORTH[200:] - 0.8 + rng.normal(0, 0.5, 200))
    biases = biases_beside_a_model(ratings_by(*study([-0.5, 0, 0.5], rng), alone), WORTH)
    assert biases[3] - biases[1] == pytest.approx(-0.8, abs=0.15)


def test_one_star_for_images_that_all_find_bad_is_neither_harsh_nor_unreliable():
    rng = np.random.default_rng(0)
    spoilt = 200 + np.arange(40)
    crowd = [
        (np.append(items, spoilt), np.append(given, rng.normal(1, 0.2, 40))) for items, given in study([0] * 4, rng)
    ]
    standing = judge_raters(ratings_by(*crowd, (spoilt, np.ones(40)), (np.arange(40), np.ones(40))))
    assert standing.bias[4] == pytest.approx(0, abs=0.05)
    assert standing.bias[5] < -1.5
    assert (standing.blind >= UNRELIABLE_THRESHOLD).tolist() == [False] * 5 + [True]
    assert np.isnan(standing.blind[4])
