"""The curve beside the question, on generated vectors."""

import numpy as np
import pytest

from curation_pipeline.app.learning_curve import learning_curve
from curation_pipeline.evaluation.verdict.of_learner import verdict_of_learner
from curation_pipeline_tests.reward.generated import Study

pytestmark = pytest.mark.slow


def learner_of(study, ratings, images=None):
    """A learner on these ratings, by default one for each of the first images."""
    images = range(len(ratings)) if images is None else images
    common = {"kind": "rating", "split": "train"}
    rows = [
        common
        | {"sample_id": f"{number:064x}", "image_ids": [study.ids[image]], "target": [rating], "group": str(image)}
        for number, (image, rating) in enumerate(zip(images, ratings, strict=True))
    ]
    return study.learner(rows, fold_count=5)


def test_it_says_whether_more_labels_help(tmp_path):
    wide = Study(tmp_path / "wide", images=150, width=100)
    assert learning_curve(learner_of(wide, wide.worth[:11])) is None
    assert learning_curve(learner_of(wide, np.ones(30))) is None
    assert "More labels still help" in learning_curve(learner_of(wide, wide.worth)).caption

    narrow = Study(tmp_path / "narrow", images=1200, width=4)
    ratings = narrow.worth + np.random.default_rng(0).normal(0, 2, 1200)
    learner = learner_of(narrow, ratings)
    flat = learning_curve(learner)
    assert "More labels have nearly stopped helping" in flat.caption
    # For normal variables, the share of pairs in order follows from their correlation.
    in_order = 0.5 + np.arcsin(np.corrcoef(ratings, narrow.worth)[0, 1]) / np.pi
    assert flat.points[-1] == (960, pytest.approx(in_order, abs=0.015))
    assert f"about {round(100 * flat.points[-1][1])} times" in verdict_of_learner(learner, 50).text


def test_remembering_repeated_answers_is_not_taken_for_skill(tmp_path):
    study = Study(tmp_path, images=40, width=60)
    for seed in range(5):
        ratings = np.random.default_rng(seed).normal(size=40)
        learner = learner_of(study, np.tile(ratings, 3), np.tile(np.arange(40), 3))
        assert not verdict_of_learner(learner, 50).beats_chance
        assert "labels" not in learning_curve(learner).caption
