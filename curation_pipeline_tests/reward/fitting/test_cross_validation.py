"""A fold's head learns nothing of the fold that it scores."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.reward.generated import training_features
from curation_pipeline_tests.support.projects import learner_of, one_pool

pytestmark = pytest.mark.slow


def test_in_one_pool_no_vote_on_an_image_moves_its_out_of_fold_score(embedded):
    one_pool(embedded)
    learner = learner_of(embedded)
    learner.regularisation = Regularisation()
    task, before = learner.task, learner.held_out_outputs
    entries = np.intersect1d(np.flatnonzero(task.item == 0), task.entries_of(task.train))
    flipped = np.where(
        np.isin(np.arange(len(task.item)), [entries, entries ^ 1])[:, None], 1 - task.target, task.target
    )
    other = replace(learner, task=replace(task, target=flipped))
    other.regularisation = learner.regularisation
    after = other.out_of_fold()
    np.testing.assert_allclose(after[entries], before[entries], atol=1e-6)
    assert learner.folds.one_pool
    assert np.abs(after - before).max() > 0.01


def test_the_lightest_penalty_gives_away_nothing_of_a_held_out_fold(embedded):
    """Twelve rows, so that the head can fit them exactly."""
    learner = learner_of(embedded.edit("rating.csv", lambda rows: [row | {"split": "train"} for row in rows[:12]]))
    task, inside, held_out = learner.task, learner.task.train[:9], learner.task.train[9:]
    seen = training_features(learner)
    expected = Ridge(5e-5).fit(seen[:9].astype(float), task.target[inside, 0]).predict(seen[9:])
    found = learner.fit(inside, Regularisation(l2=1e-4)).predict(learner.design, held_out)
    np.testing.assert_allclose(found[held_out, 0, 0], expected, atol=0.02)
