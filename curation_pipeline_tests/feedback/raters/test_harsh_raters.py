"""Whose low ratings make them a harsh rater, and whose only say that the images are bad."""

import numpy as np
import pytest

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood
from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters

WORTH = np.random.default_rng(0).normal(size=400)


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
