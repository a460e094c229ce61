"""The written-out losses of ratings give what the general code does."""

import torch

from curation_pipeline.mining.strategies.quadratic_losses import expand_losses
from curation_pipeline.mining.strategies.squared_errors import SquaredErrors
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.reward.generated import Study


def test_repeated_and_weighted_ratings_get_the_general_fit_and_expansions(tmp_path):
    study = Study(tmp_path, images=40)
    ratings = [row | {"weight": 1.0 + number % 3} for number, row in enumerate(study.rows(120, "rating"))]
    learner = study.learner(ratings)
    rows, regularisation = learner.task.train, Regularisation(by_rank=True)
    squared_errors = SquaredErrors.of(learner.design, learner.task, rows, regularisation)
    fit = learner.fit(rows[:50], regularisation)
    torch.testing.assert_close(squared_errors.solve(rows[:50]), fit.weights)

    written_out = squared_errors.expand(rows, fit.weights)
    by_autograd = expand_losses(learner.design, rows, fit)
    for name in ("direction", "gradient", "curvature"):
        torch.testing.assert_close(getattr(written_out, name), getattr(by_autograd, name))


def test_pairs_are_left_to_the_general_code(tmp_path):
    study = Study(tmp_path, images=40)
    learner = study.learner(study.rows(40))
    assert SquaredErrors.of(learner.design, learner.task, learner.task.train, Regularisation()) is None
