import numpy as np
import torch

from curation_pipeline.mining.strategies import quadratic_losses
from curation_pipeline.mining.strategies.quadratic_losses import expand_losses
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.reward.generated import Study, training_features


def test_a_pairs_direction_is_the_difference_of_its_images(tmp_path):
    study = Study(tmp_path, images=40)
    learner = study.learner(study.rows(60))
    rows = learner.task.train
    direction = expand_losses(learner.design, rows, learner.fit(rows, Regularisation())).direction[:, :-1]
    difference = training_features(learner, 0) - training_features(learner, 1)
    np.testing.assert_allclose(direction.abs(), np.abs(difference) / np.sqrt(2), atol=1e-5)


def test_the_written_out_derivatives_of_ratings_are_autograds(tmp_path, monkeypatch):
    study = Study(tmp_path, images=40)
    ratings = [row | {"weight": 1.0 + number % 3} for number, row in enumerate(study.rows(60, "rating"))]
    learner = study.learner(ratings)
    rows = learner.task.train
    fit = learner.fit(rows[:20], Regularisation(by_rank=True))
    written_out = expand_losses(learner.design, rows, fit)
    monkeypatch.setattr(quadratic_losses, "is_least_squares", lambda task, source: False)
    by_autograd = expand_losses(learner.design, rows, fit)
    for name in ("direction", "gradient", "curvature"):
        torch.testing.assert_close(getattr(written_out, name), getattr(by_autograd, name))
