import numpy as np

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
